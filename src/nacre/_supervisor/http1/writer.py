"""The sending half that both sides of HTTP/1.1 share."""

from nacre._providers.inject import Headers
from nacre._supervisor.leg import Leg
from nacre._supervisor.message import lines

CHUNKED = b"Transfer-Encoding: chunked\r\n"


class Writer:
    def __init__(self, leg: Leg) -> None:
        self.leg = leg
        self._chunked = False

    @property
    def congested(self) -> bool:
        return self.leg.congested

    def send_data(self, data: bytes) -> None:
        if self._chunked and data:
            data = b"".join((b"%x\r\n" % len(data), data, b"\r\n"))
        self.leg.write(data)

    def send_end(self, trailers: Headers) -> None:
        if self._chunked:
            self.leg.write(b"0\r\n%b\r\n" % lines(trailers))
