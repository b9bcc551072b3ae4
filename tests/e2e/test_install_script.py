"""`install.sh`, run offline as a new user would run it."""

import json
import os
import re
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest

from nacre._loading import COMPILED
from tests.e2e.test_install import WHEELS, do, source  # noqa: F401 (fixtures)
from tests.lab.tools import missing

OFFLINE = {
    "PIP_CONFIG_FILE": "/dev/null",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": WHEELS,
    "PIP_COMPILE": "0",
}
TOP = Path(__file__).parents[2]
GIT = "git -c user.name=Ada -c user.email=ada@example.org"
compiling = pytest.mark.skipif(not COMPILED, reason="slow: `make test COMPILED=1` runs it")


@pytest.fixture
def clone(do, source):  # noqa: F811
    """Its tag v7.0.0 is that version, and its working tree is 8.0.0."""
    if not WHEELS.is_dir():
        missing(str(WHEELS))
    shutil.rmtree(source / "tests")
    about = source / "src/nacre/__init__.py"

    def number(version):
        about.write_text(re.sub(r'(?<=__version__ = ")[^"]+', version, about.read_text()))

    number("7.0.0")
    do("sh", "-ec", f"git init -q; git add .; {GIT} commit -qm Old; git tag v7.0.0", cwd=source)
    number("8.0.0")
    do("sh", "-ec", f"{GIT} commit -qam New", cwd=source)
    return source


@pytest.mark.timeout(400)
def test_a_version_from_a_git_url_and_then_an_upgrade_from_a_clone(nacre, clone):
    program = nacre.home / ".local/bin/nacre"

    def install(*words, **variables):
        return nacre.bare(*words, env=OFFLINE | variables, timeout=180)

    def ok(*words):
        result = nacre.bare(program, *words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    script = shutil.copy(clone / "install.sh", nacre.work)
    first = install("sh", script, clone.as_uri(), NACRE_VERSION="7.0.0", CC="absent-cc")
    assert first.returncode == 0, first.stdout + first.stderr
    assert "Not compiling" in first.stdout
    assert "Installed nacre 7.0.0" in first.stdout
    assert first.stdout.endswith("Sandboxes work here.\n")
    try:
        ok("sandbox", "create", "--name", "demo", "--detach")
        absent = install(clone / "install.sh", NACRE_VERSION="6.0.0")
        assert (absent.returncode, "has no version 6.0.0" in absent.stderr) == (1, True)
        assert json.loads(ok("status", "-o", "json"))["version"] == "7.0.0"

        [packages] = program.resolve().parents[1].glob("lib/*/site-packages")
        (packages / "mine-1.dist-info").mkdir()
        (packages / "mine-1.dist-info/entry_points.txt").write_text("[nacre.middleware]\n")
        second = install(clone / "install.sh", NACRE_COMPILE="0")
        assert second.returncode == 0, second.stdout + second.stderr
        assert "It has middleware" in second.stdout and "middleware" not in first.stdout
        shutil.rmtree(clone)
        assert json.loads(ok("status", "-o", "json"))["version"] == "8.0.0"
        assert ok("sandbox", "exec", "demo", "--", "echo", "still here") == "still here\n"
    finally:
        nacre.bare(program, "sandbox", "delete", "--all")
        nacre.bare(program, "gateway", "stop")
    assert sorted(os.listdir(program.parent)) == ["nacre", "nacre-prover"]
    assert not list(nacre.home.rglob("_compiled*.so"))


@compiling
@pytest.mark.timeout(600)
def test_a_compiler_that_fails_is_done_without(nacre, source):  # noqa: F811
    result = nacre.bare(source / "install.sh", env=OFFLINE | {"CC": "false"}, timeout=500)
    assert (result.returncode, result.stderr) == (0, "")
    assert "That failed" in result.stdout and "with no compiled modules" in result.stdout


@compiling
@pytest.mark.timeout(600)
def test_with_a_compiler_it_compiles_and_leaves_the_source_as_it_was(nacre, serve, source):  # noqa: F811
    result = nacre.bare(source / "install.sh", env=OFFLINE, timeout=500)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "with compiled modules" in result.stdout
    assert not list(source.rglob("*.so"))

    server = serve("docs.example")
    maps = f"curl -fsS {server.url} >/dev/null; echo; read _"
    program = nacre.home / ".local/bin/nacre"
    run = (program, "run", "--allow", "docs.example", "--", "sh", "-ec", maps)
    with nacre.start(*run, stdin=PIPE, stdout=PIPE) as process:
        process.stdout.readline()
        loaded = Path(f"/proc/{process.pid}/maps").read_text()
    assert len(server.requests) == 1
    assert "/nacre/_supervisor/exchange.cpython-" in loaded


@pytest.mark.parametrize(
    ("words", "variables", "reason"),
    [
        ((), {}, "name Nacre's folder or git URL"),
        (("--help",), {}, "usage"),
        ((".",), {}, "does not hold Nacre"),
        (("file:///absent",), {}, "cannot clone"),
        ((TOP,), {"NACRE_COMPILE": "yes"}, "must be 0 or 1"),
        ((".",), {"PYTHON": "/bin/false"}, "Python 3.11"),
    ],
)
def test_a_refusal_installs_nothing(nacre, words, variables, reason):
    script = shutil.copy(TOP / "install.sh", nacre.work)
    result = nacre.bare("sh", script, *words, env=OFFLINE | variables)
    assert (result.returncode, reason in result.stderr) == (1, True), result.stderr
    assert not os.listdir(nacre.home)
