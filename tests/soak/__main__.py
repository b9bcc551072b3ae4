"""Runs the soak in namespaces of its own, where it can see and end only what it has started."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import enter

# The shell stays, as the pid 1 that reaps orphans. Its end is the end of every process here.
_BOX = 'mount -t tmpfs -o size=256m,mode=755 soak "$0" && "$@" --disk "$0"; exit'


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak", description="See docs/faults.md.")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--kills", type=int, default=500, help="end after this many (500)")
    parser.add_argument("--disk", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.disk and os.getppid() == 1:
        enter()
        from tests.soak.steps import soak

        return soak(options.seed, options.kills, options.disk)
    box = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    box += ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    again = [sys.executable, "-um", "tests.soak", f"--seed={options.seed}"]
    with tempfile.TemporaryDirectory(prefix="soak") as disk:
        return subprocess.call([*box, "sh", "-c", _BOX, disk, *again, f"--kills={options.kills}"])


sys.exit(main())
