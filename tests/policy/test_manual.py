"""The example and the glob table of `docs/policy.md` are true."""

import re
from pathlib import Path

from nacre._policy import globs
from nacre._policy.automaton import GlobSet
from tests.policy.build import connect, forwarded, warnings

MANUAL = (Path(__file__).parents[2] / "docs/policy.md").read_text()
KINDS = {
    "Path": globs.path_glob,
    "Host": globs.host_glob,
    "Query value": globs.value_glob,
    "Binary": globs.binary_glob,
}


def test_the_example():
    example = re.search(r"(?s)```yaml\n(.*?)```", MANUAL)[1]
    allowed = ["GET /v2/tickets", "POST /v2/tickets/7/notes?notify=no"]
    refused = ["GET /v2/billing", "GET /v2/billing/1", "POST /v2/tickets/7/notes"]
    assert warnings(example) == []
    assert forwarded(connect(example, "tickets.example.org"), *allowed, *refused) == allowed


def test_the_glob_table():
    section = MANUAL.partition("## Globs")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if re.match(r"\|.*`", line)]
    assert rows
    glob = None
    for kind, _, *cells in rows:
        glob = KINDS.get(kind.strip(), glob)
        (pattern,), hits, misses = (re.findall("`(.*?)`", cell) for cell in cells)
        assert list(filter(GlobSet([glob(pattern)]).matches, hits + misses)) == hits, pattern
