"""How often `compare` and `best` are wrong on simulated ledgers with the leaderboard's noise.

python -m benchmarks.ledger_trust [LEDGERS]
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from harness.findings import Verdict
from harness.results.comparison import Comparison
from harness.results.pools import Pools
from harness.results.recorded import side_of
from harness.results.recorded_comparison import compare_recorded
from harness.results.runs import CaseRecord, Run, StoredPolicy
from harness.results.statistics import Contest, SpeedVerdict, Tally

DIFFERENT = (SpeedVerdict.FASTER, SpeedVerdict.SLOWER)
_TAIL_FREEDOM = 4
_numbers = count()


@dataclass(frozen=True)
class Board:
    """Standard deviations: each shape's own, and that of a part which moves a whole upload."""

    own: Sequence[float] = (0.003, 0.005, 0.007, 0.009, 0.012, 0.014)
    shared: float = 0.005

    def noise(self, chance: np.random.Generator, uploads: int) -> np.ndarray:
        """The logarithms of what each upload's times are off by. Both parts are Student's t."""
        draws = chance.standard_t(_TAIL_FREEDOM, (uploads, 1 + len(self.own)))
        draws /= math.sqrt(_TAIL_FREEDOM / (_TAIL_FREEDOM - 2))
        return draws[:, :1] * self.shared + draws[:, 1:] * self.own

    def upload(self, chance: np.random.Generator, knobs: Sequence[int], ratio: float = 1) -> Run:
        """The run of a variant with this knob on each shape, rounded as in a text report."""
        times = 9000 * ratio * np.exp(self.noise(chance, 1)[0])
        cases = [
            CaseRecord(
                case={"n": shape},
                verdict=Verdict.PASS,
                policy=StoredPolicy(backend="any", knobs={"knob": knob}),
                mean_ns=float(f"{time:.3g}"),
            )
            for shape, (knob, time) in enumerate(zip(knobs, times, strict=True))
        ]
        return Run(
            id=str(next(_numbers)), command="submit", target="any", sha256=str(knobs),
            problem="any", device="any", mode="benchmark", verdict=Verdict.PASS, cases=cases,
        )  # fmt: skip


def comparison(board: Board, chance: np.random.Generator, earlier: int, ratio: float) -> Comparison:
    """Compare two new files, uploaded once each, after uploads that each changed one shape."""
    shapes = range(len(board.own))
    history = [
        board.upload(chance, [number + 3 if shape == number % 6 else 0 for shape in shapes])
        for number in range(earlier)
    ]
    a = board.upload(chance, [1 for _ in shapes])
    b = board.upload(chance, [2 for _ in shapes], ratio)
    pools = Pools([*history, a, b], lambda source: {})
    return compare_recorded(side_of("a", [a]), side_of("b", [b]), pools)


def compare_rates(board: Board, earlier: int, ledgers: int) -> tuple[float, float, float]:
    """The shares of equal geomeans and equal shapes called different, and of 5% gains found."""
    chance = np.random.default_rng(earlier)
    equal = [comparison(board, chance, earlier, 1) for _ in range(ledgers)]
    gains = [comparison(board, chance, earlier, 0.95) for _ in range(ledgers)]
    return (
        float(np.mean([one.geomean.outcome in DIFFERENT for one in equal])),
        float(np.mean([row.outcome in DIFFERENT for one in equal for row in one.shapes])),
        float(np.mean([one.geomean.outcome == SpeedVerdict.FASTER for one in gains])),
    )


def false_gains(board: Board, parent_runs: int, rivals: int, ledgers: int) -> float:
    """The share of shapes on which `best` would leave the parent for an equal that ran once."""
    chance, taken = np.random.default_rng(rivals), []
    for _ in range(ledgers):
        for times in np.exp(board.noise(chance, parent_runs + rivals)).T:
            parent, *others = tallies = [Tally() for _ in range(1 + rivals)]
            for tally, time in zip([parent] * parent_runs + others, times, strict=True):
                tally.add(time)
            luckiest = min(others, key=lambda tally: tally.mean_log)
            taken.append(Contest(tallies).ratio(parent, luckiest).outcome == SpeedVerdict.FASTER)
    return float(np.mean(taken))


def main(ledgers: int) -> None:
    measured = Board()
    boards = {
        "measured": measured,
        "1.5 times that": Board([1.5 * one for one in measured.own], 1.5 * measured.shared),
        "3 times that": Board([3 * one for one in measured.own], 3 * measured.shared),
        "one shape": Board([0.009]),
    }
    for name, board in boards.items():
        chance = np.random.default_rng(0)
        gaps = abs(board.noise(chance, 10_000) - board.noise(chance, 10_000))
        median, high = np.quantile(gaps, [0.5, 0.9])
        print(f"{name}: two runs differ by {median:.1%} (median), {high:.1%} (90th percentile)")
        for earlier in (0, 3, 20) if len(board.own) > 1 else (0,):
            rates = compare_rates(board, earlier, ledgers)
            print(
                "  {} earlier: false {:.2%}, by shape {:.2%}; found {:.1%}".format(earlier, *rates)
            )
    for parent_runs, rivals in [(1, 1), (1, 6), (1, 36), (10, 1), (10, 6), (30, 6), (30, 36)]:
        rate = false_gains(measured, parent_runs, rivals, ledgers)
        print(f"best, {parent_runs} runs of the parent, {rivals} rivals: false {rate:.2%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
