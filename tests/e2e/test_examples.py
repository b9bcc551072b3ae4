"""The commands in the README and in examples/ work as written.

Each `nacre` line of an `sh` block runs in the lab and must succeed. A comment on the line may
expect something else: `# exits 7`, or `# 403` for a request that the policy refuses.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests.lab import SYSTEM_PATH, need

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("examples/**/*.md"))]
HOSTS = ["api.github.com", "tracker.example.com", "example.com"]
TOKENS = {"GITHUB_TOKEN": "made-up-github-token", "TRACKER_TOKEN": "made-up-tracker-token"}


def commands(program):
    """The lines that run `program`, after any variable assignments."""
    text = "\n".join(page.read_text() for page in PAGES)
    blocks = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text))
    lines = re.sub(r"\s*\\\n\s*", " ", blocks).splitlines()
    return sorted({line for line in lines if re.match(rf"(\w+=\S* +)*(\S*/)?{program} ", line)})


@pytest.mark.parametrize("line", commands("nacre"))
def test_a_nacre_command_does_what_the_page_says(nacre, serve, line):
    need("curl")
    servers = [serve(host) for host in HOSTS]
    shutil.copytree(ROOT / "examples", nacre.work / "examples")
    programs = nacre.work / ".venv/bin"
    programs.mkdir(parents=True)
    (programs / "nacre").symlink_to(nacre.program)

    result = nacre.bare("bash", "-c", line, env=TOKENS | {"PATH": f"{programs}:{SYSTEM_PATH}"})

    exits = re.search(r"#.*\bexits (\d+)", line)
    refused = re.search(r"#.*\b403\b", line)
    assert result.returncode == (int(exits[1]) if exits else 0), result.stdout + result.stderr
    assert ("policy_denied" in result.stdout) == bool(refused)
    assert not any(token in result.stdout + result.stderr for token in TOKENS.values())
    if "https://" in line:
        assert any(server.requests for server in servers) == (not exits and not refused)


@pytest.mark.parametrize("line", commands("make"))
def test_a_make_command_names_targets_that_exist(nacre, line):
    need("make")
    result = nacre.bare("bash", "-c", line.replace("make ", "make --dry-run ", 1), cwd=ROOT)
    assert result.returncode == 0, result.stderr


def test_every_example_file_is_used_by_a_command():
    examples = {str(path.relative_to(ROOT)) for path in ROOT.glob("examples/**/*.yaml")}
    examples.remove("examples/remote-middleware/policy.yaml")  # the gateway's tests run its README
    assert examples <= {word for line in commands("nacre") for word in line.split()}
