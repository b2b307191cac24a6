"""Time a seeded random sample of a variant's space on this GPU, for `benchmarks.replay`.

    python -m benchmarks.sweep OUT.jsonl [--variant v68] [--seconds 60] [--jobs 12] [--seed 0]

Each line is one candidate on one shape, the variant's own first. A line is written as soon as it
is known, and the program stops by itself.
"""

import argparse
import itertools
import json
import random
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from pathlib import Path
from typing import Any

from harness.evaluate.hosts.local import HERE
from harness.evaluate.pool import SessionPool
from harness.evaluate.session import Session
from harness.gpus import GPUS
from harness.speed.costs import costs_of
from harness.tuning.space import Point, Space, for_card, spaces_of
from harness.tuning.stations import Site, survey
from harness.tuning.trials import Trial, TrialReport, compile_source, time_source
from harness.tuning.tunable_variant import TunableVariant
from harness.variants import load_variant
from harness.workspace import Workspace

COMPILE_S = 12
"""A candidate that takes longer has tiles far too large, and would hold up a core."""


def sample(spaces: list[Space], chance: random.Random) -> Iterator[tuple[Space, Point]]:
    """Yield each space's start, then distinct valid points of each in turn."""

    def points(space: Space) -> Iterator[tuple[Space, Point]]:
        others = [one for one in itertools.product(*space.axes.values()) if one != space.start]
        chance.shuffle(others)
        return ((space, point) for point in filter(space.is_valid, [space.start, *others]))

    turns = itertools.zip_longest(*map(points, spaces))
    return filter(None, itertools.chain.from_iterable(turns))


def row_of(space: Space, point: Point, built: TrialReport, timed: TrialReport) -> dict[str, Any]:
    launches = built.results[0].launches
    costs = None if built.faults else costs_of(launches, GPUS[space.tunable.gpu])
    return {
        "shape": space.label,
        "knobs": dict(zip(space.axes, point, strict=True)),
        "is_start": point == space.start,
        "code": built.code and built.code[:8],
        "spills": built.spills,
        "costs": costs and [round(one, 3) for one in costs],
        "time_ns": timed.times_ns and round(space.score(timed.times_ns)),
        "faults": [fault.code for fault in timed.faults],
    }


def sweep(
    spaces: list[Space],
    compilers: SessionPool,
    card: SessionPool,
    device: str,
    seed: int,
    deadline: float,
) -> Iterator[dict[str, Any]]:
    waiting = sample(spaces, random.Random(seed))
    jobs: dict[Future[TrialReport], tuple[Space, Point, TrialReport | None]] = {}
    while time.monotonic() < deadline:
        compiling = sum(built is None for _, _, built in jobs.values())
        room = min(len(compilers) + 1 - compiling, 3 * len(compilers) - len(jobs))
        for space, point in itertools.islice(waiting, max(0, room)):
            timeout = None if point == space.start else COMPILE_S
            build = partial(compile_source, trial=Trial.of(space, space.source(point), timeout))
            jobs[compilers.submit(build)] = space, point, None
        if not jobs:
            return
        for job in wait(jobs, 0.2, FIRST_COMPLETED).done:
            (space, point, built), report = jobs.pop(job), job.result()
            if built or report.faults:
                yield row_of(space, point, built or report, report)
            else:
                trial = Trial.of(space, space.source(point), None)
                run = partial(time_source, trial=trial, device=device)
                jobs[card.submit(run)] = space, point, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--variant", default="v68")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    workspace = Workspace()
    saved = TunableVariant(load_variant(args.variant, workspace), workspace)
    site = Site(HERE, survey(saved.problem))
    machine = site.room.machine
    start = for_card(saved, machine.device, "amd" if machine.kind == "rocm" else "nvidia")
    spaces = spaces_of(start, start.problem.benchmarks)
    with (
        site.compilers(start, args.jobs, cards=1) as compilers,
        SessionPool([Session(start.problem, start.gpu)]) as card,
        args.out.open("w") as out,
    ):
        for row in sweep(spaces, compilers, card, machine.device, args.seed, deadline):
            print(json.dumps(row), file=out, flush=True)


if __name__ == "__main__":
    main()
