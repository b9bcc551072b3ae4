"""What the measurements share. Each takes turns between Nacre and a peer, and yields rows."""

import contextlib
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.rig import Side

BWRAP = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true"


@dataclass(frozen=True)
class Effort:
    short_rounds: int  # for what takes milliseconds
    long_rounds: int
    rate_rounds: int  # for a rate that is near its target
    load_seconds: int
    download_mib: int
    files: int


FULL = Effort(
    short_rounds=40, long_rounds=5, rate_rounds=24, load_seconds=3, download_mib=512, files=5000
)
QUICK = Effort(
    short_rounds=3, long_rounds=1, rate_rounds=1, load_seconds=1, download_mib=32, files=200
)


@dataclass(frozen=True)
class Row:
    subject: str
    unit: str
    ours: float
    theirs: float
    peer: str
    at_most: float | None = None  # targets for ours / theirs
    at_least: float | None = None


def figure(value: float, unit: str) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}".rstrip()


def take_turns(rounds: int, *contestants: Callable[[], float]) -> list[float]:
    """The median for each contestant."""
    return [statistics.median(results) for results in _turns(rounds, *contestants)]


def mean_rates(rounds: int, *contestants: Callable[[], float]) -> list[float]:
    """A shared host's speed jumps between levels, and a median would jump with it."""
    return [statistics.mean(results) for results in _turns(rounds, *contestants)]


def _turns(rounds: int, *contestants: Callable[[], float]) -> list[list[float]]:
    """The order is reversed every round."""
    samples: list[list[float]] = [[] for _ in contestants]
    turns = list(zip(contestants, samples, strict=True))
    for _ in range(rounds):
        for measure, results in turns:
            results.append(measure())
        turns.reverse()
    return samples


def milliseconds(side: Side, command: str) -> float:
    began = time.perf_counter()
    side.run(command)
    return (time.perf_counter() - began) * 1000


def descendants(parent: int) -> set[int]:
    lists = Path(f"/proc/{parent}").glob("task/*/children")
    children = {int(pid) for listed in lists for pid in listed.read_text().split()}
    return children.union(*map(descendants, children))


def pss(pid: int) -> float:
    """In MB. A process that has ended has none."""
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        return int(re.search(r"^Pss: *(\d+) kB", rollup, re.M)[1]) * 1024 / 1e6
    return 0
