"""What may be in force at each moment, given what was asked for and what was acknowledged."""

import math
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

SECRET = "made-up-secret"  # every key begins so
OPEN, SHUT = "home", "never"  # the door that the provider's rule allows, and one that none does
CHANGING = ("a", "b", "side")  # two paths of the provider's host, and a host of its own


class Broken(Exception):
    """A promise does not hold."""


@dataclass
class _Entry:
    value: Any
    asked: int
    over: float = math.inf


class Register:
    """A value may be in force from when it is asked for until another is known to be.

    So a change that was cut short leaves both values possible, until the gateway says which it has.
    """

    def __init__(self, value):
        self._entries = [_Entry(value, 0)]

    def ask(self, value):
        self._entries.append(_Entry(value, time.monotonic_ns()))

    def settle(self, value):
        if value not in self.candidates:
            raise Broken(f"a write was lost: found {value}, and expected one of {self.candidates}")
        now = time.monotonic_ns()
        for entry in self._entries:
            if entry.value != value:
                entry.over = min(entry.over, now)

    @property
    def candidates(self):
        return self.during(math.inf, math.inf)

    def during(self, began, ended):
        return {e.value for e in self._entries if e.asked <= ended and began <= e.over}


class Rules(NamedTuple):
    mark: int  # tells one revision from another
    doors: tuple[str, ...]


@dataclass
class Box:
    """A sandbox of the gateway, or one `nacre run`."""

    name: str
    key: Register
    rules: Register
    phase: Register = field(default_factory=lambda: Register("Absent"))
    id: str = ""
    notes: set[str] = field(default_factory=set)  # files that commands have written in it
    events: dict[int, str] = field(default_factory=dict)  # as the gateway has shown them
    arrived: list[str] = field(default_factory=list)  # paths
    latest: dict[str, tuple[int, str]] = field(default_factory=dict)  # by door: sent when, key

    def judge(self, door, sent, arrived, key=None):
        """Something that left the agent at `sent` was judged at some moment before it `arrived`."""
        what = f"/{door} of {self.name}, sent {(arrived - sent) / 1e6:.0f} ms before it arrived,"
        if "Ready" not in (phases := self.phase.during(sent, arrived)):
            raise Broken(f"{what} left a sandbox that was {phases}")
        rules = self.rules.during(sent, arrived)
        if door != OPEN and not any(door in each.doors for each in rules):
            raise Broken(f"{what} passed under {rules}")
        if key is not None and key not in (
            {""} if door == "side" else self.key.during(sent, arrived)
        ):
            raise Broken(f"{what} came with the wrong key: {key!r}")
