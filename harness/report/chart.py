"""Score over time, as an SVG image."""

import io
import warnings
from base64 import b64encode
from datetime import UTC, datetime
from typing import Any

from matplotlib import dates, rc_context, ticker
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
_BLUE, _GREY, _RED = "#0b62c4", "#8b949e", "#c62828"
_MOST_VECTOR_POINTS = 2000


def score_chart(series: Series) -> str:
    """A `data:` address for an `img` element, inside which nothing can run or load."""
    # The browser draws the text, so a glyph that matplotlib's own font lacks does no harm.
    with rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        image = io.BytesIO()
        _draw(series).savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"


def _days(points: list[Point]) -> list[float]:
    """Matplotlib's number for each time. Its own conversion takes seconds for a large ledger."""
    epoch = dates.date2num(datetime.fromtimestamp(0, UTC))
    return [epoch + point.time.timestamp() / dates.SEC_PER_DAY for point in points]


def _draw(series: Series) -> Figure:
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    axes = figure.subplots()
    for counts, marker, colour, label in (
        (True, "o", _GREY, "a run"),
        (False, "x", _RED, "its source also failed"),
    ):
        if points := [point for point in series.points if point.counts == counts]:
            axes.plot(
                _days(points),
                [point.score_ns / 1000 for point in points],
                marker,
                color=colour,
                markersize=4,
                label=label,
                rasterized=len(points) > _MOST_VECTOR_POINTS,
            )
    if counted := [point for point in series.points if point.counts]:
        records = counted[:1]
        for point in counted:
            if point.score_ns < records[-1].score_ns:
                records.append(point)
        times = _days([*records, counted[-1]])
        lowest = [point.score_ns / 1000 for point in (*records, records[-1])]
        axes.step(times, lowest, where="post", color=_BLUE, label="lowest so far")
        axes.annotate(
            "".join(filter(str.isprintable, records[-1].name))[:30],
            (times[-2], lowest[-1]),
            xytext=(0, -13),
            textcoords="offset points",
            ha="center",
            color=_BLUE,
        )
    if series.floor and series.floor_score_ns:
        label = f"floor ({series.floor.kind})"
        axes.axhline(series.floor_score_ns / 1000, color=_GREY, linestyle="--", label=label)

    first, last = _days([series.points[0], series.points[-1]])
    margin = max((last - first) * 0.05, 5 / dates.MINUTES_PER_DAY)
    axes.set_xlim(first - margin, last + margin)
    axes.xaxis_date()
    axes.set_ylim(0, 1.15 * axes.dataLim.ymax)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5))
    axes.set(xlabel="time (UTC)", ylabel="score (µs)")
    axes.grid(axis="y", color="#e6e9ed")
    figure.legend(loc="outside right upper", frameon=False)
    return figure
