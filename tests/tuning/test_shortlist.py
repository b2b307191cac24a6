import math

import numpy as np
import pytest

from harness.tuning.shortlist import Built, Pool

START = (16, "plain")
SCORES = {(32, "plain"): 1, (64, "plain"): 2, (128, "plain"): 3, (64, "shuffled"): 4}


@pytest.mark.parametrize(
    ("result", "order"),
    [(5, [4, 1, 2, 3]), (20, [1, 2, 3, 4]), (math.inf, [1, 2, 3, 4])],
    ids=["faster", "slower", "failed"],
)
def test_the_code_orders_candidates_until_an_upload_beats_the_start(result, order):
    times = {START: 10, (16, "shuffled"): result}
    pool = Pool(START, times, None, None, lambda code: False, None)
    for point, score in reversed(SCORES.items()):
        pool.add(point, Built(np.array([score])))
    assert [SCORES[point] for point in pool.ordered()] == order
