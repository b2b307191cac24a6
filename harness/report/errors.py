"""A picture of where a wrong output differs from the reference."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness.problems.judgement import ErrorMap

_WITHIN, _NOT_FINITE = "#e6e9ed", "#1f4fd8"


def picture_of(errors: ErrorMap, title: str) -> bytes:
    """Return a PNG. Each cell shows the worst of the outputs that it stands for."""
    cells = np.array(errors.cells)
    worst = max(10, cells[np.isfinite(cells)].max(initial=0))
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    axes = figure.subplots()
    height, width = np.multiply(cells.shape, errors.cell_shape)
    image = axes.imshow(
        np.where(cells > 1, cells, 0.5),
        cmap=colormaps["autumn_r"].with_extremes(under=_WITHIN, bad=_NOT_FINITE),
        norm=LogNorm(1, worst),
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
    )
    axes.set(xlim=(-0.5, errors.shape[1] - 0.5), ylim=(errors.shape[0] - 0.5, -0.5))
    axes.set(xlabel=errors.columns, ylabel=errors.rows)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 4, 8]))
    key = f"grey: within {errors.limit}; blue: NaN or infinite"
    axes.set_title(f"{title}\n{key}", fontsize=10, parse_math=False)
    figure.colorbar(image, label=f"error, as a multiple of {errors.limit}")
    figure.savefig(png := io.BytesIO(), format="png", dpi=110)
    return png.getvalue()
