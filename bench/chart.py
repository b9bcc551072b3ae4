"""The race as bar charts in one SVG. It has its own background, to suit light and dark pages."""

from html import escape

from bench.peers.contestants import NACRE, RIVALS
from bench.peers.race import Heat
from bench.rows import figure

COLUMNS, WIDTH, MARGIN = 2, 410, 20
LABEL, BAR, LINE = 112, 200, 19
STYLE = (
    "text{font:12px sans-serif;fill:#1f2328}.title{font-size:13px;font-weight:bold}"
    ".hint{fill:#59636e;font-size:12px;font-weight:normal}.name{text-anchor:end}"
    ".ours{fill:#0b6bcb}.rival{fill:#6e7781}.yardstick{fill:#c4cbd3}"
)


def chart(heats: list[Heat]) -> str:
    panels, top = [], MARGIN
    for first in range(0, len(heats), COLUMNS):
        abreast = heats[first : first + COLUMNS]
        for column, heat in enumerate(abreast):
            place = f"translate({MARGIN + column * WIDTH} {top})"
            panels.append(f'<g transform="{place}">\n{panel(heat)}\n</g>\n')
        top += (max(len(heat.results) for heat in abreast) + 1) * LINE + MARGIN
    size = f'width="{COLUMNS * WIDTH + MARGIN}" height="{top}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"'
        f' viewBox="0 0 {COLUMNS * WIDTH + MARGIN} {top}">\n'
        f"<title>Nacre and other sandboxes</title>\n<style>{STYLE}</style>\n"
        f'<rect {size} rx="8" fill="#fff"/>\n{"".join(panels)}</svg>\n'
    )


def panel(heat: Heat) -> str:
    hint = "longer is better" if heat.unit.endswith("/s") else "shorter is better"
    title = escape(heat.subject.replace("`", ""))
    parts = [f'<text class="title" y="10">{title} <tspan class="hint">({hint})</tspan></text>']
    for line, (name, value) in enumerate(heat.results.items(), 1):
        kind = "ours" if name == NACRE else "rival" if name in RIVALS else "yardstick"
        length, y = max(1, round(BAR * value / max(heat.results.values()))), line * LINE
        parts.append(
            f'<text class="name" x="{LABEL - 8}" y="{y + 11}">{name}</text>'
            f'<rect class="{kind}" x="{LABEL}" y="{y}" width="{length}" height="14"/>'
            f'<text x="{LABEL + length + 6}" y="{y + 11}">{figure(value, heat.unit)}</text>'
        )
    return "\n".join(parts)
