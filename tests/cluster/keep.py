"""Keeps one cluster up between test runs. As root:

python -m tests.cluster.keep                         starts it, and holds it until interrupted
python -m tests.cluster.keep COMMAND...              runs pytest, kubectl, helm or a shell beside it
"""

import json
import os
import signal
import sys
from pathlib import Path

from tests.cluster import node
from tests.cluster.cluster import Cluster
from tests.engines import box

NOTE = box.BUILT / "kept.json"
VARIABLE = "NACRE_KEPT_CLUSTER"


def hold():
    outer = os.open("/proc", os.O_RDONLY)
    box.enter()
    cluster = node.start()
    pid = os.readlink("self", dir_fd=outer)
    NOTE.write_text(json.dumps({"pid": pid, "folder": str(cluster.folder)}))
    print(f"The cluster is up. Its logs are in {cluster.folder}", flush=True)
    signal.pause()


def run(command):
    note = json.loads(NOTE.read_text()) if NOTE.exists() else None
    if not note or not Path(note["folder"]).exists():
        sys.exit("no cluster is kept: start one with `python -m tests.cluster.keep`")
    env = Cluster(Path(note["folder"])).env | {VARIABLE: note["folder"]}
    env |= {
        name: os.environ[name] for name in ("CI", "NACRE_SAMPLES", "TERM") if name in os.environ
    }
    spaces = ("--net", "--mount", "--pid", "--uts", "--ipc", f"--wdns={Path.cwd()}")
    os.execvpe("nsenter", ["nsenter", f"--target={note['pid']}", *spaces, *command], env)


if __name__ == "__main__":
    run(sys.argv[1:]) if sys.argv[1:] else hold()
