"""Keeps what this version stores, for every later one to open. Run it once for each release:

    .venv/bin/python -m tests.gateway.releases.record

A release's folder is never edited afterwards.
"""

import contextlib
import json
import shutil
import sqlite3
import tempfile
from pathlib import Path

from nacre import __version__
from nacre._gateway.runtime.folder import Folder, Record, Run
from nacre._supervisor.trust import Trust
from nacre._workspace.paths import Sides
from nacre._workspace.view import Mount, View
from tests.gateway.advisor.agent import CURL, Agent, rule
from tests.lab import HttpServer, Lab, enter
from tests.lab.gateway import GatewayUser

HERE = Path(__file__).parent
KEY = b"a made-up key of 32 bytes, no.01"
TOKEN = "made-up-tracker-token"
HOST = "tracker.example.com"
BOUNDARY = "version: 1\nfilesystem_policy: {read_only: [/usr], read_write: [/tmp]}\n"
CHANGES = f"""
profile import -f profile.yaml
provider create --name bugs --type tracker --credential TRACKER_TOKEN={TOKEN}
sandbox template create small --memory 1Gi --env MODE=test --label size=s
settings set --global --key ocsf_json_enabled --value false --yes
workspace create --name research --label team=blue
workspace member add --workspace research --subject alice --role admin
boundary set --workspace research --policy boundary.yaml
"""
QUESTIONS = """
sandbox list
sandbox provider list kept
sandbox template list
policy list kept
policy get kept
rule get kept
provider list
profile export tracker
settings get kept --json
workspace list
workspace member list --workspace research
boundary get --workspace research
logs kept
logs --global
"""
# Of a sandbox that runs on through an upgrade. Fields of one type differ, so a mix-up shows.
RUNNING = Record(
    launcher="11 1 boot",
    init="12 2 boot",
    supervisor="13 3 boot",
    epoch="0123456789abcdef",
    run=Run(
        tokens={"supervisor": "one", "control": "two"},
        trust=Trust(folder="/trust", authority=b"made up", roots=["/roots.pem"]),
        view=View(
            mounts=(Mount(kind="user", path="/inside", source="/outside", writable=True),),
            home="/home/ann",
            **{name: (f"/{name}",) for name in ("shared", "sealed", "pinned", "hidden", "denied")},
            sides=Sides(image="/image", host=("/host",)),
            confined=True,
        ),
        texts=["ca.pem"],
        environment={"GREETING": "héllo"},
        workdir="/sandbox",
        tty=True,
        guide="/guide",
        shell="/bin/sh",
        elsewhere=False,
    ),
)


def running(release):
    return Folder(str(release), "running", KEY)


def ask(user, question):
    ran = user.cli(*question.split(), *() if "--json" in question else ("-o", "json"))
    assert ran.returncode == 0, ran.stderr
    lines = ran.stdout.splitlines() if question.startswith("logs") else [ran.stdout]
    return list(map(json.loads, lines))


def fill(user):
    shutil.copy(HERE.parents[2] / "examples/tracker/profile.yaml", user.work)
    (user.work / "boundary.yaml").write_text(BOUNDARY)
    for line in CHANGES.strip().splitlines():
        ran = user.cli(*line.split())
        assert ran.returncode == 0, ran.stderr
    agent = Agent(user, "kept", providers=["bugs"], environment={"GREETING": "héllo"})
    agent.approve(agent.propose(rule("docs.example.org")))
    agent.propose(rule("wiki.example.org"), name="waiting")
    assert agent.fetch(f"https://{HOST}/bugs/7")[0] == 200
    user.call("StopSandbox", name="kept")
    curl = CURL, "-s", f"https://{HOST}/bugs/7", "https://denied.example.org"
    user.run("--allow", HOST, "--log", user.home.parent / "run.jsonl", "--", *curl)


def main():
    enter()
    (release := HERE / __version__).mkdir()
    (release / "running").mkdir()
    running(release).write(RUNNING)
    with tempfile.TemporaryDirectory() as name:
        lab = Lab(folder := Path(name))
        with HttpServer(lab, HOST), contextlib.closing(GatewayUser(lab, folder)) as user:
            user.folder_of_state.mkdir(parents=True)
            (user.folder_of_state / "gateway.key").write_bytes(KEY)
            fill(user)
            answers = {line: ask(user, line) for line in QUESTIONS.strip().splitlines()}
            (release / "answers.json").write_text(json.dumps(answers) + "\n")
            shutil.copy(user.home.parent / "run.jsonl", release)
            assert user.cli("gateway", "backup", release / "backup").returncode == 0
            with sqlite3.connect(user.folder_of_state / "gateway.db") as database:
                (release / "gateway.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    main()
