"""Has two pods try each other's `canary`. A cluster accepts a NetworkPolicy whether or not
anything enforces it, and another policy can add to what it allows."""

import contextlib

from nacre._channel.message import ChannelError, Message
from nacre._drivers.kubernetes import status
from nacre._drivers.kubernetes.api import Object
from nacre._drivers.spec import DriverError
from nacre._gateway.runtime.contact import Contact, answer

_ADVICE = (
    "  the cluster's network plugin must enforce NetworkPolicy, and no other policy in the "
    "namespace may allow more for Nacre's pods"
)


async def prove_fence(contact: Contact, workload: Object, supervisor: Object) -> None:
    addresses = [status.addresses(pod) for pod in (workload, supervisor)]
    with contextlib.ExitStack() as held:
        ends = [
            held.enter_context(contextlib.closing(contact.link.open_stream(kind)))
            for kind in ("canary", "own_canary")
        ]

        async def step(kind: str, *fields: dict[str, list[str]]) -> list[Message]:
            for end, each in zip(ends, fields, strict=True):
                end.send(kind, **each)
            try:
                return [await answer(end) for end in ends]
            except (ChannelError, DriverError) as error:
                raise DriverError(f"the network fence cannot be proved: {error}") from None

        _, outer = await step("listen", *({"addresses": each} for each in addresses))
        out, into = await step(
            "try",
            {"addresses": addresses[1], "resolvers": outer.strings("resolvers")},
            {"addresses": addresses[0], "resolvers": []},
        )
        at_workload, at_supervisor = await step("count", {}, {})
    breaches = [
        f"{what} over {' and '.join(sorted(ways))}"
        for what, ends_of_it in (
            ("the sandbox reached a closed port of its supervisor", (out, at_supervisor)),
            ("the supervisor reached a closed port of the sandbox", (into, at_workload)),
        )
        if (ways := {way for end in ends_of_it for way in end.strings("through")})
    ]
    breaches += ["the cluster's name server answered the sandbox"] * out.get("resolved", bool)
    if breaches:
        raise DriverError(
            "the sandbox's NetworkPolicy is not enforced, so its agent was not started: "
            f"{', and '.join(breaches)}\n{_ADVICE}"
        )
