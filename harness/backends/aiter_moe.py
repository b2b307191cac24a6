"""aiter's fused_moe, with rows added to its tuned table and a choice of sorter."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from harness.aiter_facts.moe_dispatch import (
    BLOCK_SIZES,
    K_TILE,
    Choice,
    Layer,
    default_choice,
    splits,
)
from harness.aiter_facts.moe_kernels import CKTILE_BLOCK_SIZES, STAGE1, STAGE2, unnamed_kernel
from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case
from harness.findings import Code, Finding, Severity

SPLIT_CHANGES_NUMERICS = Code(
    "moe-split-unquantised",
    Severity.WARNING,
    "With `split_k` above 1, aiter does not quantise the activations. The result passes on the "
    "board only because the reference then runs the same way.",
    "Remove `split_k`, as the variant v6-a4w4 does.",
)
DEAD_KNOB = Code(
    "moe-dead-knob",
    Severity.NOTE,
    "A knob of `aiter-moe` has no effect at the leaderboard's commit, so it is not rendered.",
    "Remove it. A time that moves with it is noise.",
)

_CATALOGUES = {"stage1": STAGE1, "stage2": STAGE2}
_ROW_SETTINGS = ("block_m", "stage1", "stage2", "split_k")
_BLANKS = {**dict.fromkeys(_ROW_SETTINGS), "split_k": 1, "split_block_m": None, "sorter": '"ck"'}
"""Each setting with the value that leaves the choice to aiter."""
_PINS = {"block_m": "block_m", "split_k": "split_k > 1"}
"""The tests by which a call knows that it needs a row of its own."""


class AiterMoeKnobs(Knobs):
    block_m: Literal[16, 32, 64, 128] | None = None
    """Rows in a block of sorted tokens: 32 to 128, or 16 to 64 with a split. By default that of
    the pinned kernels, or else aiter's choice."""
    stage1: Literal[tuple(STAGE1)] | None = None  # type: ignore[valid-type]
    """The gate and up kernel, as threads x block_m x N. By default aiter's choice."""
    stage2: Literal[tuple(STAGE2)] | None = None  # type: ignore[valid-type]
    """The down kernel: CK's as threads x block_m x N, or FlyDSL's as flydsl-block_m x N-mode.
    By default aiter's choice."""
    split_k: Annotated[int, Field(ge=1)] | Literal["max"] = 1
    """Slices of stage 1's K. More than one selects CKTile, which does not quantise activations
    and so gets the verdict `alters-reference`."""
    sorter: Literal["ck", "opus"] = "ck"
    """The kernel that groups tokens by expert."""
    non_temporal: bool | None = None
    """`AITER_USE_NT`. No fp4 kernel reads it at the leaderboard's commit: it is reported as having
    no effect, and is not rendered."""

    @property
    def tiles(self) -> dict[str, str]:
        """The pinned kernels, by knob."""
        return {stage: tile for stage in _CATALOGUES if (tile := getattr(self, stage))}

    def slices(self, shape: Case | None) -> int:
        if self.split_k != "max":
            return self.split_k
        return shape["dhidden"] // K_TILE if shape else 1

    def ck_block_m(self) -> int | None:
        """The block that these pins ask of the unsplit kernels, if any."""
        blocks = (_CATALOGUES[stage][tile].block_m for stage, tile in self.tiles.items())
        return self.block_m if self.block_m in BLOCK_SIZES else next(blocks, None)


class AiterMoe(Backend[AiterMoeKnobs]):
    name = "aiter-moe"
    problem = "amd-moe-mxfp4"
    knobs = AiterMoeKnobs
    changes_process = True

    def refusals(self, knobs: AiterMoeKnobs, shape: Case) -> Iterator[Refusal]:
        if knobs.slices(shape) > 1:
            yield from _split_refusals(knobs, shape)
            return
        if knobs.block_m not in (None, *BLOCK_SIZES):
            yield Refusal("block_m", "only the kernels of a split take 16 rows", [32])
        block_m = knobs.ck_block_m()
        for stage, tile in knobs.tiles.items():
            catalogue = _CATALOGUES[stage]
            if (rows := catalogue[tile].block_m) != block_m:
                source = "block_m is" if knobs.block_m == block_m else "stage1 takes"
                yield Refusal(
                    stage,
                    f"{tile} takes {rows} rows at a time but {source} {block_m}, "
                    "and aiter would then mix up the experts",
                    [other for other, kernel in catalogue.items() if kernel.block_m == block_m],
                )

    def remarks(self, knobs: AiterMoeKnobs, shape: Case) -> Iterator[Finding]:
        if knobs.slices(shape) > 1:
            yield SPLIT_CHANGES_NUMERICS(
                f"split_k: {knobs.split_k} turns activation quantisation off, for the board's "
                "reference too."
            )
        if knobs.non_temporal is not None:
            yield DEAD_KNOB("non_temporal has no effect: none of aiter's fp4 kernels reads it.")

    def settings(self, knobs: AiterMoeKnobs, shape: Case | None) -> dict[str, Any]:
        sorter = {"sorter": knobs.sorter} if knobs.sorter != "ck" else {}
        if (slices := knobs.slices(shape)) > 1:
            # An unlisted shape may turn out too narrow to split, and then needs another block.
            block = {"split_block_m": knobs.block_m} if shape and knobs.block_m else {}
            return {"split_k": slices, **block, **sorter}
        if block_m := knobs.ck_block_m():
            return {"block_m": block_m, **_tiles(knobs, block_m, shape), **sorter}
        return {**sorter}

    def imports(self, used: Sequence[AiterMoeKnobs]) -> list[str]:
        statements = [
            "import aiter.fused_moe as moe",
            "from aiter import ActivationType",
            "from aiter import QuantType",
        ]
        if any(knobs.ck_block_m() or knobs.split_k != 1 for knobs in used):
            statements += [
                "from functools import cache",
                "from aiter import dtypes",
                "from aiter.jit.utils.chip_info import get_cu_num",
            ]
        if any(knobs.split_k != 1 for knobs in used):
            statements.append("from math import gcd")
        return statements

    def slots(
        self, used: Sequence[AiterMoeKnobs], rows: Sequence[tuple[Case, AiterMoeKnobs]]
    ) -> dict[str, Any]:
        settings = [self.settings(knobs, shape) for shape, knobs in rows]
        settings += [self.settings(knobs, None) for knobs in used]
        names = {name for setting in settings for name in setting}
        if any(knobs.split_k != 1 for knobs in used):
            names.add("split_k")
        keywords = [f"{name}={blank}" for name, blank in _BLANKS.items() if name in names]
        return {
            "used": names,
            "signature": ", ".join(["data", "*", *keywords]) if keywords else "data",
            "row_settings": [name for name in _ROW_SETTINGS if name in names],
            "pins_a_row": " or ".join(test for name, test in _PINS.items() if name in names),
            "kernel_names": {
                stage: {
                    tile: _name_source(kernel.name)
                    for tile, kernel in catalogue.items()
                    if any(setting.get(stage) == tile for setting in settings)
                }
                for stage, catalogue in _CATALOGUES.items()
                if stage in names
            },
        }

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        # A split is quicker on small batches only because it computes something else.
        return {
            "split_k": [1],
            "block_m": list(BLOCK_SIZES),
            "stage1": list(STAGE1),
            "stage2": list(STAGE2),
            "sorter": ["ck", "opus"],
        }


def _split_refusals(knobs: AiterMoeKnobs, shape: Case) -> Iterator[Refusal]:
    slices, valid = knobs.slices(shape), [1, *splits(shape["dhidden"])]
    if slices not in valid:
        nearest = [max(split for split in valid if split < slices)]
        nearest += [split for split in valid if split > slices][:1]
        reason = f"dhidden {shape['dhidden']} is not {slices} slices of whole {K_TILE}-wide tiles"
        yield Refusal("split_k", reason, nearest)
    if knobs.block_m not in (None, *CKTILE_BLOCK_SIZES):
        yield Refusal("block_m", "the kernels of a split take at most 64 rows", [64])
    for stage in knobs.tiles:
        yield Refusal(stage, "a split runs CKTile's kernels whichever is named", ["null"])


def _name_source(name: str) -> str:
    """A kernel's name as a value in a dict. CK's are longer than a line, so they take two."""
    head, mark, tail = name.partition("_Nswizzle")
    return f'(\n        "{head}"\n        "{mark}{tail}"\n    )' if mark else f'"{name}"'


def _tiles(knobs: AiterMoeKnobs, block_m: int, shape: Case | None) -> dict[str, str]:
    """Each stage's kernel: its pin, or what aiter would run with this block on a listed shape."""
    usual = default_choice(Layer.of(shape)) if shape else Choice(block_m)
    tiles = {}
    for number, (stage, catalogue) in enumerate(_CATALOGUES.items(), start=1):
        by_rule = shape and unnamed_kernel(number, block_m, shape["dexpert"])
        for tile in (getattr(knobs, stage), getattr(usual, stage), by_rule):
            if tile and catalogue[tile].block_m == block_m:
                tiles[stage] = tile
                break
    return tiles


BACKEND = AiterMoe()
