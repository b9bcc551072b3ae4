"""The skill, the manual, the example hook and the example CI job work as written."""

import re
import shutil
from pathlib import Path

import pytest
import yaml

from nacre._prover.risk import CATEGORIES
from tests.lab import SYSTEM_PATH, need
from tests.policy.build import only, rest, text

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/boundary"
MANUAL = (ROOT / "docs/authoring.md").read_text()
SKILL = ROOT / "skills/nacre-policy/SKILL.md"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page)


@pytest.fixture
def bash(nacre):
    programs = nacre.folder / "bin"
    programs.mkdir()
    (programs / "nacre").symlink_to(nacre.program)
    path = {"PATH": f"{programs}:{SYSTEM_PATH}"}
    return lambda script, **env: nacre.bare("bash", "-ec", script, env=path | env)


def test_the_skill_has_the_fields_that_agents_find_it_by():
    fields = yaml.safe_load(SKILL.read_text().split("---\n")[1])
    assert fields["name"] == SKILL.parent.name
    assert 0 < len(fields["description"]) <= 1024


def test_the_skills_commands_work_in_order(nacre, bash, serve):
    need("curl"), serve("tickets.example.org")
    page = SKILL.read_text()
    for name, content in re.findall(r"(?ms)`([\w.]+\.yaml)`:\n\n```yaml\n(.*?)^```", page):
        (nacre.work / name).write_text(content)
    boundary = only(rest(host="tickets.example.org", access="read-write"))
    (nacre.work / "boundary.yaml").write_text(text(boundary))
    said = ""
    for line in "".join(blocks(page, "sh")).splitlines():
        result, exits = bash(line), re.search(r"# exits (\d+)", line)
        assert result.returncode == (int(exits[1]) if exits else 0), f"{line}\n{result.stderr}"
        said += result.stdout + result.stderr
    assert "warning:" not in said
    assert "curl can now PUT to tickets.example.org/v2/tickets/[0-9]*" in said


def test_the_manual_shows_real_output(nacre, bash):
    shutil.copytree(EXAMPLE, nacre.work / "examples/boundary")
    sessions = blocks(MANUAL, "console")
    assert sessions
    for session in sessions:
        command, _, output = session.removeprefix("$ ").partition("\n")
        assert bash(command).stdout == output
    (nacre.work / "tests.yaml").write_text(blocks(MANUAL, "yaml")[0])
    result = bash("nacre policy test examples/boundary/agent.yaml tests.yaml")
    assert result.stdout == "2 passed, 0 failed\n"


def test_the_manual_lists_every_risk():
    assert re.findall(r"(?m)^\| `(\w+)` \|", MANUAL.partition("### Risks")[2]) == list(CATEGORIES)


@pytest.fixture
def repository(nacre, bash):
    need("git")
    (nacre.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.org\n")
    shutil.copytree(EXAMPLE, nacre.work / "policy")
    result = bash("git init -q; git add policy; git commit -qm start; git rev-parse HEAD")
    return result.stdout.strip()


def test_the_hook_judges_what_is_staged(bash, repository):
    bash("cp policy/pre-commit .git/hooks; cp policy/too-wide.yaml policy/agent.yaml; git add -u")

    refused = bash("git show HEAD:policy/agent.yaml > policy/agent.yaml; git commit -m wide")
    assert refused.returncode == 1 and "exceeds_boundary" in refused.stderr

    script = "echo '# a note' >> policy/agent.yaml; git add -u"
    accepted = bash(f"{script}; cp policy/too-wide.yaml policy/agent.yaml; git commit -m note")
    assert accepted.returncode == 0 and "5 passed" in accepted.stderr


def test_the_ci_job_holds_a_change_to_the_boundary_of_its_base(nacre, bash, repository):
    steps = yaml.safe_load((EXAMPLE / "ci.yml").read_text())["jobs"]["policy"]["steps"]
    scripts = [step["run"] for step in steps if "nacre policy" in step.get("run", "")]
    summary = nacre.folder / "summary.md"
    env = {"BASE": repository, "RUNNER_TEMP": nacre.folder, "GITHUB_STEP_SUMMARY": summary}

    bash("sed -i 's|issues/\\*/comments|issues/**|' policy/agent.yaml")
    assert [bash(script, **env).returncode for script in scripts] == [0, 0, 0]
    assert "+ curl can now POST to api.github.com/repos/acme/app/issues/**" in summary.read_text()

    bash("cp policy/too-wide.yaml policy/agent.yaml; cp policy/too-wide.yaml policy/company.yaml")
    assert [bash(script, **env).returncode for script in scripts] == [0, 1, 1]
