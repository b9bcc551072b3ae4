"""A Python that cannot run sandboxes says so, and still does the rest."""

import sys

import pytest

from nacre import __version__


def lacking(nacre, change, *words):
    program = f"import os, sys; from nacre._cli import main; {change}; main()"
    return nacre.bare(sys.executable, "-Pc", program, *words)


@pytest.mark.parametrize("words", [("run", "--", "true"), ("doctor",), ("gateway", "serve")])
def test_a_python_without_the_newer_system_calls_is_refused(nacre, words):
    result = lacking(nacre, "del os.pidfd_open", *words)
    said = result.stdout + result.stderr
    assert result.returncode and "as conda's does, is not supported" in said
    assert "Traceback" not in said


def test_it_still_serves_as_a_client_and_a_whole_one_runs_a_sandbox(nacre):
    assert __version__ in lacking(nacre, "del os.pidfd_open", "--version").stdout
    assert lacking(nacre, "pass", "run", "--", "echo", "inside").stdout == "inside\n"
