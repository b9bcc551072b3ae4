"""The bundle runs in a root that holds nothing else."""

import os
import shutil
import subprocess
import sys

import pytest

from nacre._drivers import bundle
from nacre._drivers.spec import DriverError
from tests.lab import need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a bundle is a Linux program")

GREETER = """
import hashlib, os, sys
import h2.connection
import nacre._sandbox.resident

def main():
    h2.connection.H2Connection().initiate_connection()
    print({!r}, sys.argv[1:], hashlib.sha256(b"").hexdigest()[:8], sorted(os.listdir("/")))
"""


@pytest.fixture
def greeter(tmp_path, monkeypatch):
    (tmp_path / "greeter.py").write_text(GREETER.format("hello"))
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path / "greeter.py"


def run_in(root, **env):
    argv = [need("unshare"), "-r", f"--root={root}", *bundle.command("/any/where", "greeter", "x")]
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60)


def test_it_runs_alone_and_takes_no_code_from_the_image(tmp_path, greeter):
    root = tmp_path / "root"
    shutil.copytree(bundle.ensure(str(tmp_path / "cache"), "greeter"), root / "any/where")
    (root / "etc").mkdir()
    (root / "etc/ld.so.preload").write_text("/etc/planted.so\n")
    (root / "etc/greeter.py").write_text("raise SystemExit('planted')")

    done = run_in(root, PYTHONPATH="/etc", PYTHONHOME="/etc")
    assert (done.stdout, done.stderr) == ("hello ['x'] e3b0c442 ['any', 'etc']\n", "")

    loader = root / "any/where/ld.so"
    loader.write_bytes(loader.read_bytes().replace(b"/dev/null/.preload", b"/etc/ld.so.preload"))
    assert "planted.so" in run_in(root).stderr


def test_it_is_kept_until_a_source_changes(tmp_path, greeter):
    cache = str(tmp_path / "cache")
    before = os.umask(0o077)
    try:
        first = bundle.ensure(cache, "greeter")
    finally:
        os.umask(before)
    made = os.stat(f"{first}/python")
    assert made.st_mode & os.stat(first).st_mode & 0o005 == 0o005
    assert bundle.ensure(cache, "greeter") == first
    assert os.stat(f"{first}/python").st_ino == made.st_ino

    greeter.write_text(GREETER.format("changed"))
    os.utime(first, (0, 0))
    second = bundle.ensure(cache, "greeter")
    assert subprocess.check_output(bundle.command(second, "greeter")).startswith(b"changed")
    assert os.listdir(cache) == [os.path.basename(second)]


def test_a_module_that_puts_another_in_its_place_is_included(tmp_path, greeter):
    """As `collections.abc` does in Python 3.13.0."""
    (tmp_path / "old").mkdir()
    (tmp_path / "old/__init__.py").touch()
    (tmp_path / "old/name.py").write_text("import os, sys; sys.modules[__name__] = os")
    greeter.write_text("import old.name\n" + GREETER.format("hello"))
    made = bundle.ensure(str(tmp_path / "cache"), "greeter")
    assert subprocess.check_output(bundle.command(made, "greeter")).startswith(b"hello")


def test_a_failure_names_its_cause(tmp_path):
    with pytest.raises(DriverError, match="No module named 'absent'"):
        bundle.ensure(str(tmp_path), "absent")
    with pytest.raises(DriverError, match="cannot copy Python into /dev/null/cache"):
        bundle.ensure("/dev/null/cache")
