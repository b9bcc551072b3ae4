"""The checks in a process of their own."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from nacre._prover import isolated
from nacre._prover.compare import compare
from nacre._prover.isolated import check_boundary, check_risks
from nacre._prover.risk import assess
from nacre._providers.catalog import find_profile
from tests.policy.build import EVERY_FIELD, allow, only, rest
from tests.prover.sides import EXCEEDS, WITHIN, side

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

READ, FULL = (side(only(rest(access=access))) for access in ("read-only", "full"))
BLOW_UP = side(only(rest(rules=[allow("GET", "/*a" + "?" * 40)])))


@pytest.fixture
def children(monkeypatch):
    started = []

    class Noted(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            started.append(self)

    monkeypatch.setattr(subprocess, "Popen", Noted)
    return started


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def codes(answer):
    return answer.result, [undecided.code for undecided in answer.undecided]


def test_the_answers_are_those_of_the_checks_themselves():
    github = find_profile("github")[0]
    unpicklable = github.credentials[0]._replace(read=lambda: "a secret")
    everything = side(EVERY_FIELD, github._replace(credentials=(unpicklable,)))

    async def ask():
        return await asyncio.gather(
            check_boundary(READ, FULL, timeout=100),
            check_boundary(everything, READ, timeout=100),
            check_risks(READ, FULL, timeout=100),
        )

    within, beyond, assessment = asyncio.run(ask())
    assert (within.result, beyond.result) == (WITHIN, EXCEEDS)
    assert set(beyond.undecided) == set(compare(everything, READ, timeout=100).undecided)
    assert assessment == assess(READ, FULL, timeout=100)
    assert {risk.category for risk in assessment.risks} == {"capability_expansion"}


def test_the_caller_does_not_load_z3():
    script = "import sys, nacre._prover.isolated, nacre._prover.risk; sys.exit('z3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_blow_up_is_inconclusive_and_a_risk():
    answer = asyncio.run(check_boundary(BLOW_UP, FULL, timeout=100, memory_mib=8))
    assert codes(answer) == ("inconclusive", ["resource_limit"])
    assert "8 MiB" in answer.undecided[0].reason
    risks = asyncio.run(check_risks(FULL, BLOW_UP, timeout=0.05)).risks
    assert [risk.category for risk in risks] == ["undecided"]


def test_the_kernel_holds_the_memory_cap_if_the_count_does_not(monkeypatch):
    careless = "import nacre._prover.budget as b; b._BYTES_PER_ENTRY = 1; "
    small = "import nacre._prover.isolated as i; i._BASE_MIB = 48; "
    monkeypatch.setattr(isolated, "_ENTRY", careless + small + isolated._ENTRY)
    answer = asyncio.run(check_boundary(BLOW_UP, FULL, timeout=100, memory_mib=8))
    assert codes(answer) == ("inconclusive", ["resource_limit"])
    assert "ended with no answer" in answer.undecided[0].reason


def test_a_process_that_hangs_is_killed(monkeypatch, children):
    monkeypatch.setattr(isolated, "_ENTRY", "import signal; signal.pause()")
    monkeypatch.setattr(isolated, "_lifetime", lambda timeout: timeout)
    answer = asyncio.run(check_boundary(READ, FULL, timeout=0.05))
    assert codes(answer) == ("inconclusive", ["solver_timeout"])
    assert children[0].returncode == -signal.SIGKILL


def test_checks_take_turns_and_end_with_their_callers(monkeypatch, children):
    monkeypatch.setattr(isolated, "_ENTRY", "import signal; signal.pause()")

    async def scene():
        tasks = [asyncio.create_task(check_risks(READ, FULL, timeout=100)) for _ in range(4)]
        await until(lambda: len(children) == isolated.MAX_RUNNING)
        await asyncio.sleep(0.2)
        assert len(children) == isolated.MAX_RUNNING
        for child in list(children):
            os.kill(child.pid, signal.SIGKILL)
        for assessment in await asyncio.gather(*tasks[:2]):
            assert [risk.category for risk in assessment.risks] == ["undecided"]
        await until(lambda: len(children) == 4)
        for task in tasks:
            task.cancel()
        await until(lambda: all(child.returncode == -signal.SIGKILL for child in children))

    asyncio.run(scene())
