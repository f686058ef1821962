"""Results as an SVG chart: a group of bars for each row, scaled to its slowest command."""

from html import escape

from inputs import INPUTS
from results import Result
from tables import time_text

WIDTH, COLUMN, LABELS, LONGEST, LINE = 880, 430, 105, 245, 17
CHARTED = {"strip", "in-place", "diff", "merge-zero", "average", "list-many"}
OURS, PEER, IMPORTS = "#0969da", "#6e7781", "#d0d7de"


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y - 10}" width="{max(length, 1):.1f}" height="12" fill="{colour}"/>'


def group(result: Result, x: int, y: int) -> list[str]:
    title = f"{result.row.title} ({INPUTS[result.input].title})"
    parts = [text(x, y, title, 'font-weight="bold"')]
    scale = LONGEST / max(figures.seconds for figures in result.figures.values())
    for label, figures in result.figures.items():
        y += LINE
        whole = figures.seconds * scale
        parts.append(text(x, y, label))
        if figures.without_import is None:
            parts.append(bar(x + LABELS, y, whole, OURS if figures is result.ours else PEER))
        else:
            parts.append(bar(x + LABELS, y, whole, IMPORTS))
            parts.append(bar(x + LABELS, y, figures.without_import * scale, PEER))
        parts.append(text(x + LABELS + whole + 6, y, time_text(figures.seconds)))
    return parts


def svg(results: list[Result]) -> str:
    warm = [result for result in results if result.cache == "warm" and not result.skipped]
    chosen = [result for result in warm if result.row_name in CHARTED]
    caption = "Seconds with a warm cache; shorter is better. Each group has its own scale."
    parts = [text(14, 24, f"{caption} The pale part of a bar is Python's start and imports.")]
    y = 54
    for start in range(0, len(chosen), 2):
        pair = chosen[start : start + 2]
        for column, result in enumerate(pair):
            parts += group(result, 14 + column * COLUMN, y)
        y += LINE * (2 + max(len(result.figures) for result in pair))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y - LINE}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
