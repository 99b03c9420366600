"""Draws the ratios of the rates to those of NATS and Redis, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from model import SUBGATE
from report import COLUMNS, MetricResult

WIDTH = 900
LABEL_WIDTH = 440
ROW_HEIGHT = 22
TOP_MARGIN = 52
# The axis is logarithmic, so that the ratios 0.5 and 2 have bars of equal length.
TICKS = [0.5, 1, 2, 4, 8, 16]


def compute_x(ratio: float) -> float:
    min_ratio, max_ratio = TICKS[0] / 1.5, TICKS[-1]
    fraction = math.log(min(max(ratio, min_ratio), max_ratio) / min_ratio) / math.log(
        max_ratio / min_ratio
    )
    return round(LABEL_WIDTH + fraction * (WIDTH - LABEL_WIDTH - 50), 1)


def format_text_element(x: float, y: float, anchor: str, content: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(content)}</text>'


def render_svg(results: Sequence[MetricResult]) -> str:
    peers = COLUMNS.keys() - {SUBGATE}
    bars = [
        (result.ratio, result.spec.title)
        for result in results
        if result.ratio and result.spec.metric == "rate" and peers & result.medians.keys()
    ]
    height = TOP_MARGIN + ROW_HEIGHT * len(bars) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        format_text_element(
            WIDTH / 2, 20, "middle", "subgate's rate, divided by the better of NATS's and Redis's"
        ),
    ]
    for tick in TICKS:
        color = "#444" if tick == 1 else "#ddd"
        parts.append(
            f'<path d="M{compute_x(tick)} {TOP_MARGIN - 4}V{height - 6}" stroke="{color}"/>'
        )
        parts.append(format_text_element(compute_x(tick), TOP_MARGIN - 10, "middle", f"{tick:g}x"))
    for index, (ratio, title) in enumerate(sorted(bars, reverse=True)):
        y = TOP_MARGIN + ROW_HEIGHT * index
        left, right = sorted((compute_x(1), compute_x(ratio)))
        color = "#2a6fb0" if ratio >= 1 else "#c8552d"
        parts.append(f'<path d="M{left} {y}H{right}v15H{left}z" fill="{color}"/>')
        parts.append(format_text_element(LABEL_WIDTH - 8, y + 12, "end", title))
        parts.append(format_text_element(right + 6, y + 12, "start", f"{ratio:.1f}x"))
    return "\n".join([*parts, "</svg>\n"])
