"""The `quarantine` section, and what trips it. No socket is opened."""

import pytest

from nacre._api.policies import policy_message
from nacre._policy.dump import dump_policy
from nacre._policy.live import fingerprint, fixed_differences, fixed_sections
from nacre._policy.model import Burst, PolicyError, Quarantine
from nacre._policy.tripwires import Denied, destination_trip
from tests.policy.build import allow, connect, endpoint, errors, judge, load, only, rest, warnings

EMPTY = {"version": 1}
ALL = {
    "misdirected_placeholder": True,
    "metadata_address": True,
    "denial_burst": {"denials": 3, "seconds": 10},
}


def wired(**wires):
    return EMPTY | {"quarantine": wires}


def test_it_is_read_printed_and_changed_live():
    policy, plain = load(wired(**ALL)), load(EMPTY)
    assert policy.quarantine == Quarantine(True, True, Burst(3, 10))
    assert load(dump_policy(policy)).quarantine == policy.quarantine
    assert fingerprint(policy) != fingerprint(plain)
    assert fingerprint(fixed_sections(policy)) == fingerprint(fixed_sections(plain))
    assert list(fixed_differences(plain, policy)) == []


def test_openshells_message_does_not_drop_it():
    assert policy_message(load(wired(metadata_address=False)))
    with pytest.raises(PolicyError, match=r"quarantine: openshell\.v1 cannot carry"):
        policy_message(load(wired(metadata_address=True)))


@pytest.mark.parametrize(
    "wires",
    [
        {"metadata_adress": True},
        {"metadata_address": "yes"},
        {"misdirected_placeholder": None},
        {"denial_burst": True},
        {"denial_burst": {"denials": 3}},
        {"denial_burst": {"denials": 0, "seconds": 1}},
        {"denial_burst": {"denials": 10_001, "seconds": 1}},
    ],
)
def test_a_mistake_is_an_error(wires):
    (error,) = errors(wired(**wires))
    assert error.field.startswith("quarantine.")


def test_warnings():
    named = only(endpoint(host="metadata.google.internal"))
    assert warnings(wired(**ALL)) == warnings(named | wired(misdirected_placeholder=True)) == []
    assert "no tripwire" in str(*warnings(wired()))
    assert "trips" in str(*warnings(named | wired(**ALL)))


def test_metadata_addresses():
    on, off = Quarantine(metadata_address=True), Quarantine()
    for host in (
        *("169.254.169.254", "169.254.170.2", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe"),
        *("100.100.100.200", "fd00:ec2::254", "metadata.google.internal", "Metadata.Goog."),
    ):
        assert destination_trip(on, host).wire == "metadata_address"
        assert not destination_trip(off, host)
    for host in ("169.255.0.1", "100.100.100.201", "127.0.0.1", "metadata.example.org", ""):
        assert not destination_trip(on, host)
    assert "a.example resolves to" in destination_trip(on, "a.example", "169.254.169.254").reason
    assert not destination_trip(on, "a.example", "192.88.99.1")


def test_a_burst_is_counted_in_a_sliding_window():
    wires, denied = Quarantine(denial_burst=Burst(3, 10)), Denied()
    trips = [bool(denied.add(wires, now)) for now in (0, 6, 11, 17, 21)]
    assert trips == [False, False, False, False, True]
    assert not any(denied.add(Quarantine(), 21) for _ in range(5))


def test_which_denials_one_more_rule_could_end():
    document = only(rest(rules=[allow("GET", "/a")], deny_rules=[{"method": "*", "path": "/b"}]))
    route = connect(document)
    lacking = [judge(route, f"GET {path}").denial.lacks_rule for path in ("/c", "/b", "/a%2Fb")]
    assert lacking == [True, False, False]
    assert connect(document, "new.example").lacks_rule
    assert not connect(document, "169.254.169.254").lacks_rule
