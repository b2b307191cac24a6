"""Rank untimed Triton candidates by a weighted sum of the costs in their code.

The sum only orders candidates: never show it as a time.
"""

import numpy as np

from harness.speed.costs import Costs

Weights = tuple[float, Costs]
WEIGHTS: Weights = 4.44, Costs(3.28, 0.0749, 0.293, 0.444, 1.81, 98.2)
"""A constant, and a weight for each cost. `benchmarks.replay` fitted them to 122 launches that
dgavriloff, samuelzxu and THINNGO2511 timed on the MI355X of `amd-mxfp4-mm` and published."""


def weighted(costs: Costs, weights: Weights = WEIGHTS) -> np.ndarray:
    return np.array([weights[0], *np.multiply(costs, weights[1])])
