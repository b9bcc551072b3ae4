"""The soak's model excuses the time between asking and acknowledgement, and no other."""

import time

import pytest

from tests.soak.model import Box, Broken, Register, Rules


def test_the_window_of_a_change():
    box = Box("box", Register("key"), Register(Rules(1, ("a",))), Register("Ready"))
    before = time.monotonic_ns()
    box.rules.ask(new := Rules(2, ("b",)))
    between = time.monotonic_ns()
    box.rules.settle(new)
    after = time.monotonic_ns()

    for passage in [("a", between, after), ("b", before, between), ("b", after, after, "key")]:
        box.judge(*passage)
    for passage in [("a", after, after), ("b", 0, before - 1), ("b", after, after, "other")]:
        with pytest.raises(Broken):
            box.judge(*passage)


def test_a_write_may_be_lost_only_until_it_is_acknowledged():
    register = Register("first")
    register.ask("cut short")
    register.settle("first")
    register.ask("acknowledged")
    register.settle("acknowledged")
    for value in ("first", "cut short"):
        with pytest.raises(Broken, match="a write was lost"):
            register.settle(value)
