"""Score over time, as an SVG image."""

import io
import math
import warnings
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from matplotlib import dates, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.report.series import Point, Series

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kettle",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8b949e",
    "date.converter": "concise",
}
_BLUE, _GREY, _RED, _GOLD = "#0b62c4", "#8b949e", "#c62828", "#9a6700"
_MOST_VECTOR_POINTS = 2000
_LINEAR_WITHIN = 0.02
"""The score axis is about linear this close to the lowest score, and logarithmic beyond."""
_TICKS = [step * 10.0**power for power in range(-2, 5) for step in (1, 2, 5)]
"""As shares of the lowest score, above it."""
_MOST_TICKS = 9


def score_chart(series: Series) -> str:
    """A `data:` address for an `img` element, inside which nothing can run or load."""
    # The browser draws the text, so a glyph that matplotlib's own font lacks does no harm.
    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        image = io.BytesIO()
        draw(series).savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"


def draw(series: Series) -> Figure:
    figure = Figure(figsize=(11, 3), layout="constrained")
    axes, points = figure.subplots(), series.points
    rivals = [one for one in series.rivals.scores if one.score_ns > 0] if series.rivals else []
    across = _place_in_time(axes, points)
    lowest = min(points, key=lambda point: (not point.counts, point.score_ns)).score_ns
    scores = [point.score_ns for point in points] + [rival.score_ns for rival in rivals]
    heights = _place_by_score(axes, scores, lowest)
    counted = [index for index, point in enumerate(points) if point.counts]
    failed = [index for index, point in enumerate(points) if not point.counts]
    for shown, marker, colour, label in (
        (counted, "o", _GREY, "a run"),
        (failed, "x", _RED, "its source also failed"),
    ):
        if shown:
            axes.plot(
                [across[index] for index in shown],
                [heights[index] for index in shown],
                marker,
                color=colour,
                markersize=4,
                label=label,
                rasterized=len(shown) > _MOST_VECTOR_POINTS,
            )
    if records := counted[:1]:
        for index in counted:
            if heights[index] < heights[records[-1]]:
                records.append(index)
        # In the legend, the name can cover no point and no other label.
        name = "".join(filter(str.isprintable, points[records[-1]].name))[:30]
        axes.step(
            [across[index] for index in (*records, counted[-1])],
            [heights[index] for index in (*records, records[-1])],
            where="post",
            color=_BLUE,
            label=f"lowest so far:\n{name}",
        )
    for rival, height, style in zip(rivals, heights[len(points) :], ("--", ":"), strict=False):
        label = f"place {rival.place}: {rival.score_ns / 1000:,.2f} µs"
        axes.axhline(height, color=_GOLD, linestyle=style, label=label)
    axes.grid(axis="y", color="#e6e9ed")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _place_in_time(axes: Axes, points: list[Point]) -> list[float]:
    """Set up the horizontal axis, and return each point's place on it."""
    # Matplotlib's own conversion takes seconds for a large ledger.
    epoch = dates.date2num(datetime.fromtimestamp(0, UTC))
    days = [epoch + point.time.timestamp() / dates.SEC_PER_DAY for point in points]
    margin = max((days[-1] - days[0]) * 0.05, 5 / dates.MINUTES_PER_DAY)
    columns = {round((day - days[0]) / margin * 10) for day in days}
    if len(columns) > min(len(days) / 2, 20):
        axes.set(xlim=(days[0] - margin, days[-1] + margin), xlabel="time (UTC)")
        axes.xaxis_date()
        return days
    # Most would hide behind each other, as the reports in a fresh clone do, which share one date.
    span = " to ".join(dict.fromkeys(f"{points[end].time:%Y-%m-%d}" for end in (0, -1)))
    axes.set_xlabel(f"runs in order, {span}")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return list(range(1, len(points) + 1))


def _place_by_score(axes: Axes, scores: list[float], lowest: float) -> list[float]:
    """Set up the vertical axis, on which a gain of 1% shows beside a run ten times as slow.

    `lowest` is the user's best. Rivals and failed runs may lie below it.
    """

    def height(share: float) -> float:
        return math.log1p(share / _LINEAR_WITHIN) if share >= 0 else -height(1 / (1 + share) - 1)

    heights = [height(score / lowest - 1) for score in scores]
    bottom, top = min(heights), max(*heights, height(_LINEAR_WITHIN))
    ticks = [0.0]
    for share in _TICKS:
        if height(ticks[-1]) + (top - bottom) / _MOST_TICKS <= height(share) <= top:
            ticks.append(share)
    if -bottom > (top - bottom) / _MOST_TICKS:
        ticks.insert(0, min(scores) / lowest - 1)
    labels = [
        f"{lowest * (1 + share) / 1000:,.2f}" + (f" ({share:+,.0%})" if share else "")
        for share in ticks
    ]
    axes.set_yticks(list(map(height, ticks)), labels)
    margin = 0.06 * (top - bottom)
    axes.set(ylim=(bottom - margin, top + margin), ylabel="score (µs)")
    return heights
