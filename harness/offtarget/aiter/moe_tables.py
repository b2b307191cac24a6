"""aiter's tuned MoE tables: CSV files, read and merged by the rules that it gets from pandas."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.aiter_facts.moe_dispatch import COMPUTE_UNITS, SHIPPED_ROWS, Choice, Layer
from harness.aiter_facts.moe_kernels import STAGE1, STAGE2

Row = dict[str, Any]

_TYPES = {
    "act_type": "ActivationType.Silu",
    "dtype": "torch.bfloat16",
    "q_dtype_a": "torch.float4_e2m1fn_x2",
    "q_dtype_w": "torch.float4_e2m1fn_x2",
    "q_type": "QuantType.per_1x32",
    "use_g1u1": 1,
    "doweight_stage1": 0,
}
_SIZES = ("cu_num", "token", "model_dim", "inter_dim", "expert", "topk")
_KEY = (*_SIZES, *_TYPES)
_COLUMNS = (
    *_KEY,
    *("block_m", "ksplit", "us1", "kernelName1", "err1", "us2", "kernelName2", "err2"),
    *("us", "run_1stage", "tflops", "bw"),
)
_TAG = "_tag"
FLYDSL_FALLBACK = "flydsl_fallback"


def write_shipped_tables(configs: Path) -> None:
    """The tables that aiter comes with, but for their rows of other number formats."""
    rows = [_row(layer, *shipped) for layer, shipped in SHIPPED_ROWS.items()]
    without_flydsl = Choice(128, 0, "256x128x128", "64x128x128")
    rows.append(_row(Layer(16384, 7168, 256, 257, 9), without_flydsl, 2078.5586, FLYDSL_FALLBACK))
    _write(configs / "tuned_fmoe.csv", _COLUMNS, [])
    _write(configs / "model_configs" / "dsv3_fp4_tuned_fmoe.csv", (*_COLUMNS, _TAG), rows)


def rows_by_key(path: str, tag: str = "") -> dict[tuple, Row]:
    """The rows with this tag. As in pandas, a blank cell is NaN."""
    table = {}
    for row in _read(path)[1]:
        if row[_TAG] == tag:
            key = _key(row)
            if key in table:
                raise ValueError(f"{path} has more than one row for {key}")
            table[key] = {name: _value(cell) for name, cell in row.items() if name not in _KEY}
    return table


def merge(paths: Sequence[str], merged: Path) -> None:
    """Only the first file must exist. Of rows with one key and tag, the lowest `us` stays."""
    columns, rows = _read(paths[0])
    for path in paths[1:]:
        if Path(path).exists():
            more_columns, more_rows = _read(path)
            assert more_columns == columns, f"{path} does not have the columns of {paths[0]}"
            rows += more_rows
    fastest: dict[tuple, Row] = {}
    for row in sorted(rows, key=lambda row: float(row["us"] or math.inf)):
        fastest.setdefault((_key(row), row[_TAG]), row)
    _write(merged, (*columns, _TAG), fastest.values())


def _row(layer: Layer, choice: Choice, microseconds: float, tag: str = "") -> Row:
    sizes = (COMPUTE_UNITS, layer.tokens, layer.hidden, layer.inter, layer.experts, layer.topk)
    return {
        **dict(zip(_SIZES, sizes, strict=True)),
        **_TYPES,
        "block_m": choice.block_m,
        "ksplit": choice.split,
        "kernelName1": STAGE1[str(choice.stage1)].name,
        "kernelName2": STAGE2[str(choice.stage2)].name,
        "us": microseconds,
        "run_1stage": 0,
        _TAG: tag,
    }


def _key(row: Row) -> tuple:
    return tuple(_value(row[name]) for name in _KEY)


def _value(cell: str) -> Any:
    try:
        number = float(cell or math.nan)
    except ValueError:
        return {"true": True, "false": False}.get(cell.lower(), cell)
    return int(number) if number.is_integer() else number


def _read(path: str) -> tuple[list[str], list[Row]]:
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        rows = [{_TAG: "", **row} for row in reader]
        if not reader.fieldnames or any(None in row for row in rows):
            raise ValueError(f"{path} has no header, or a row with more cells than its header")
        return [name for name in reader.fieldnames if name != _TAG], rows


def _write(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
