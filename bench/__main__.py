"""`make bench`: prints Markdown tables. A missed target is marked; only an error fails the run."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from bench import containers, fleet, gateway, mitm, prover, quarantine, report, start, traffic
from bench.peers.race import race
from bench.rig import Rig
from bench.rows import FULL, QUICK
from tests.lab import Lab, User, enter
from tests.lab.tools import SCRIPTS, find

MEASUREMENTS = {
    measure.__name__: measure
    for measure in (
        *start.MEASUREMENTS,
        *traffic.MEASUREMENTS,
        prover.prover,
        *gateway.MEASUREMENTS,
        quarantine.quarantine,
        *fleet.MEASUREMENTS,
        containers.containers,
    )
}
PEERS = "peers"  # a table of its own
NAMES = [PEERS, *MEASUREMENTS]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of: {', '.join(NAMES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="too short to measure; shows it runs")
    parser.add_argument(
        "--publish", action="store_true", help="write the results into docs/performance.md"
    )
    options = parser.parse_args()
    if options.publish and (options.rows or options.quick):
        parser.error("--publish takes a full run: give it alone")
    if unknown := set(options.rows) - set(NAMES):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    tools = {tool: find(tool) for tool in ("bwrap", "curl", "h2load", "wrk")}
    tools["mitmproxy"] = shutil.which(mitm.PROGRAM)
    tools["nginx"] = find("nginx") or shutil.which(SCRIPTS / "nginx")
    if absent := [tool for tool, path in tools.items() if not path]:
        sys.exit(f"not installed: {', '.join(absent)}. Run `make setup`, then `make bench`.")

    print(machine := report.machine(), end="\n\n")
    effort, names, rows = QUICK if options.quick else FULL, options.rows or NAMES, []
    enter()
    with tempfile.TemporaryDirectory(prefix="nacre-bench-") as folder:
        lab = Lab(Path(folder))
        with contextlib.closing(User(lab, Path(folder))) as user:
            rig = Rig(lab, user, tools["nginx"])
            if PEERS in names:
                peers = race(rig, effort)
                print(report.standings(peers), end="\n\n", flush=True)
            if chosen := [measure for name, measure in MEASUREMENTS.items() if name in names]:
                print(report.HEADING)
            for measure in chosen:
                for row in measure(rig, effort):
                    rows.append(row)
                    print(report.describe(row), flush=True)
    if options.publish:
        report.publish(machine, rows, peers)


if __name__ == "__main__":
    main()
