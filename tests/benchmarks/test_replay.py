import itertools
import random
from collections import defaultdict
from statistics import median

import pytest

from benchmarks import replay
from benchmarks.recorded_times import Row, fit, public_tables, read_sweep
from harness.speed.costs import Costs
from harness.tuning.ranking import weighted
from harness.tuning.shortlist import Built
from tests.paths import ROOT


def made_up_tables():
    """Two shapes whose time follows their instructions, with one clear best."""
    rows = []
    for tile, warps in itertools.product(range(1, 8), range(1, 5)):
        terms = weighted(Costs(0, 0, 0, 0, abs(tile - 6) + abs(warps - 3), 0))
        rows.append(Row({"tile": tile, "warps": warps}, 3 * terms.sum(), Built(terms)))
    return {"one": rows, "two": rows[::-1]}


def launch(author, instructions, time):
    """A row of the public table. All that is not named is 1."""
    row = {"authors": author, "instr_per_wave": str(instructions), "median_us": str(time)}
    return defaultdict(lambda: "1", row)


def test_a_true_ranking_needs_far_fewer_uploads_than_chance():
    def needed(strategy, seeds):
        return [replay.uploads_needed(made_up_tables(), strategy, 6, seed)[1] for seed in seeds]

    assert max(needed(replay.ranked, range(2))) <= 2
    assert median(needed(replay.at_random, range(20))) > 12


def test_the_gap_is_that_of_the_candidate_that_looks_fastest():
    shape = replay.Shape(made_up_tables()["one"], random.Random(0))
    shape.times |= {(6, 3): 14, (5, 3): 13}
    assert shape.gap == pytest.approx(shape.rows[5, 3].time / shape.rows[6, 3].time)


def test_no_launch_is_weighed_by_its_own_authors_times():
    theirs = [launch("a", 1000 * n, 4 + 2 * n) for n in (1, 2, 3)]
    mine = [launch("b", 1000 * n, 50 * n) for n in (4, 5)]
    assert fit(theirs)[1].kilo_instructions == pytest.approx(2)
    [rows] = public_tables(theirs + mine).values()
    assert [row.built.terms.sum() for row in rows if row.time > 99] == pytest.approx([12, 14])


def test_the_weights_order_most_of_our_own_sweep_rightly():
    tables = read_sweep(ROOT / "benchmarks" / "h100-sweep.jsonl")
    assert len(tables) == 6 and replay.rightly_ordered(tables) > 0.7
