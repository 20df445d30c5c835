"""Results as an SVG bar chart: a panel for each workload that compares isoport with something else."""

from html import escape

from report import figure, machine
from table import Result

MARGIN, ROW, PANEL, LABEL, BAR = 16, 20, 480, 150, 240
COLUMNS = 2
NAMES = {"nats": "NATS", "redis": "Redis", "dbus": "D-Bus", "zeromq": "ZeroMQ", "dart": "Dart",
         "erlang": "Erlang", "mosquitto": "Mosquitto", "isoport lua": "isoport Lua"}


def is_ours(contender: str) -> bool:
    return contender.startswith("isoport")


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 14:.0f}" {attributes}>{escape(words)}</text>'


def panel(result: Result, left: int, top: int) -> list[str]:
    direction = "more" if result.unit.more_is_better else "less"
    shapes = [text(left, top, result.title, 'font-weight="bold"'),
              text(left, top + ROW, f"{result.unit.name}, {direction} is better", 'fill="#666"')]
    longest = max(summary.median for summary in result.summaries.values())
    for row, (name, summary) in enumerate(result.summaries.items(), start=2):
        y = top + row * ROW
        length = max(1, BAR * summary.median / longest) if longest > 0 else 1
        colour = "#0b6bcb" if is_ours(name) else "#aab2bb"
        shapes += [text(left + LABEL - 8, y, NAMES.get(name, name), 'text-anchor="end"'),
                   f'<rect x="{left + LABEL}" y="{y + 2}" width="{length:.1f}" height="15" fill="{colour}"/>',
                   text(left + LABEL + length + 6, y, figure(summary.median))]
    return shapes


def as_svg(results: list[Result]) -> str:
    compared = [result for result in results if set(map(is_ours, result.summaries)) == {True, False}]
    shapes: list[str] = []
    top = MARGIN
    for first in range(0, len(compared), COLUMNS):
        side_by_side = compared[first:first + COLUMNS]
        for column, result in enumerate(side_by_side):
            shapes += panel(result, MARGIN + column * PANEL, top)
        top += (3 + max(len(result.summaries) for result in side_by_side)) * ROW
    shapes.append(text(MARGIN, top, f"Medians, on {machine()}", 'fill="#666"'))
    width, height = COLUMNS * PANEL, top + ROW + MARGIN
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>", ""])
