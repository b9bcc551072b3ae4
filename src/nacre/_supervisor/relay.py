"""Carries bytes unread, each way no faster than they are taken, with their ending."""

from nacre._supervisor.leg import Leg


def relay(one: Leg, other: Leg) -> None:
    directions = ((one, other), (other, one))
    finished: set[Leg] = set()

    def settle() -> None:
        for source, sink in directions:
            source.read(not sink.congested)
            if source.ended is False:
                sink.cut()
            elif source.closed.done() or (source.ended and sink.ended):
                sink.close()
            elif source.ended and source not in finished:
                finished.add(source)
                sink.half_close()

    def join(source: Leg, sink: Leg) -> None:
        def carry(data: bytes) -> None:
            sink.write(data)
            source.read(not sink.congested)

        source.attach(carry, settle)

    for direction in directions:
        join(*direction)
    settle()
