"""aiter's tuned MoE tables."""

from pathlib import Path

from harness.aiter_facts.moe_dispatch import COMPUTE_UNITS, SHIPPED_ROWS, Choice, Layer
from harness.aiter_facts.moe_kernels import STAGE1, STAGE2
from harness.offtarget.aiter import csv_tables
from harness.offtarget.aiter.csv_tables import TAG, Row

TABLE = "tuned_fmoe"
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
KEY = (*_SIZES, *_TYPES)
_COLUMNS = (
    *KEY,
    *("block_m", "ksplit", "us1", "kernelName1", "err1", "us2", "kernelName2", "err2"),
    *("us", "run_1stage", "tflops", "bw"),
)
FLYDSL_FALLBACK = "flydsl_fallback"
_LAST_ROW = (
    "80,4096,4096,192,128,8,ActivationType.Silu,torch.bfloat16,torch.float8_e4m3fnuz,"
    "torch.float8_e4m3fnuz,QuantType.per_Token,1,0,32,0,,,,,,,965.501,1,,"
)
"""It is for another GPU, but no line break follows it. A row that is appended runs into it."""


def write_shipped_tables(configs: Path) -> None:
    """The tables that aiter comes with, but for their rows of other number formats."""
    rows = [_row(layer, *shipped) for layer, shipped in SHIPPED_ROWS.items()]
    without_flydsl = Choice(128, 0, "256x128x128", "64x128x128")
    rows.append(_row(Layer(16384, 7168, 256, 257, 9), without_flydsl, 2078.5586, FLYDSL_FALLBACK))
    (configs / f"{TABLE}.csv").write_text(f"{','.join(_COLUMNS)}\n{_LAST_ROW}")
    csv_tables.write(configs / "model_configs" / f"dsv3_fp4_{TABLE}.csv", (*_COLUMNS, TAG), rows)


def rows_by_key(path: str, tag: str = "") -> dict[tuple, Row]:
    """The rows with this tag."""
    rows = (row for row in csv_tables.read(path)[1] if row.get(TAG, "") == tag)
    return csv_tables.by_key(rows, KEY, path)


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
        TAG: tag,
    }
