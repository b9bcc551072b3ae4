"""The prover must learn of each addition to the model."""

import re

from nacre._policy import model
from nacre._prover import coverage
from nacre._prover.compare import compare
from tests.policy.build import EVERY_FIELD
from tests.prover.sides import EXCEEDS, WITHIN, side


def test_every_field_of_the_model_is_accounted_for():
    records = {value for value in vars(model).values() if hasattr(value, "_fields")}
    records = (records - {model.Origin, model.Problem}) | set(coverage.FIELDS)
    fields = {(record, name) for record in records for name in record._fields}
    listed = {(r, name) for r, lists in coverage.FIELDS.items() for name in " ".join(lists).split()}
    assert fields == listed | coverage.REFUSED


def test_a_field_that_is_not_modelled_is_refused_when_it_is_set():
    plain = side({"version": 1})
    learning = plain._replace(policy=plain.policy._replace(learning=()))
    assert compare(plain, plain).result == WITHIN
    (undecided,) = compare(learning, plain).undecided
    assert (undecided.result, "learning" in undecided.reason) == ("unsupported", True)


def test_a_policy_with_every_field_is_decided():
    everything = side(re.sub(r"(max_body_bytes: \d)", r"\g<1>000", EVERY_FIELD))
    assert compare(everything, everything).result == WITHIN
    answer = compare(everything, side({"version": 1}), timeout=100)
    assert answer.result == EXCEEDS
    assert [u for u in answer.undecided if u.result == "inconclusive"] == []
