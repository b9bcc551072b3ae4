"""Imports are most of the time that a start takes, so these say what it must do without."""

import os
import sys

import pytest

POLICY = """
version: 1
network_policies:
  api:
    binaries: [{path: /usr/bin/curl}]
    endpoints:
      - {host: api.example.test, port: 443, protocol: rest, enforcement: enforce, access: full}
"""
# Lists the modules when the launcher gets its layout. What loads later overlaps with the build.
LIST_MODULES = """
import sys
from nacre._channel.local import Channel
from nacre._cli import main
send = Channel.send
def listing(self, kind, *rest, **fields):
    if kind == "layout":
        print(*sys.modules, flush=True)
    send(self, kind, *rest, **fields)
Channel.send = listing
main()
"""
HEAVY = """asyncio cryptography dataclasses datetime gettext grpc hashlib inspect ipaddress json
    locale logging msgspec pathlib shutil signal socket ssl subprocess tempfile threading typing
    yaml.reader z3 nacre._runner.oversee nacre._supervisor.gate"""


def loaded(nacre, code, *arguments):
    result = nacre.bare(
        sys.executable, "-I", "-c", code, *arguments, env={"GITHUB_TOKEN": "x" * 40}
    )
    assert result.returncode == 0, result.stderr
    return set(result.stdout.split())


def test_nothing_heavy_is_loaded_before_the_sandbox_is_built(nacre):
    flags = (
        "--policy",
        nacre.policy(POLICY),
        "--provider",
        "github",
        "--log",
        nacre.folder / "log",
    )
    assert nacre.run(*flags, "--", "true", env={"GITHUB_TOKEN": "x" * 40}).returncode == 0  # the CA
    anyway = loaded(nacre, "import sys; print(*sys.modules)")

    plain = loaded(nacre, LIST_MODULES, "run", "--", "true") - anyway
    full = loaded(nacre, LIST_MODULES, "run", *flags, "--", "true") - anyway

    assert not (plain | full) & set(HEAVY.split())
    assert "yaml" in full - plain


def test_the_launcher_loads_nothing_heavy(nacre):
    listing = "import sys; {}print(*sys.modules)"
    anyway = loaded(nacre, listing.format(""))
    ours = loaded(nacre, listing.format("import nacre._drivers.native.launcher; ")) - anyway

    assert "nacre._sandbox.init" in ours
    assert not ours & ({*HEAVY.split(), "argparse", "re", "yaml"} - {"hashlib", "signal"})


@pytest.mark.parametrize(
    "use",
    [
        "assert yaml.safe_load(yaml.safe_dump(value)) == value",
        "assert yaml.load(yaml.dump(value, Dumper=yaml.CDumper), yaml.CSafeLoader) == value",
        "assert [type(t) for t in yaml.scan('a', yaml.CSafeLoader)][1] is yaml.ScalarToken",
        "from yaml import safe_load; assert safe_load('a: [1, no]') == value",
        "try: yaml.load('a: [', yaml.CSafeLoader)\nexcept yaml.parser.ParserError: pass\nelse: 1/0",
    ],
)
def test_middleware_still_finds_all_of_pyyaml(nacre, use):
    code = "from nacre._cli import slim_yaml; slim_yaml.load(); import yaml, sys\n"
    code += f"assert 'yaml.reader' not in sys.modules; value = {{'a': [1, False]}}\n{use}"

    assert loaded(nacre, code + "\nprint('done')") == {"done"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 1\nx: [\n", "not valid YAML: did not find expected node content"),
        ("version: 1\nx: @\n", ":2: error: x: not valid YAML: found character that cannot start"),
        ("version: 1\nx: \a\n", ":2: error: not valid YAML: control characters are not allowed"),
    ],
)
def test_each_kind_of_syntax_error_is_still_explained(nacre, text, message):
    result = nacre.run("--policy", nacre.policy(text), "--", "true")

    assert result.returncode == 125
    assert message in result.stderr


def test_the_short_way_to_a_module_never_runs_outdated_bytecode(nacre):
    (package := nacre.work / "added").mkdir()
    (source := package / "__init__.py").write_text("value = 'old'")
    code = (
        "import nacre._loading; nacre._loading.shorten(); nacre.__path__.insert(0, '.')\n"
        "import nacre.added as it; print(it.value, type(it.__loader__).__module__)"
    )
    assert "nacre._loading" not in loaded(nacre, code)  # Python compiles it
    assert loaded(nacre, code) == {"old", "nacre._loading"}

    source.write_text("value = 'new'")
    os.utime(source, (1, 1))
    assert "new" in loaded(nacre, code)

    source.write_text("value = 'newer'")
    os.utime(source, (1, 1))
    assert "newer" in loaded(nacre, code)


def test_ctrl_c_while_it_loads_gives_no_traceback(nacre):
    code = """
import os, sys
from nacre._cli import main
def interrupt(event, about):
    if event == "import" and about[0] == "nacre._cli.dispatch":
        os.kill(os.getpid(), 2)
sys.addaudithook(interrupt)
main()
"""
    result = nacre.bare(sys.executable, "-I", "-c", code, "run", "--", "true")
    assert (result.returncode, result.stderr) == (130, "")
