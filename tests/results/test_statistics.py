import random
from collections import Counter

import pytest

from harness.results.comparison import Side, compare_sides
from harness.results.statistics import Contest, Estimate, Ratio, SpeedVerdict, Tally, ratio_of


def outcomes(slowdown, noise, runs):
    draw = random.Random(0).lognormvariate

    def side(mean):
        return [Estimate(mean * draw(0, noise), mean * 1e-4) for _ in range(runs)]

    return Counter(ratio_of(side(1e4), side(1e4 * slowdown)).outcome for _ in range(1000))


@pytest.mark.parametrize(
    ("noise", "runs"), [(0.012, 1), (0.012, 2), (0.01, 3), (0.01, 5), (0.034, 3), (0.034, 5)]
)
def test_equal_files_are_rarely_told_apart_however_tight_each_run_is(noise, runs):
    counts = outcomes(1, noise, runs)
    assert counts[SpeedVerdict.FASTER] + counts[SpeedVerdict.SLOWER] <= 20


def test_three_per_cent_is_found_through_half_a_per_cent_of_noise():
    assert outcomes(1.03, 0.005, 5)[SpeedVerdict.SLOWER] >= 990


@pytest.mark.parametrize(
    ("low", "high", "outcome"),
    [
        (0.9, 0.999, "faster"),
        (1.001, 1.1, "slower"),
        (1.002, 1.008, "same"),
        (0.995, 1.02, "cannot tell"),
    ],
)
def test_the_outcome_follows_from_the_interval(low, high, outcome):
    assert Ratio((low + high) / 2, low, high).outcome == outcome


def test_the_interval_is_welchs():
    from numpy import exp, log
    from scipy.stats import ttest_ind

    a, b = [100, 103, 98, 101], [110, 104, 115]
    expected = exp(ttest_ind(log(b), log(a), equal_var=False).confidence_interval(0.99))
    ratio = ratio_of([*map(Estimate, a)], [*map(Estimate, b)])
    assert [ratio.low, ratio.high] == pytest.approx(expected)


def test_one_run_each_shows_only_a_large_gap_and_says_what_it_assumed():
    a = Side("a", [{"m: 1": Estimate(100), "m: 2": Estimate(100), "m: 3": Estimate(1)}])
    b = Side("b", [{"m: 1": Estimate(97), "m: 2": Estimate(50)}])
    comparison = compare_sides(a, b)
    assert [row.outcome for row in comparison.shapes] == ["cannot tell", "faster", "cannot tell"]
    assert "1.2% noise assumed" in comparison.shapes[0].reason
    assert comparison.shapes[2].reason == "b: no time for this shape"
    assert comparison.geomean.ratio.value == pytest.approx((0.97 * 0.5) ** 0.5)
    assert "over 2 of 3 shapes" in comparison.geomean.reason


def tally_of(chance, true_ns, runs, noise):
    tally = Tally()
    for _ in range(runs):
        tally.add(true_ns * chance.lognormvariate(0, noise))
    return tally


@pytest.mark.parametrize("rivals", [1, 6, 36])
@pytest.mark.parametrize(("runs", "noise"), [(1, 0.014), (3, 0.014), (10, 0.004), (5, 0.05)])
def test_the_luckiest_of_many_equals_is_seldom_called_faster(rivals, runs, noise):
    chance, false = random.Random(0), 0
    for _ in range(300):
        parent, *others = (tally_of(chance, 100, runs, noise) for _ in range(rivals + 1))
        contest = Contest([parent, *others])
        false += any(contest.ratio(parent, one).outcome == "faster" for one in others)
    assert false <= 3
