import json
import os
import subprocess

import pytest

from nacre._cli import dispatch
from tests.e2e.test_terminal import Screen


class Commands:
    """Runs `nacre` inside the test's own process, which spares each command its start-up."""

    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *words):
        self._capture.readouterr()
        try:
            status = dispatch._run(list(map(str, words)), None)
        except SystemExit as end:
            status = end.code
        return subprocess.CompletedProcess(words, status, *self._capture.readouterr())

    def ok(self, *words):
        result = self(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *words):
        return json.loads(self.ok(*words, "-o", "json"))

    def error(self, *words, status=1):
        result = self(*words)
        assert result.returncode == status, result
        return result.stderr


@pytest.fixture
def cli(gateway, capfd, monkeypatch):
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in gateway.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(gateway.work)
    return Commands(capfd)


@pytest.fixture(scope="module")
def box(gateway):
    gateway.create("box")
    return "box"


@pytest.fixture
def screen(gateway):
    screen = Screen(gateway)
    yield screen
    os.close(screen.terminal)
    os.close(screen.master)
