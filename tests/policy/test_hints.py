"""Our named tuples, against the standard library's."""

import copy
import pickle
import typing

import msgspec
import pytest

from nacre import _hints
from nacre._policy.model import Origin


def define(base):
    class Place(base):
        host: str
        port: int = 443
        index: tuple[str, ...] = ()

        @property
        def both(self):
            return f"{self.host}:{self.port}"

    return Place


def outcome(action, kind):
    try:
        value = action(kind)
    except (AttributeError, TypeError, ValueError, msgspec.ValidationError):
        return "refused"
    return repr(value), type(value) is kind


@pytest.mark.parametrize(
    "action",
    [
        lambda kind: kind("a"),
        lambda kind: kind(port=1, host="a").both,
        lambda kind: kind(),
        lambda kind: kind("a", 1, (), 2),
        lambda kind: kind("a", other=1),
        lambda kind: kind("a")._replace(index=("b",)),
        lambda kind: kind("a")._replace(other=1),
        lambda kind: kind._make(iter(["a", 1, ()])),
        lambda kind: kind("a")._asdict(),
        lambda kind: (kind._fields, kind._field_defaults, kind.__match_args__),
        lambda kind: (kind("a") == ("a", 443, ()), hash(kind("a")), kind("a") < kind("b")),
        lambda kind: setattr(kind("a"), "host", "b"),
        lambda kind: setattr(kind("a"), "other", "b"),
        lambda kind: type("Sub", (kind,), {})("a")._replace(port=1),
        lambda kind: copy.deepcopy(kind("a")),
        lambda kind: msgspec.convert(["a", 1], kind),
        lambda kind: msgspec.convert(["a", "b"], kind),
    ],
)
def test_they_behave_alike(action):
    assert outcome(action, define(_hints.NamedTuple)) == outcome(action, define(typing.NamedTuple))


def test_they_have_all_of_the_standard_ones_names():
    ours, theirs = (set(dir(define(module.NamedTuple))) for module in (_hints, typing))

    assert {name for name in theirs - ours if not name.startswith("__")} == set()


def test_they_can_be_pickled():
    assert repr(pickle.loads(pickle.dumps(Origin("a", 1)))) == "Origin(source='a', line=1)"
