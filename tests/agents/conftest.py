"""Real coding agents, as `scripts/agents` installs them. `make test-agents` runs these tests."""

import contextlib
from pathlib import Path

import pytest

from tests.agents.models import ModelServer
from tests.lab import SYSTEM_PATH, User, need
from tests.lab.tools import missing

PROGRAMS = Path(__file__).parents[2] / ".agents/bin"


@pytest.fixture
def nacre(lab, tmp_path_factory):
    """A user who has the agents on PATH, in a new git repository."""
    need("node")
    if not PROGRAMS.exists():
        missing("the set of agents", "scripts/agents")
    with contextlib.closing(User(lab, tmp_path_factory.mktemp("user"))) as user:
        user.env |= {"PATH": f"{PROGRAMS}:{SYSTEM_PATH}", "TERM": "xterm-256color"}
        user.bare(need("git"), "init", "-q", check=True)
        yield user


@pytest.fixture
def model(lab):
    """`model(name, command, pages)` starts a model API. `pages` maps other paths to JSON."""
    with contextlib.ExitStack() as servers:

        def start(name, command="sh look.sh", pages=None):
            return servers.enter_context(ModelServer(lab, name, command, pages))

        yield start
