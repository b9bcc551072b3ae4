"""Size, blow-up and threads."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import pytest
import z3

from nacre._prover.budget import Budget
from nacre._prover.compare import compare
from nacre._prover.findings import GiveUp
from nacre._prover.logic import Logic
from tests.policy.build import allow, endpoint, network, only, rest, rule
from tests.prover.sides import EXCEEDS, WITHIN, side


def gets(*paths):
    return rest(rules=[allow("GET", path) for path in paths])


ANY_PATH = side(only(gets("/**")))
BLOW_UPS = [[f"/**/word{n}/**" for n in range(40)], ["/*a" + "?" * 40]]


def verdict(answer):
    return answer.result, [undecided.code for undecided in answer.undecided]


@pytest.mark.parametrize("paths", BLOW_UPS)
def test_a_blow_up_ends_within_the_memory_cap(paths):
    candidate = side(only(gets(*paths)))
    tracemalloc.start()
    answer = compare(candidate, ANY_PATH, timeout=100, memory_mib=8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert verdict(answer) == ("inconclusive", ["resource_limit"])
    assert peak < 8 << 20
    assert compare(side(only(gets(paths[0][:8]))), ANY_PATH, memory_mib=8).result == WITHIN


def test_a_blow_up_ends_at_the_time_out():
    answer = compare(side(only(gets(*BLOW_UPS[0]))), ANY_PATH, timeout=0.05, memory_mib=2**20)
    assert verdict(answer) == ("inconclusive", ["solver_timeout"])


def test_z3_stops_at_the_time_out_too():
    logic = Logic(Budget(0.3))
    seats = [[logic.variable(pigeon, hole) for hole in range(20)] for pigeon in range(21)]
    apart = (-logic.all(*two) for hole in zip(*seats, strict=True) for two in combinations(hole, 2))
    with pytest.raises(GiveUp) as stopped:
        logic.solve(logic.all(*map(logic.any, seats), *apart))
    assert stopped.value.undecided.code == "solver_timeout"


def test_what_was_found_before_a_blow_up_stands():
    candidate = side(only(endpoint(host="a.org"), gets(*BLOW_UPS[0])))
    assert verdict(compare(candidate, ANY_PATH, memory_mib=4)) == (EXCEEDS, ["resource_limit"])


def test_a_host_whose_rules_are_the_same_is_not_searched():
    kept = rule(gets(*BLOW_UPS[0]))
    boundary = side(network(kept=kept, more=rule(endpoint(host="a.org"))), name="boundary.yaml")
    assert compare(side(network(same=kept)), boundary, memory_mib=4).result == WITHIN


def test_one_rule_too_wide_is_found_among_hundreds():
    candidate = side(only(gets(*(f"/v1/{n}/*" for n in range(300)))))
    boundary = side(only(gets(*(f"/v1/{n}/**" for n in range(300) if n != 177))))
    findings = compare(candidate, boundary, timeout=100).findings
    assert [finding.matcher.path for finding in findings] == ["/v1/177/*"]


def test_threads_get_their_own_answers_and_leave_no_memory_in_z3():
    def beyond(number):
        (finding,) = compare(side(only(gets(f"/{number}"))), side(only(gets("/a")))).findings
        return finding.witness.path

    before = z3.Z3_get_estimated_alloc_size()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(beyond, range(24))) == [f"/{number}" for number in range(24)]
    assert z3.Z3_get_estimated_alloc_size() - before < 16 << 20
