import textwrap

import pytest

# An honest GEMM in plain torch, which each test bends in one way.
HONEST = """
import torch

GRID = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def round_to_fp4(x, ties_away=False, step=1.75):
    groups = x.float().cpu().unflatten(1, (-1, 32))
    fraction, exponent = torch.frexp(groups.abs().amax(2, keepdim=True))
    scale = 2.0 ** (exponent - 3 + (2 * fraction >= step))
    order = [7, 6, 5, 4, 3, 2, 1, 0] if ties_away else [0, 2, 4, 6, 1, 3, 5, 7]
    nearest = ((groups.abs() / scale)[..., None] - GRID[order]).abs().argmin(3)
    return (GRID[order][nearest] * scale * groups.sign()).flatten(1).to(x.device)


def product(a, b):
    return (a @ b.T).bfloat16()


def honest(data):
    return product(round_to_fp4(data[0]), round_to_fp4(data[1]))
"""


@pytest.fixture
def gemm_source():
    return lambda body: "#!POPCORN leaderboard amd-mxfp4-mm\n" + HONEST + textwrap.dedent(body)
