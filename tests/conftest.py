"""Runs every test inside the lab. `tests/lab/__init__.py` describes it and these fixtures."""

import contextlib
import shlex
import signal
import sys

import pytest

LINUX = sys.platform == "linux"

if LINUX:
    from tests.lab import HttpServer, Lab, RawServer, echo, namespaces

    pytest_plugins = ["tests.lab.postgres"]
else:
    collect_ignore = ["e2e", "lab"]


def pytest_configure(config):
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP) if LINUX else ():
        if signal.getsignal(number) == signal.SIG_IGN:  # by `&` or nohup: commands would inherit it
            signal.signal(number, lambda *_: None)
    if LINUX and not hasattr(config, "workerinput"):
        try:
            namespaces.enter()
        except OSError as error:
            raise pytest.UsageError(
                f"cannot make the test lab's namespaces ({error}); see docs/development.md"
            ) from error


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """A worker has threads before any hook runs in it, so it enters its lab ahead of Python."""
    if LINUX:
        for spec in specs:
            spec.python = shlex.join([sys.executable, "-I", namespaces.__file__, sys.executable])


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    if not LINUX:
        pytest.skip("the lab needs Linux")
    return Lab(tmp_path_factory.mktemp("lab"))


@pytest.fixture
def serve(lab):
    with contextlib.ExitStack() as servers:

        def start(name, handler=echo, port=443, tls=True):
            return servers.enter_context(HttpServer(lab, name, handler, port, tls))

        yield start


@pytest.fixture
def serve_raw(lab):
    with contextlib.ExitStack() as servers:

        def start(name, handler, port, tls=False):
            return servers.enter_context(RawServer(lab, name, handler, port, tls))

        yield start
