"""What `make bench ARGS=--publish` writes."""

import shutil
from xml.etree import ElementTree

from bench import report
from bench.peers.race import Heat, Race
from bench.rows import Row

RACE = Race(
    ["Nacre", "sandlock", "codex sandbox", "nginx"],
    [
        Heat("Start <cold>", "ms", {"Nacre": 60, "sandlock": 20}),
        Heat("Requests", "/s", {"Nacre": 900, "sandlock": 300, "nginx": 2000}),
        Heat("Download", "MiB/s", {"Nacre": 100, "sandlock": 150}),
        Heat("Refuses", "", {"Nacre": True, "sandlock": False}, charted=False),
    ],
    {"codex sandbox": "not installed"},
)


def test_losses_and_absences_are_told():
    text = report.standings(RACE)
    assert [line for line in text.splitlines() if line.startswith("- ")] == [
        "- Start <cold>: sandlock by 3.00×",
        "- Download: sandlock by 1.50×",
    ]
    assert "codex sandbox could not run on this machine: not installed." in text
    (refuses,) = (line for line in text.splitlines() if "Refuses" in line)
    assert [cell.strip() for cell in refuses.split("|")[2:-1]] == ["yes", "no", "not run", ""]


def test_publishing_replaces_the_last_results_and_nothing_else(tmp_path, monkeypatch):
    page = shutil.copy(report.PAGE, tmp_path / "performance.md")
    method = page.read_text().partition("## Method")[2]
    monkeypatch.setattr(report, "PAGE", page)
    report.publish("An old machine", [Row("Old row", "ms", 1, 1, "peer", at_most=2)], RACE)
    report.publish("A new machine", [Row("New row", "ms", 3, 1, "peer", at_most=2)], RACE)
    text = page.read_text()
    assert "Old row" not in text and "An old machine" not in text and "A new machine" in text
    assert "missed" in next(line for line in text.splitlines() if "New row" in line)
    assert method and text.endswith(method)
    drawn = "".join(ElementTree.parse(page.with_suffix(".svg")).getroot().itertext())
    assert "Start <cold>" in drawn and "2,000 /s" in drawn and "Refuses" not in drawn
