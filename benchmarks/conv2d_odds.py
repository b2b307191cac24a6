"""`python -m benchmarks.conv2d_odds`: how often conv2d's `fft-redo` starter misses the tolerance.

The odds are too small to count, so they come from a model, whose commoner events a GPU can count.
An output's running sum is a random walk. Each addition leaves an error that is uniform within half
of the sum's last place. The walk is sampled at the ends of the groups, where the starter knows it.
Between them, the errors' generating function is worked out over all paths, which gives the tail.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import typer
from numpy.typing import NDArray

Array = NDArray[np.float64]

SHAPES = [
    (128, 8, 64, 4),
    (128, 16, 64, 4),
    (256, 16, 128, 2),
    (256, 16, 128, 2),
    (256, 32, 128, 1),
]
"""The board's benchmarks: size, filter width, channels and batch."""
CALLS = 2 * 101
"""Of each shape in one ranked upload, with its secret run."""
SHARES = (0.3, 0.4, 0.5, 1.0)
"""Of the tolerance."""
_HALVINGS = 5
_FFT_ERROR = 3e-7
"""Relative to the root mean square of what is transformed back."""


@dataclass(frozen=True)
class Odds:
    over_share: list[float]
    """For each of SHARES, the outputs of one call that are expected to use more than that."""
    redone: float
    """The work that is redone, in whole outputs."""


def odds_of(terms: int, outputs: int, groups: int, margin: float, samples: int = 8000) -> Odds:
    random, spread = np.random.default_rng(0), terms / groups
    # Only results near zero are at risk, and the nearest most of all.
    reach, root = 40 * terms / 2**17 + 1, random.random(samples)
    result = reach * root**2
    weights = 4 * root * reach * outputs / np.sqrt(2 * np.pi * terms) / samples
    parts = random.normal(scale=spread**0.5, size=(samples, groups))
    parts += ((result - parts.sum(1)) / groups)[:, None]
    after = parts.cumsum(1)
    before, tolerance = after - parts, 1e-3 * (1 + result[:, None])
    squares = (before**2 + before * after + after**2) / 3
    sampled_spread = spread * random.normal(1, (2 / (128 * groups)) ** 0.5, (samples, 1))
    left = _left_alone(squares, sampled_spread, spread + 512, tolerance / margin * 2**24)

    cell = 2.0 ** np.round(np.log2(terms**0.5 / 45))
    sums = cell * (np.arange(-175, 175) + 0.5)
    slopes = np.geomspace(100, 2e5, 70) * 2**17 / terms
    table = _cumulants(sums, slopes, spread)
    first, last = (np.searchsorted(sums[:-1] + cell / 2, x) for x in (before, after))
    other_variance = _FFT_ERROR**2 * spread * left.sum(1) + 2.0**-47 * squares.sum(1)
    cumulant = np.einsum("sgl,sg->sl", table[first, last], left)
    cumulant += slopes**2 / 2 * other_variance[:, None]

    def beyond(share: float) -> float:
        exponent = (cumulant - slopes * share * tolerance).min(1)
        chance = 2 * np.exp(exponent) / np.sqrt(-4 * np.pi * np.minimum(exponent, -1))
        return float(weights @ (chance * left.any(1)))

    return Odds([beyond(share) for share in SHARES], float(weights @ (~left).mean(1)))


def _left_alone(squares: Array, spread: Array, terms: float, limit: Array) -> NDArray[np.bool_]:
    """Return the groups that `output_kernel` in risk.cuh does not queue."""
    variances = (squares + 0.2 * spread) * terms
    reserve = 1.75 * spread * terms + 64 * squares.sum(1, keepdims=True)
    no_louder = (variances[:, None] * (variances[:, None] <= variances[..., None])).sum(2)
    return np.sqrt(no_louder + reserve) <= limit


def _cumulants(sums: Array, slopes: Array, terms: float) -> Array:
    """Return log E exp(slope × error) over one group, by its first sum, last sum and the slope."""
    in_step = terms / 2**_HALVINGS
    step = np.exp(-((sums[:, None] - sums) ** 2) / (2 * in_step))
    variance = 4 ** (np.floor(np.log2(abs(sums))) - 23) / 12 * in_step

    def over_all_paths(slope: float) -> Array:
        half = np.exp(np.minimum(slope**2 * variance / 4, 150))
        paths, scale = half[:, None] * step * half, 0.0
        for _ in range(_HALVINGS):
            scale, paths = 2 * (scale + np.log(paths.max())), paths / paths.max()
            paths = paths @ paths
        # Where the value is lost to underflow, that slope must not be chosen.
        return np.where(paths > 1e-280, np.log(paths + 1e-300) + scale, 1e4)

    plain = over_all_paths(0)
    return np.stack([over_all_paths(slope) - plain * (plain < 1e4) for slope in slopes], -1)


def command(
    groups: Annotated[int, typer.Option(min=2, max=32)] = 8,
    margin: Annotated[float, typer.Option(min=1)] = 3.3,
) -> None:
    """Print the odds for the starter with these two knobs."""
    failures = 0.0
    print(f"terms, outputs redone, and outputs a call that use over {SHARES} of the tolerance")
    for size, width, channels, batch in SHAPES:
        terms = channels * width**2
        odds = odds_of(terms, batch * channels * (size - width + 1) ** 2, groups, margin)
        failures += CALLS * odds.over_share[-1]
        print(terms, round(odds.redone), *(f"{count:.3g}" for count in odds.over_share))
    print(f"one ranked upload in {1 / failures:,.0f} fails")


if __name__ == "__main__":
    typer.run(command)
