"""Tables of recorded times for `benchmarks.replay`, and the fit of the ranking's weights."""

import csv
import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

from harness.gpus import GPUS
from harness.problems.mxfp4_mm import MXFP4_BYTES
from harness.speed.costs import Costs
from harness.speed.workload import SIMDS, Execution, Filling
from harness.tuning.ranking import Weights, weighted
from harness.tuning.shortlist import Built

_NUMBERS = (
    *("block_m", "block_n", "block_k", "group_m", "split"),
    *("warps", "stages", "waves_per_eu", "mfma_size"),
)
_WORDS = "family", "cache_modifier", "other_launch"


@dataclass(frozen=True)
class Row:
    knobs: dict[str, Any]
    time: float
    built: Built


Tables = dict[str, list[Row]]
"""The rows of each shape. The first is where a search starts."""


def read_sweep(path: Path) -> Tables:
    """Read what `benchmarks.sweep` wrote, without the candidates that got no time."""
    tables: Tables = defaultdict(list)
    lines = map(json.loads, path.read_text().splitlines())
    for line in sorted(lines, key=lambda line: not line["is_start"]):
        if line["time_ns"]:
            built = Built(weighted(Costs(*line["costs"])), line["code"], line["spills"])
            tables[line["shape"]].append(Row(line["knobs"], line["time_ns"], built))
    return tables


def read_launches(path: Path) -> list[dict[str, str]]:
    """Read the rows of the public MI355X table that have both a time and assembly."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [row for row in rows if row["median_us"] and row["instr_per_wave"]]


def public_tables(launches: list[dict[str, str]]) -> Tables:
    """Weigh each launch by a fit without its authors. A search starts at the median launch."""
    fits = {
        authors: fit([one for one in launches if not _shares_author(one["authors"], authors)])
        for authors in {one["authors"] for one in launches}
    }
    tables: Tables = defaultdict(list)
    for one in launches:
        knobs = {name: int(one[name]) for name in _NUMBERS} | {name: one[name] for name in _WORDS}
        built = Built(
            weighted(_costs(one), fits[one["authors"]]), None, one["spilled_vgprs"] != "0"
        )
        tables["×".join(one[key] for key in "mnk")].append(
            Row(knobs, float(one["median_us"]), built)
        )
    for rows in tables.values():
        rows.sort(key=lambda row: row.time)
        rows.insert(0, rows.pop(len(rows) // 2))
    return tables


def fit(launches: list[dict[str, str]]) -> Weights:
    """Find the non-negative weights with the least squared relative error."""
    terms = np.array([[1, *_costs(one)] for one in launches])
    times = np.array([float(one["median_us"]) for one in launches])
    constant, *weights = map(float, nnls(terms / times[:, None], np.ones(len(times)))[0])
    return constant, Costs(*weights)


def _shares_author(these: str, those: str) -> bool:
    return bool(set(these.split(",")) & set(those.split(",")))


def _costs(launch: dict[str, str]) -> Costs:
    def numbers(*names: str) -> list[int]:
        return [math.ceil(float(launch[name])) for name in names]

    m, n, k, split, launches = numbers("m", "n", "k", "split", "launches")
    grid, warps, occupancy = numbers("grid", "warps", "occupancy")
    filling = Filling(grid, warps, GPUS["MI355X"].compute_units, max(1, occupancy * SIMDS // warps))
    instructions, scratch, round_trips = numbers("instr_per_wave", "scratch_ops", "load_chain")
    execution = Execution(instructions, scratch, round_trips)
    operands, partials = 2 * m * k + n * k * MXFP4_BYTES, 4 * split * m * n * (launches > 1)
    return Costs.of_kernels([(filling, execution)], launches, operands, partials)
