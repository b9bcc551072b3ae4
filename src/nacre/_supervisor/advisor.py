"""What a sandbox may ask of the gateway, and what its denials say about asking the advisor."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from nacre._supervisor.bucket import Bucket
from nacre._supervisor.questions import Unanswered

Ask = Callable[[str, Mapping[str, Any]], Awaitable[dict[str, Any]]]

HOST = "policy.local"
MAX_OPEN = 32  # questions of one kind
PER_SECOND, BURST = 20, 100
TRACE_BYTES_PER_SECOND, TRACE_BURST_BYTES = 1 << 20, 8 << 20
LONGEST_SECONDS = 330.0  # more than the longest wait that the gateway grants
_GONE_SECONDS = 0.25


def advice(guide: str) -> dict[str, object]:
    """What a denial says about asking."""
    return {
        "agent_guidance": (
            "If your task needs this, do not work around the denial. Read the guide, propose the "
            f"narrowest rule at http://{HOST}/v1/proposals, wait for the decision, and try again."
        ),
        "next_steps": [
            {"action": "read_skill", "path": guide},
            {
                "action": "inspect_policy",
                "method": "GET",
                "url": f"http://{HOST}/v1/policy/current",
            },
            {
                "action": "inspect_recent_denials",
                "method": "GET",
                "url": f"http://{HOST}/v1/denials?last=5",
            },
            {
                "action": "submit_proposal",
                "method": "POST",
                "url": f"http://{HOST}/v1/proposals",
                "body_type": "PolicyMergeOperation",
            },
        ],
    }


class AskerGone(Exception):
    """Nobody is left to hear the answer."""


class Desk:
    """Questions of one kind, within the limits of count, rate and time."""

    def __init__(self, kind: str, ask: Ask) -> None:
        self._kind = kind
        self._ask = ask
        self._open = 0
        self._bucket = Bucket(BURST, PER_SECOND)

    def enter(self) -> bool:
        """Takes a place, if there is one. Whoever gets it must `leave`."""
        if self._open >= MAX_OPEN or self._bucket.take():
            return False
        self._open += 1
        return True

    def leave(self) -> None:
        self._open -= 1

    async def ask(self, fields: Mapping[str, Any], gone: Callable[[], bool]) -> dict[str, Any]:
        """A client whose request waits is not read from, so `gone` has to be polled."""
        asking = asyncio.ensure_future(self._ask(self._kind, fields))
        deadline = time.monotonic() + LONGEST_SECONDS
        try:
            while not asking.done():
                await asyncio.wait([asking], timeout=_GONE_SECONDS)
                if gone():
                    raise AskerGone
                if time.monotonic() > deadline:
                    raise Unanswered
            return asking.result()
        finally:
            if not asking.cancel() and not asking.cancelled():
                asking.exception()


class Advisor:
    def __init__(self, ask: Ask) -> None:
        self.routes = Desk("route", ask)
        self.holds = Desk("hold", ask)
        self.traces = Desk("traces", ask)
        self.trace_bytes = Bucket(TRACE_BURST_BYTES, TRACE_BYTES_PER_SECOND)
