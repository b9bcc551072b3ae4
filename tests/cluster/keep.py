"""Keeps one cluster up between test runs. As root:

python -m tests.cluster.keep                         starts it, and holds it until interrupted
python -m tests.cluster.keep COMMAND...              runs pytest, kubectl, helm or a shell beside it
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import sys
from pathlib import Path

from tests.cluster import node
from tests.cluster.cluster import Cluster
from tests.engines import box
from tests.lab import Lab

NOTE = box.BUILT / "kept.json"
VARIABLE = "NACRE_KEPT_CLUSTER"


def rejoin():
    """Whether this process was run beside a kept cluster. Call it after entering the lab."""
    if kept := os.environ.get(VARIABLE):
        box.rejoin(Path(kept).parent)
    return bool(kept)


def cluster():
    """The kept one, or else a new one."""
    kept = os.environ.get(VARIABLE)
    made = Cluster(Path(kept)) if kept else node.start()
    made.share_names()
    return made


@contextlib.contextmanager
def lab(folder):
    """Runs that share a kept cluster share its network, so each takes other addresses."""
    made = Lab(folder)
    with socket.socket(socket.AF_UNIX) as claim:
        for turn in itertools.count():
            try:
                claim.bind(f"\0lab-{turn}")
                break
            except OSError:
                for number, internal in itertools.product(range(40), (False, True)):
                    made.host(f"taken-{turn}-{number}-{internal}", internal)
        yield made


def hold():
    outer = os.open("/proc", os.O_RDONLY)
    box.enter()
    folder = node.start().folder
    pid = os.readlink("self", dir_fd=outer)
    NOTE.write_text(json.dumps({"pid": pid, "folder": str(folder)}))
    print(f"The cluster is up. Its logs are in {folder}", flush=True)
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
