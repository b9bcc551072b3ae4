"""`make bench`: prints a Markdown table. A missed target is marked; only an error fails the run."""

import argparse
import contextlib
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from bench import containers, gateway, mitm, prover, quarantine, start, traffic
from bench.rig import Rig
from bench.rows import FULL, QUICK, Row
from tests.lab import Lab, User, enter
from tests.lab.tools import SCRIPTS, find

MEASUREMENTS = {
    measure.__name__: measure
    for measure in (
        *start.MEASUREMENTS,
        *traffic.MEASUREMENTS,
        prover.prover,
        gateway.gateway,
        quarantine.quarantine,
        containers.containers,
    )
}
WIDTHS = (38, 12, 25, 6, 16)


def table_line(*cells: str) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, WIDTHS, strict=True))
    return f"| {' | '.join(padded)} |"


def describe(row: Row) -> str:
    def figure(value: float) -> str:
        return f"{value:,.{0 if value >= 100 else 1}f} {row.unit}"

    ratio, target = row.ours / row.theirs, ""
    if row.at_most:
        target = f"≤ {row.at_most}×, {'met' if ratio <= row.at_most else 'MISSED'}"
    if row.at_least:
        target = f"≥ {row.at_least}×, {'met' if ratio >= row.at_least else 'MISSED'}"
    theirs = f"{figure(row.theirs)} ({row.peer})"
    return table_line(row.subject, figure(row.ours), theirs, f"{ratio:.2f}×", target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(MEASUREMENTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="too short to measure; shows it runs")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(MEASUREMENTS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    tools = {tool: find(tool) for tool in ("bwrap", "curl", "h2load", "wrk")}
    tools["mitmproxy"] = shutil.which(mitm.PROGRAM)
    tools["nginx"] = find("nginx") or shutil.which(SCRIPTS / "nginx")
    if absent := [tool for tool, path in tools.items() if not path]:
        sys.exit(f"not installed: {', '.join(absent)}. Run `make setup`, then `make bench`.")

    print(
        f"{os.cpu_count()} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f},"
        f" Linux {platform.release()}, Python {platform.python_version()}, uid {os.geteuid()}\n"
    )
    enter()
    with tempfile.TemporaryDirectory(prefix="nacre-bench-") as folder:
        lab = Lab(Path(folder))
        with contextlib.closing(User(lab, Path(folder))) as user:
            rig = Rig(lab, user, tools["nginx"])
            print(table_line("", "Nacre", "Compared with", "Ratio", "Target"))
            print(table_line(*("-" * width for width in WIDTHS)))
            for name in options.rows or MEASUREMENTS:
                for row in MEASUREMENTS[name](rig, QUICK if options.quick else FULL):
                    print(describe(row), flush=True)


if __name__ == "__main__":
    main()
