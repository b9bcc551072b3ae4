"""The boundary check and the risk check for a long-lived asyncio process.

    candidate = effective(policy, profiles)  # from `subject`; the policy has its providers' rules
    answer = await check_boundary(candidate, subject(boundary, permitted_profiles))
    answer.result == "within_boundary"  # the only pass
    assessment = await check_risks(effective(current, profiles), effective(proposed, profiles))
    assessment.risks == ()  # the only pass

Each check is a new process with an empty environment and a limit on its memory. It is killed when
it overruns or the caller is cancelled, and it ends itself if the caller dies. However it fails, the
answer is `inconclusive`, or the risk `undecided`. The caller never loads Z3.

At most `MAX_RUNNING` run at once, and a check's time starts with its turn. The rules in an answer
are copies: equal to the caller's, and not identical.
"""

import asyncio
import copyreg
import io
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType
from typing import Any

import nacre
from nacre._prover.budget import GRACE, MEMORY_MIB, TIMEOUT, timed_out
from nacre._prover.findings import Assessment, Comparison, Risk, Undecided
from nacre._prover.subject import Subject

MAX_RUNNING = 2
_START_SECONDS = 3.0  # for the imports, on a busy machine
_BASE_MIB = 192  # Python, Z3's code and threads, and the two policies
_ENTRY = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import serve; serve()"
_TURNS = ThreadPoolExecutor(MAX_RUNNING, "prover")


async def check_boundary(
    candidate: Subject, boundary: Subject, *, timeout: float = TIMEOUT, memory_mib: int = MEMORY_MIB
) -> Comparison:
    """`compare`, in a process of its own. Raises nothing for any parsed policy."""
    answer = await _ask("boundary", (candidate, boundary), timeout, memory_mib)
    return Comparison(undecided=(answer,)) if isinstance(answer, Undecided) else answer


async def check_risks(
    old: Subject, new: Subject, *, timeout: float = TIMEOUT, memory_mib: int = MEMORY_MIB
) -> Assessment:
    """`risk.assess`, in a process of its own. Raises nothing for any parsed policy."""
    answer: Assessment | Undecided = await _ask("risks", (old, new), timeout, memory_mib)
    if isinstance(answer, Undecided):
        risk = Risk("undecided", answer.reason, new.policy.origin)
        return Assessment((risk,), Comparison(undecided=(answer,)))
    return answer


async def _ask(check: str, sides: tuple[Subject, Subject], timeout: float, memory_mib: int) -> Any:
    child = _Child(timeout, memory_mib)
    try:
        return await asyncio.get_running_loop().run_in_executor(_TURNS, child.ask, check, sides)
    finally:
        child.stop()


class _Child:
    def __init__(self, timeout: float, memory_mib: int) -> None:
        self._timeout, self._memory_mib = timeout, memory_mib
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            if self._process:
                self._process.kill()

    def ask(self, check: str, sides: tuple[Subject, Subject]) -> Any:
        question = _packed((check, *map(_without_readers, sides)))
        packages = os.path.dirname(os.path.dirname(os.path.abspath(nacre.__file__)))
        limits = str(self._timeout), str(self._memory_mib)
        argv, pipe = [sys.executable, "-I", "-c", _ENTRY, packages, *limits], subprocess.PIPE
        try:
            process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, env={}, cwd="/")
        except OSError as error:
            return _failed(f"could not start: {error.strerror}")
        with self._lock:
            self._process = process
            if self._stopped:
                process.kill()
        with process:
            try:
                answer, errors = process.communicate(question, _lifetime(self._timeout))
            except subprocess.TimeoutExpired:
                process.kill()
                return timed_out(self._timeout)
        if process.returncode == 0 and answer:
            return pickle.loads(answer)
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2][:200]
        return _failed(f"ended with no answer: {cause or f'status {process.returncode}'}")


def _lifetime(timeout: float) -> float:
    return _START_SECONDS + timeout + GRACE


def _failed(what: str) -> Undecided:
    return Undecided("inconclusive", "resource_limit", f"the prover's process {what}")


def _without_readers(side: Subject) -> Subject:
    """A credential's `read` gives its secret, which a proof has no use for."""
    profiles = (
        profile._replace(credentials=tuple(c._replace(read=None) for c in profile.credentials))
        for profile in side.profiles
    )
    return side._replace(profiles=tuple(profiles))


def _packed(value: object) -> bytes:
    def as_dict(mapping: Mapping[object, object]) -> Any:
        return dict, (dict(mapping),)

    pickler = pickle.Pickler(packed := io.BytesIO())
    pickler.dispatch_table = {**copyreg.dispatch_table, MappingProxyType: as_dict}
    pickler.dump(value)
    return packed.getvalue()


def serve() -> None:
    """The child's whole life."""
    import resource

    timeout, memory_mib = float(sys.argv[2]), int(sys.argv[3])
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(math.ceil(_lifetime(timeout)) + 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, ((_BASE_MIB + 2 * memory_mib) << 20,) * 2)

    from nacre._prover.compare import compare
    from nacre._prover.risk import assess

    check, *sides = pickle.load(sys.stdin.buffer)
    answer = (assess if check == "risks" else compare)(
        *sides, timeout=timeout, memory_mib=memory_mib
    )
    sys.stdout.buffer.write(_packed(answer))
