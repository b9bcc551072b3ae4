"""The results as Markdown, for the terminal and for `docs/performance.md`."""

import math
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from bench.chart import chart
from bench.peers.contestants import NACRE, RIVALS
from bench.peers.race import Heat, Race
from bench.rows import Row, figure
from nacre._loading import COMPILED

PAGE = Path(__file__).parents[1] / "docs/performance.md"
TIE = 1.1  # a smaller lead is within the noise
WIDTHS = (42, 13, 30, 7, 16)


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()},"
        f" Linux {'.'.join(platform.release().split('.')[:2])}, Python {platform.python_version()},"
        f" Nacre {'compiled' if COMPILED else 'not compiled'},"
        f" uid {os.geteuid()}, load {os.getloadavg()[0]:.1f} at the start."
    )


def line(cells: list[str], widths: tuple[int, ...] = WIDTHS) -> str:
    padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
    return f"| {' | '.join(padded)} |"


def heading(cells: list[str], widths: tuple[int, ...] = WIDTHS) -> str:
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    return f"{line(cells, widths)}\n{line(rule, widths)}"


HEADING = heading(["", NACRE, "Compared with", "Ratio", "Target"])


def times(value: float, other: float) -> float:
    """On an overloaded machine, a short round can end with no request answered."""
    return value / other if other else math.nan


def describe(row: Row) -> str:
    ratio, target = times(row.ours, row.theirs), ""
    if row.at_most:
        target = f"≤ {row.at_most}×, {'met' if ratio <= row.at_most else '**missed**'}"
    if row.at_least:
        target = f"≥ {row.at_least}×, {'met' if ratio >= row.at_least else '**missed**'}"
    theirs = f"{row.peer}, {figure(row.theirs, row.unit)}"
    return line([row.subject, figure(row.ours, row.unit), theirs, f"{ratio:.2f}×", target])


def standings(race: Race) -> str:
    """The table, and under it whoever could not run and wherever Nacre lost."""

    def cell(heat: Heat, name: str) -> str:
        if name not in heat.results:
            return "not run" if name in race.absent else ""
        value = heat.results[name]
        return figure(value, heat.unit) if heat.unit else "yes" if value else "no"

    widths = (WIDTHS[0], *(max(len(name), 11) for name in race.names))
    lines = [heading(["", *race.names], widths)]
    for heat in race.heats:
        lines.append(line([heat.subject, *(cell(heat, name) for name in race.names)], widths))
    for name, reason in race.absent.items():
        lines.append(f"\n{name} could not run on this machine: {reason}.")
    if lost := [loss for heat in race.heats if heat.unit for loss in losses(heat)]:
        lines += [f"\nWhere an inspecting sandbox beat Nacre by more than {TIE}×:\n", *lost]
    return "\n".join(lines)


def losses(heat: Heat) -> Iterator[str]:
    ours, rate = heat.results[NACRE], heat.unit.endswith("/s")
    leads = {n: times(v, ours) if rate else times(ours, v) for n, v in heat.results.items()}
    if ahead := [f"{name} by {leads[name]:.2f}×" for name in RIVALS if leads.get(name, 0) > TIE]:
        yield f"- {heat.subject}: {', '.join(ahead)}"


def publish(hardware: str, rows: list[Row], race: Race) -> None:
    """Replace what stands between each pair of markers in the page, and draw the chart."""
    parts = {
        "machine": hardware,
        "peers": standings(race),
        "targets": "\n".join([HEADING, *map(describe, rows)]),
    }
    page = PAGE.read_text()
    for name, text in parts.items():
        before, begin, rest = page.partition(f"<!-- {name} -->\n")
        _, end, after = rest.partition(f"<!-- /{name} -->\n")
        if not end:
            raise RuntimeError(f"{PAGE} has lost its markers for {name}")
        page = f"{before}{begin}\n{text}\n\n{end}{after}"
    PAGE.write_text(page)
    PAGE.with_suffix(".svg").write_text(chart([heat for heat in race.heats if heat.charted]))
