"""Candidates a minute of `triton.autotune` on the space of `kettle tune v68`, with a cold cache.

Run it as `python -m benchmarks.autotune_rate`. The candidates are drawn at random from that space.
Some knobs act on the host, so what is autotuned is the choice among rendered files.
"""

import argparse
import contextlib
import itertools
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton

from harness.evaluate.runner.loader import load_submission
from harness.tuning.space import Space, for_card, spaces_of
from harness.tuning.tunable_variant import TunableVariant
from harness.variants import load_variant
from harness.workspace import Workspace

CONFIGS_AT_ONCE = 2


class Choice:
    """Stands where a kernel does under `triton.autotune`."""

    arg_names = ("data",)

    def __init__(self, kernels: list[Callable[[Any], Any]]) -> None:
        self.fn, self._kernels = kernels[0], kernels

    def run(self, data: Any, index: int, **_launch_options: Any) -> None:
        self._kernels[index](data)


def random_kernel(space: Space, chance: random.Random, folder: Path) -> Callable[[Any], Any]:
    points = (tuple(map(chance.choice, space.axes.values())) for _ in itertools.count())
    path = Path(tempfile.mkdtemp(dir=folder)) / "candidate.py"
    path.write_bytes(space.source(next(filter(space.is_valid, points))))
    return load_submission(path).custom_kernel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    seconds = parser.parse_args().seconds
    device = torch.cuda.get_device_name()
    workspace = Workspace()
    start = for_card(TunableVariant(load_variant("v68", workspace), workspace), device, "nvidia")
    chance, tried, spent = random.Random(0), 0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        for space in itertools.cycle(spaces_of(start, start.problem.benchmarks)):
            kernels = [random_kernel(space, chance, Path(folder)) for _ in range(CONFIGS_AT_ONCE)]
            configs = [triton.Config({"index": index}) for index in range(CONFIGS_AT_ONCE)]
            data = start.problem.generate(space.cases[0], "cuda")
            started = time.monotonic()
            with contextlib.suppress(triton.OutOfResources):  # if every config is too large
                triton.autotune(configs, key=[])(Choice(kernels)).run(data)
            tried, spent = tried + len(configs), spent + time.monotonic() - started
            if spent > seconds:
                break
    print(f"{device}: {tried} candidates in {spent:.1f} s, {60 * tried / spent:.0f} a minute")


if __name__ == "__main__":
    main()
