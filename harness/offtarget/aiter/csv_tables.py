"""aiter's tuned tables: CSV files, read and merged by the rules that it gets from pandas."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Row = dict[str, Any]
TAG = "_tag"


def read(path: str) -> tuple[list[str], list[Row]]:
    """Return the columns but for the tag, and the rows as text."""
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        rows = list(reader)
        if not reader.fieldnames or any(None in row for row in rows):
            raise ValueError(f"{path} has no header, or a row with more cells than its header")
        return [name for name in reader.fieldnames if name != TAG], rows


def write(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def by_key(rows: Iterable[Row], key: Sequence[str], path: str) -> dict[tuple, Row]:
    """Return each row's other cells under its key. As in pandas, a blank cell is NaN."""
    table = {}
    for row in rows:
        if (values := _cells(row, key)) in table:
            raise ValueError(f"{path} has more than one row for {values}")
        table[values] = {name: _value(cell) for name, cell in row.items() if name not in key}
    return table


def merge(paths: Sequence[str], key: Sequence[str], merged: Path) -> None:
    """Only the first file must exist. Of rows with one key and tag, the lowest `us` stays."""
    columns, rows = read(paths[0])
    for path in paths[1:]:
        if Path(path).exists():
            more_columns, more_rows = read(path)
            assert more_columns == columns, f"{path} does not have the columns of {paths[0]}"
            rows += more_rows
    fastest: dict[tuple, Row] = {}
    for row in sorted(rows, key=lambda row: float(row["us"] or math.inf)):
        fastest.setdefault((_cells(row, key), row.get(TAG, "")), row)
    is_tagged = any(TAG in row for row in rows)
    write(merged, [*columns, TAG] if is_tagged else columns, fastest.values())


def _cells(row: Row, columns: Sequence[str]) -> tuple:
    return tuple(_value(row[name]) for name in columns)


def _value(cell: str) -> Any:
    try:
        number = float(cell or math.nan)
    except ValueError:
        return {"true": True, "false": False}.get(cell.lower(), cell)
    return int(number) if number.is_integer() else number
