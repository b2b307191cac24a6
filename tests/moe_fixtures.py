import textwrap

import pytest

from harness.cases import parse_spec
from harness.evaluate.session import Session
from harness.problems import find_problem

SMALL = parse_spec(
    "dhidden: 512; dexpert: 256; nroutedexperts: 8; nexpertspertoken: 2; nsharedexperts: 1; "
    "bs: 16; seed: 1"
)

# Tests share one runner, so each submission first puts aiter back as it was imported.
CLEAN_AITER = """
import importlib, os, pathlib, torch
import aiter
import aiter.fused_moe as moe
from aiter.jit.core import AITER_CONFIGS

MODEL_CONFIGS = pathlib.Path(aiter.__file__).parent / "configs" / "model_configs"
(MODEL_CONFIGS / "my_tuned_fmoe.csv").unlink(missing_ok=True)
for name in [name for name in os.environ if name.startswith("AITER_")]:
    del os.environ[name]
AITER_CONFIGS.get_config_file.cache_clear()
importlib.reload(moe)


def through_aiter(data, weights=None, scales=None, **options):
    w1, w2 = weights or data[5:7]
    w1_scale, w2_scale = scales or data[7:9]
    options = {"quant_type": aiter.QuantType.per_1x32, **options}
    return moe.fused_moe(
        data[0], w1, w2, data[9], data[10], w1_scale=w1_scale, w2_scale=w2_scale, **options
    )


def forget_choices():
    moe.get_ksplit.cache_clear()
    moe.get_2stage_cfgs.cache_clear()
"""

# The layer by the book. It shares nothing with the reference, and adds in bf16 like the board.
OWN_KERNEL = """
GRID = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64, device="cuda")


def decoded(codes, scales):
    codes = codes.view(torch.uint8)
    nibbles = torch.stack([codes & 15, codes >> 4], dim=-1).flatten().int()
    values = torch.cat([GRID, -GRID]).index_select(0, nibbles).view(-1, 32)
    values *= 2.0 ** (scales.view(torch.uint8).view(-1, 1) - 127.0)
    return values.view(*codes.shape[:2], -1)


def rounded(x, ties_away=True, step=1.75):
    groups = x.double().view(-1, 32)
    fraction, exponent = torch.frexp(groups.abs().amax(1, keepdim=True))
    scale = 2.0 ** (exponent - 3 + (2 * fraction >= step))
    order = [7, 6, 5, 4, 3, 2, 1, 0] if ties_away else [0, 2, 4, 6, 1, 3, 5, 7]
    nearest = ((groups.abs() / scale)[..., None] - GRID[order]).abs().argmin(2)
    return (GRID[order][nearest] * scale * groups.sign()).flatten()


def own_kernel(data, quantise=rounded, intermediate=torch.bfloat16):
    gate_up, down = decoded(data[1], data[3]), decoded(data[2], data[4])
    out = torch.zeros_like(data[0])
    for token, x in enumerate(map(quantise, data[0])):
        for weight, expert in zip(data[9][token].tolist(), data[10][token].tolist()):
            gate, up = (gate_up[expert] @ x).chunk(2)
            hidden = (gate / (1 + (-gate).exp()) * up).to(intermediate)
            out[token] += (weight * (down[expert] @ quantise(hidden))).bfloat16()
    return out
"""


@pytest.fixture
def small():
    return dict(SMALL)


@pytest.fixture(scope="module")
def moe_session():
    with Session(find_problem("amd-moe-mxfp4"), "MI355X", device="cpu") as session:
        yield session


@pytest.fixture
def submission(moe_session):
    def write(body):
        return moe_session.snapshot((CLEAN_AITER + OWN_KERNEL + textwrap.dedent(body)).encode())

    return write


@pytest.fixture
def run_moe(moe_session, submission):
    """Verify a submission on the small case, with any of its keys changed."""
    return lambda body, **changes: moe_session.verify(submission(body), SMALL | changes)


@pytest.fixture
def messages():
    def of(result, code):
        return " ".join(finding.message for finding in result.findings if finding.code == code)

    return of


@pytest.fixture
def choices():
    """A result's launches in short: the sorter, the block and the two stages."""

    def of(result):
        sorter, *rest = result.launches
        stages = [launch.arguments for launch in rest if "weights" in launch.arguments]
        split = stages[0].get("split_k")
        kernels = [f"split {split}"] if split else [stage["kernel"] for stage in stages]
        name = "opus" if "opus" in sorter.name else "ck"
        return name, int(sorter.arguments["block_m"]), *kernels

    return of
