"""Draws horizontal bars with their spread as SVG: a panel for each row of a table."""

from collections.abc import Sequence
from html import escape

from summary import Row, number

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = {"ringroad": "#0072b2", "baseline": "#56b4e9", "floor": "#999999", "kafka": "#e69f00"}
WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH = 760, 12, 84, 500
LINE, BAR, GAP = 17, 12, 9
LEGEND = "Bars are medians, and lines run from the lowest sample to the highest."


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + BAR - 2:.0f}"{attributes}>{escape(words)}</text>'


def _bar(row: Row, system: str, y: int, scale: float) -> list[str]:
    median, low, high = row.medians[system], min(row.samples[system]), max(row.samples[system])
    left, right = (BARS_LEFT + max(value, 0) * scale for value in (low, high))
    width = max(median * scale, 1)
    return [
        _text(BARS_LEFT - 6, y, system, ' text-anchor="end"'),
        f'<rect x="{BARS_LEFT}" y="{y}" width="{width:.1f}" height="{BAR}" '
        f'fill="{COLOURS[system]}"/>',
        f'<path d="M{left:.1f} {y + 3}v6m0 -3H{right:.1f}m0 -3v6" stroke="#222" fill="none"/>',
        _text(right + 8, y, number(median)),
    ]


def draw(title: str, panels: Sequence[tuple[str, Row]], *, one_scale: bool) -> str:
    """Each panel has a label. Without `one_scale`, each one's longest bar fills the width."""

    def highest(row: Row) -> float:
        return max(max(samples) for samples in row.samples.values())

    parts, y = [], MARGIN
    for label, row in panels:
        top = max(highest(it) for _, it in panels) if one_scale else highest(row)
        parts.append(_text(MARGIN, y, label, ' font-weight="bold"'))
        y += LINE
        for system in filter(row.samples.__contains__, COLOURS):
            parts += _bar(row, system, y, BARS_WIDTH / top if top > 0 else 0)
            y += LINE
        y += GAP
    scales = "" if one_scale else " Each panel has its own scale, from zero."
    parts.append(_text(MARGIN, y, LEGEND + scales, ' fill="#555"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 2 * MARGIN}" '
            'font-family="sans-serif" font-size="12" fill="#222" role="img">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
