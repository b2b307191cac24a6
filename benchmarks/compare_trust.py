"""How far `kettle compare` can be trusted on this GPU: `python -m benchmarks.compare_trust`.

It must find a planted 3% slowdown, and call a file faster or slower than itself at most once in
20 comparisons. To save their start, those 20 draw their processes from one larger set.
"""

import argparse
import random
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from harness.api.comparing import compare
from harness.evaluate import live
from harness.evaluate.records import CaseResult
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.results.comparison import Comparison, compare_sides, live_side
from harness.results.statistics import SpeedVerdict
from harness.targets import Target, resolve_target
from harness.workspace import Workspace

PROCESSES = 14
SLOWDOWN = 0.03
LEAST_SPIN = 1000
PROBE_SPIN = 40_000
# A second launch alone costs more than 3% of a small shape, so both sides get one.
SPIN = """

unhindered = custom_kernel


def custom_kernel(data):
    result = unhindered(data)
    torch.cuda._sleep({cycles}[len(data[0]), len(data[1])])
    return result
"""


def spinning(target: Target, extra_cycles: list[float]) -> bytes:
    cases = zip(target.problem.benchmarks, extra_cycles, strict=True)
    cycles = {(case["m"], case["n"]): LEAST_SPIN + round(extra) for case, extra in cases}
    return target.source + SPIN.format(cycles=cycles).encode()


def planted_pair(session: Session, target: Target) -> list[bytes]:
    """The file with a short spin after each call, and with one that makes the call 3% longer."""
    cases = target.problem.benchmarks
    base, probe = (spinning(target, [extra] * len(cases)) for extra in (0, PROBE_SPIN))
    paths = [session.snapshot(base), session.snapshot(probe)]
    extra_cycles = []
    for case in cases:
        short, long = (median(timing.samples_ns) for timing in session.race(paths, case, 20))
        extra_cycles.append(SLOWDOWN * short * PROBE_SPIN / (long - short))
    return [base, spinning(target, extra_cycles)]


def checked(session: Session, target: Target) -> Path:
    path = session.snapshot(target.source)
    for case in target.problem.benchmarks:
        result = session.verify(path, case, calls=1)
        if result.verdict != Verdict.PASS:
            raise RuntimeError(f"{result.spec}: {result.findings}")
    return path


def compare_planted(sources: list[bytes]) -> Comparison:
    """Compare two sources as a user would, in a workspace that is thrown away."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("short.py", "long.py")]
        for path, source in zip(paths, sources, strict=True):
            path.write_bytes(source)
        result = compare(*paths, workspace=folder)
    if result.findings:
        raise RuntimeError(result.findings)
    return result.comparisons[0]


def compare_drawn(target: Target, a: list[live.LiveRun], b: list[live.LiveRun]) -> Comparison:
    wave = [run for pair in zip(a, b, strict=True) for run in pair]
    for case in target.problem.benchmarks:
        for run in wave:
            run.results.append(CaseResult(case))
        live.time_in_turns(wave, case)
    return compare_sides(*(live_side("", [run.results for run in side]) for side in (a, b)))


def report(label: str, comparison: Comparison) -> SpeedVerdict:
    ratio = comparison.geomean.ratio
    assert ratio
    shapes = ", ".join(row.outcome for row in comparison.shapes)
    interval = f"{ratio.value:.4f} ({ratio.low:.4f} to {ratio.high:.4f})"
    print(f"{label:<10} {interval} {ratio.outcome:<11}  shapes: {shapes}", flush=True)
    return ratio.outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="v68", help="one for amd-mxfp4-mm")
    parser.add_argument("--comparisons", type=int, default=20)
    options = parser.parse_args()
    target = resolve_target(options.target, Workspace())
    chance = random.Random(0)
    with ExitStack() as stack:
        pools = [live.start_run(stack, target, None).pool for _ in range(PROCESSES)]
        jobs = [pool.submit(partial(checked, target=target)) for pool in pools]
        plain = [live.LiveRun(pool, job.result()) for pool, job in zip(pools, jobs, strict=True)]
        pair = pools[0].submit(partial(planted_pair, target=target)).result()
        outcomes = []
        for number in range(1, options.comparisons + 1):
            drawn = [
                live.LiveRun(run.pool, run.path) for run in chance.sample(plain, 2 * live.RUNS)
            ]
            outcomes.append(
                report(f"itself {number}", compare_drawn(target, drawn[::2], drawn[1::2]))
            )
    found = report("planted 3%", compare_planted(pair))
    false = sum(outcome in (SpeedVerdict.FASTER, SpeedVerdict.SLOWER) for outcome in outcomes)
    print(f"planted: {found}; itself: {false} of {len(outcomes)} faster or slower")
    sys.exit(found != SpeedVerdict.SLOWER or false > 1)


if __name__ == "__main__":
    main()
