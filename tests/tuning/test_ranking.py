import numpy as np
import pytest

from harness.tuning.ranking import Entry, Ranking


def entry(guess, search="a", **knobs):
    return Entry(search, knobs, np.array([4, guess - 4.0]))


START = entry(20, tile=16, layout="plain")


def test_with_no_results_the_code_decides():
    entries = [entry(guess, tile=32, layout="plain") for guess in (14, 8, 30)]
    assert Ranking({}).order(entries, START) == [entries[1], entries[0], entries[2]]


@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("timed_on", ["a", "another shape"])
def test_results_overrule_the_code(timed_on, unit):
    """By its code the plain layout is a little better, but it takes twice as long."""
    times = {
        entry(guess, timed_on, tile=tile, layout=layout): time * unit
        for tile in (16, 32, 128)
        for layout, guess, time in (("plain", 10, 20), ("shuffled", 11, 10))
    }
    plain, shuffled = entry(10, tile=64, layout="plain"), entry(11, tile=64, layout="shuffled")
    assert np.argmin(Ranking({}).scores([plain, shuffled])) == 0
    assert Ranking(times).order([plain, shuffled], START) == [shuffled, plain]


def test_a_batch_tries_another_idea_before_a_near_twin():
    best, twin = entry(10, tile=64, layout="plain"), entry(10.1, tile=65, layout="plain")
    other = entry(10.5, tile=8, layout=None)
    assert Ranking({}).order([best, twin, other], START)[-1] is twin
