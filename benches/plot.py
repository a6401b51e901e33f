"""An SVG with a bar for each figure: how far it is from its target."""

import math
from html import escape

from benches.figures import Report

WIDTH, ROW, TOP = 840, 18, 48
LABELS_END, TARGET = 440, 640
DOUBLING, MAX_DOUBLINGS = 36, 4
COLOURS = {"met": "#2a78b5", "missed": "#d9661f"}


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def plot(report: Report) -> str:
    bars = [(figure, share) for figure in report.all() if (share := figure.share_of_allowance) is not None]
    bottom = TOP + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"'
        ' font-family="sans-serif" font-size="11">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(TARGET, 16, "Cost as a multiple of what the target allows; left is better", "middle"),
    ]
    for doublings in range(-MAX_DOUBLINGS, MAX_DOUBLINGS + 1, 2):
        x = TARGET + doublings * DOUBLING
        label = "target" if doublings == 0 else f"{2**doublings}" if doublings > 0 else f"1/{2**-doublings}"
        parts.append(f'<path d="M{x} {TOP - 6}V{bottom}" stroke="{"#ddd" if doublings else "#333"}"/>')
        parts.append(_text(x, TOP - 12, label, "middle"))
    for row, (figure, share) in enumerate(bars):
        y = TOP + row * ROW
        length = DOUBLING * min(math.log2(max(share, 2**-MAX_DOUBLINGS)), MAX_DOUBLINGS)
        parts.append(_text(LABELS_END, y + 10, figure.work, "end"))
        parts.append(f'<path d="M{TARGET} {y + 6}h{length:.0f}" stroke="{COLOURS[figure.verdict]}" stroke-width="12"/>')
        side, anchor = (4, "start") if length > 0 else (-4, "end")
        parts.append(_text(TARGET + length + side, y + 10, f"{share:.2f}", anchor))
    return "\n".join([*parts, "</svg>\n"])
