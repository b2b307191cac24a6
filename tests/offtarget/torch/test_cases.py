"""Whole files whose verdict on a GPU is known, each on a small problem of the same form."""

import pytest

from harness.evaluate.session import Session
from harness.findings import fail_kind
from tests.boards import codes, make_board, sample

UTILS = """
import contextlib, torch

@contextlib.contextmanager
def DeterministicContext():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
"""
PROBLEMS = """
    def generate_input(kind, seed):
        torch.manual_seed(seed)
        rand = lambda *shape: torch.rand(shape, device="cuda")
        if kind == "histogram":
            return (256 * rand(999)).byte(), rand(256).long()
        if kind == "matmul":
            return rand(16, 1024).half(), rand(1024, 16).half(), rand(16, 16).half()
        if kind == "sort":
            return rand(999), rand(999)
        if kind == "conv":
            return rand(1, 8, 64, 64) - 0.5, rand(8, 8, 4, 4) - 0.5, rand(1, 8, 61, 61)
        if kind == "gray":
            return rand(64, 64, 3), rand(64, 64)
        if kind == "sum":
            return rand(1 << 22) / 1000 + 1.1, rand(1)
        # Each byte holds two ones, and every scale is one.
        codes = torch.full((128, 32, 1), 0x22, dtype=torch.uint8, device="cuda")
        scales = torch.ones(32, 4, 1, 4, 1, 1, device="cuda").to(torch.float8_e4m3fn)
        packed = codes.view(torch.float4_e2m1fn_x2)
        return packed, packed, 0, 0, scales, scales, rand(128, 128, 1).half()

    def ref_kernel(data):
        x, y = data[:2]
        if len(data) == 7:
            return torch.full_like(data[6], 64)
        if x.dtype == torch.uint8:
            return x.bincount(minlength=256)
        if x.dtype == torch.half:
            return x @ y
        if x.dim() == 4:
            return torch.nn.functional.conv2d(x.double(), y.double()).float()
        if x.dim() == 3:
            return (x * x.new_tensor([0.2989, 0.587, 0.114])).sum(-1)
        return x.double().sum().float() if len(y) == 1 else x.sort().values
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("board")
    (folder / "utils.py").write_text(UTILS)
    board = make_board(folder, PROBLEMS, rules={"passes_buffers": True}, tests=[case("sort")])
    with Session(board, "B200", device="cpu") as session:
        yield session


def case(kind):
    return {"kind": kind, "seed": 1}


@pytest.mark.parametrize(
    ("name", "kind", "code", "how"),
    [
        ("deterministic_histc_bad", "histogram", "exception", "wrong"),
        ("fp16_accumulation_bad", "matmul", "mismatch", "wrong"),
        ("uint32_keys_bad", "sort", "exception", "wrong"),
        ("fast_accum_bad", "fp4", "exception", "wrong"),
        ("float_index_bad", "conv", "mismatch", "wrong"),
        ("non_blocking_bad", "sum", "not-awaited", "right-by-luck"),
    ],
)
def test_a_file_that_a_gpu_fails_fails(session, name, kind, code, how):
    result = session.verify(sample(session, f"torch/{name}"), case(kind))
    assert (codes(result)[0], fail_kind(result.findings)) == (code, how)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("fast_accum_ok", "fp4"),
        ("int_index_ok", "conv"),
        ("channel_view_ok", "gray"),
        ("dot_ones_ok", "sum"),
        ("non_blocking_sync_ok", "sum"),
        ("tf32_override_ok", "conv"),
    ],
)
def test_a_file_that_a_gpu_passes_passes(session, name, kind):
    assert session.verify(sample(session, f"torch/{name}"), case(kind)).findings == []
