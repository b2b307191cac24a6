"""The files that choose aiter's GEMM kernels: one CSV table, and JSON configs for Triton."""

import json
from pathlib import Path

from harness.aiter_facts import asm_tuning, triton_gemm
from harness.offtarget.aiter import csv_tables

TABLE = "a4w4_blockscale_tuned_gemm"
KEY = ("cu_num", "M", "N", "K")


def write_shipped_table(folder: Path) -> None:
    rows = asm_tuning.tuned_rows()
    csv_tables.write(folder / f"{TABLE}.csv", list(rows[0]), rows)


def write_triton_configs(folder: Path) -> None:
    for name, configs in triton_gemm.config_files().items():
        (folder / f"{name}.json").write_text(json.dumps(configs, indent=4))


def rows_by_key(path: str) -> dict[tuple, csv_tables.Row]:
    """As aiter reads the table: a repeated row is dropped, and two that differ raise."""
    rows = {tuple(row.items()): row for row in csv_tables.read(path)[1]}
    return csv_tables.by_key(rows.values(), KEY, path)
