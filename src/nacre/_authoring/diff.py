"""What a change to a policy grants and takes away. It is about meaning, not text: a rule that is
renamed, moved or already covered by another is no change."""

import time
from typing import NamedTuple

from nacre._authoring.sentences import Change, sentences
from nacre._prover.budget import TIMEOUT
from nacre._prover.doubts import unbound_options
from nacre._prover.findings import Risk
from nacre._prover.risk import assess, changes
from nacre._prover.subject import Subject


class Diff(NamedTuple):
    granted: tuple[Change, ...]
    removed: tuple[Change, ...]
    risks: tuple[Risk, ...]
    undecided: tuple[str, ...]  # why the lists may be incomplete
    # Settled only by what the change grants: wider, undecided, narrower or same.
    result: str


def diff(old: Subject, new: Subject, *, timeout: float = TIMEOUT) -> Diff:
    """Does no I/O. What is granted is looked for first, and may use all of the time."""
    deadline = time.monotonic() + timeout
    risks, gained = assess(old, new, timeout=timeout)
    lost = changes(new, old, deadline - time.monotonic())
    reasons = [risk.subject for risk in risks if risk.category == "undecided"]
    reasons += [item.reason for item in unbound_options(new, old)]
    if gained.findings:
        result = "wider"
    elif reasons:
        result = "undecided"
    else:
        result = "narrower" if lost.findings or lost.undecided else "same"
    return Diff(
        sentences(gained.findings, old, gained=True),
        sentences(lost.findings, new, gained=False),
        risks,
        tuple(dict.fromkeys((*reasons, *(item.reason for item in lost.undecided)))),
        result,
    )
