"""Compare two files by the ledger, which knows their board's noise and their code's other runs."""

import math
from dataclasses import dataclass, replace
from itertools import chain

from harness.results.comparison import GEOMEAN, Comparison, Row, Side
from harness.results.noise import MOST_FURTHER_RUNS, Gap, Noise, Pair
from harness.results.pools import SCORE, Pools
from harness.results.runs import Run
from harness.results.statistics import Estimate, SpeedVerdict, typical_ns


@dataclass(frozen=True)
class RecordedSide:
    side: Side
    runs: list[Run]


def compare_recorded(baseline: RecordedSide, other: RecordedSide, pools: Pools) -> Comparison:
    sides, runs = (baseline.side, other.side), (baseline.runs, other.runs)
    rows, pairs = [], []
    for spec in dict.fromkeys(spec for side in sides for spec in chain(*side.runs)):
        times = [side.times(spec) for side in sides]
        if not all(times):
            absent = sides[bool(times[0])].name
            means = [typical_ns(one) if one else None for one in times]
            rows.append(Row(spec, means[0], means[1], None, f"{absent}: no time for this shape"))
            continue
        pairs.append(pair := pools.pair(spec, *runs))
        is_odd = not pair.is_one_pool and pools.are_alike(spec, *runs)
        remark = "no difference in code is known, so look at the host's work" if is_odd else ""
        rows.append(_row(spec, [pair], pools.noise, baseline, other, remark))
    remark = f"over {len(pairs)} of {len(rows)} shapes" if len(pairs) < len(rows) else ""
    if not pairs and all(side.scores for side in sides):
        pairs, remark = [pools.pair(SCORE, *runs)], "by the board's score"
    if not pairs:
        return Comparison(*sides, rows, Row(GEOMEAN, None, None, None, remark or "no times"))
    geomean = _row(GEOMEAN, pairs, pools.noise, baseline, other, remark)
    noise = {
        pair.spec: (math.sqrt(pools.noise.variance(pair.spec)), pools.noise.repeats[pair.spec])
        for pair in pairs
    }
    return Comparison(*sides, rows, geomean, noise)


def _row(
    spec: str, pairs: list[Pair], noise: Noise, a: RecordedSide, b: RecordedSide, remark: str
) -> Row:
    gap = Gap(pairs, noise)
    pools = [pair.baseline for pair in pairs], [pair.other for pair in pairs]
    means = [
        typical_ns([Estimate(typical_ns(list(pool.values()))) for pool in side]) for side in pools
    ]
    row = Row(
        spec,
        means[0],
        means[1],
        gap.ratio(),
        runs=(min(map(len, pools[0])), min(map(len, pools[1]))),
        same_code=all(pair.is_one_pool for pair in pairs),
    )
    advice = "identical code, so its runs are pooled" if row.same_code else ""
    if row.outcome == SpeedVerdict.CANNOT_TELL:
        more = gap.runs_to_decide()
        if more and pairs[0].spec == SCORE and a.runs[0].mode == "leaderboard":
            # One upload gets a public and a secret score.
            more = math.ceil(more[0] / 2), math.ceil(more[1] / 2)
        row, advice = replace(row, to_decide=more), _advice(more, a, b)
    return replace(row, reason="; ".join(filter(None, [remark, advice])))


def _advice(more: tuple[int, int] | None, a: RecordedSide, b: RecordedSide) -> str:
    unit = "run" if a.runs[0].mode == "local" else "upload"
    if not more:
        return f"even {MOST_FURTHER_RUNS} more {unit}s would not decide"
    counts = [f"{n} of {one.side.name}" for n, one in zip(more, (a, b), strict=True) if n]
    plural = "s" if sum(more) > 1 else ""
    return f"about {sum(more)} more {unit}{plural} would decide: {' and '.join(counts)}"
