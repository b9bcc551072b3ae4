"""A candidate keeps the boundary's tripwires."""

import itertools

import pytest

from nacre._authoring.diff import diff
from nacre._policy.model import Burst, Quarantine
from nacre._policy.tripwires import Denied
from nacre._prover import local, output
from tests.policy.test_tripwires import ALL, EMPTY, wired
from tests.prover.sides import check, side


@pytest.mark.parametrize("wire", ALL)
def test_each_must_be_kept(wire):
    assert check(wired(**ALL), wired(**{wire: ALL[wire]})).result == "within_boundary"
    others = {name: value for name, value in ALL.items() if name != wire}
    (finding,) = check(wired(**others), wired(**ALL)).findings
    assert output.example(finding).startswith(f"quarantine {wire} boundary=")


def test_a_burst_is_kept_exactly_when_the_tripwire_itself_says_so():
    def first_trip(burst, times):
        wires, denied = Quarantine(denial_burst=burst), Denied()
        return next((n for n, now in enumerate(times) if denied.add(wires, now)), len(times))

    def policy(burst):
        return side(EMPTY).policy._replace(quarantine=Quarantine(denial_burst=burst))

    bursts = list(itertools.starmap(Burst, itertools.product((1, 2, 3, 5), (1, 2, 3))))
    gaps = itertools.product((0, 0.625, 1.125), repeat=4)
    runs = [[0, *itertools.accumulate(some)] for some in gaps]
    runs += [[n * step / 16 for n in range(5)] for step in range(50)]
    trips = {burst: [first_trip(burst, times) for times in runs] for burst in bursts}
    for ours, theirs in itertools.product(bursts, repeat=2):
        later = any(a > b for a, b in zip(trips[ours], trips[theirs], strict=True))
        assert any(local.tripwires(policy(ours), policy(theirs))) == later, (ours, theirs)


def test_the_diff_says_so():
    slower = wired(misdirected_placeholder=True, denial_burst={"denials": 9, "seconds": 10})
    found = diff(side(wired(**ALL)), side(slower))
    assert [change.sentence for change in found.granted] == [
        "a connection to a metadata address no longer quarantines the sandbox",
        "a burst of denials (3 in 10 s) no longer quarantines the sandbox: it now takes 9 in 10 s",
    ]
    assert [risk.category for risk in found.risks] == ["tripwire_dropped"] * 2
    back = diff(side(EMPTY), side(wired(misdirected_placeholder=True)))
    assert (back.result, back.risks, back.removed[0].sentence) == (
        "narrower",
        (),
        "a placeholder sent to the wrong host now quarantines the sandbox",
    )
