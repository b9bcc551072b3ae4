"""A diff as text, as Markdown and as JSON. Whatever a policy holds stays on its own line."""

from collections.abc import Iterator
from typing import Any

from nacre._audit.text import one_line
from nacre._authoring.diff import Diff
from nacre._policy.model import Origin

_HEADLINES = {
    "wider": "The new policy allows more",
    "undecided": "The new policy may allow more",
    "narrower": "The new policy allows nothing more",
    "same": "The two policies allow the same",
}


def _sections(diff: Diff) -> Iterator[tuple[str, list[str]]]:
    risks = [risk for risk in diff.risks if risk.category != "undecided"]
    sections = {
        "Grants": [f"+ {change.sentence} ({change.origin})" for change in diff.granted],
        "Takes away": [f"- {change.sentence} ({change.origin})" for change in diff.removed],
        "Risks": [f"! {risk}" for risk in risks],
        "Undecided, so these lists may be incomplete": [f"? {why}" for why in diff.undecided],
    }
    return ((title, list(map(one_line, lines))) for title, lines in sections.items() if lines)


def as_text(diff: Diff) -> str:
    parts = [f"{title}:\n  " + "\n  ".join(lines) for title, lines in _sections(diff)]
    return "\n\n".join([f"{_HEADLINES[diff.result]}.", *parts]) + "\n"


def as_markdown(diff: Diff) -> str:
    """In a code block nothing is a link or a mention. Each line has a mark, so none closes it."""
    parts = [
        f"**{title}**\n\n```diff\n" + "\n".join(lines) + "\n```" for title, lines in _sections(diff)
    ]
    return "\n\n".join([f"### {_HEADLINES[diff.result]}", *parts]) + "\n"


def as_json(diff: Diff) -> dict[str, Any]:
    def place(origin: Origin) -> dict[str, object]:
        return {"source": origin.source, "line": origin.line or None}

    return {
        "schema_version": 1,
        "result": diff.result,
        **{
            name: [
                {"sentence": c.sentence, "rule": c.rule or None, **place(c.origin)} for c in rows
            ]
            for name, rows in (("granted", diff.granted), ("removed", diff.removed))
        },
        "risks": [
            {"category": category, "subject": subject, "providers": providers, **place(origin)}
            for category, subject, origin, providers in diff.risks
        ],
        "undecided": diff.undecided,
    }
