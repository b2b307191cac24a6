"""Small kernels for the tensor cores, and the board that wants cuBLAS's bits."""

import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.boards import codes, make_board, sample, verify
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import KERNELS, by_name, line_with, message, names_in, table

pytestmark = needs_nvcc

WRONG, SLOW = table("WRONG"), {"wgmma_sums_read_early": ["wgmma-not-awaited"]}


@pytest.fixture(scope="module")
def run():
    with Session(find_problem(str(KERNELS)), "H100", device="cpu") as session:
        path = session.snapshot(by_name("matrices.cu").encode())

        def run(name):
            session.lasting_findings.clear()  # here each case stands for a file of its own
            return session.verify(path, {"kernel": name, "seed": 1}, calls=1)

        yield run


@pytest.mark.parametrize("name", names_in("matrices.cu"))
def test_a_kernel_passes_or_fails_with_its_fault(run, name):
    result = run(name)
    if name in WRONG:
        assert result.verdict == "fail" and WRONG[name] in codes(result), result.findings
    else:
        assert (result.verdict, codes(result)) == ("pass", SLOW.get(name, []))


def test_a_stage_that_is_reused_too_soon_names_the_store_and_the_product(run):
    said, source = message(run("wgmma_stage_reused_early"), "race"), by_name("matrices.cu")
    lines = [line_with(source, text) for text in ("stage[i / 16]", "wgmma.mma_async")]
    assert all(f".py:{line}" in said for line in lines), said


PRODUCT = """
    def generate_input(size, seed):
        generator = torch.Generator(device="cuda").manual_seed(seed)
        return (*torch.rand(3, size, size, device="cuda", generator=generator).half(),)

    def ref_kernel(data):
        return data[0] @ data[1]
"""
TRITON = """
    import triton
    import triton.language as tl

    @triton.jit
    def product(a, b, out, SIZE: tl.constexpr):
        rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
        columns, total = tl.arange(0, SIZE)[None, :], tl.zeros([64, SIZE], tl.float32)
        for step in range(0, SIZE, 32):
            k = {start} + tl.arange(0, 32)
            left, right = tl.load(a + rows * SIZE + k), tl.load(b + k[:, None] * SIZE + columns)
            total += tl.dot(left, right)
        tl.store(out + rows * SIZE + columns, total)

    def custom_kernel(data):
        product[len(data[0]) // 64,](*data, len(data[0]))
        return data[2]
"""


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    return make_board(tmp_path_factory.mktemp("boards") / "matmul_v2", PRODUCT, atol=1e-8)


def test_a_cpu_settles_the_shapes_at_which_it_knows_an_h100s_cublas(board):
    listed, other = ({"size": size, "seed": 1} for size in (128, 96))
    with Session(board, "H100", device="cpu") as session:
        wmma = sample(session, "matmul_v2_wmma")
        assert codes(session.verify(wmma, listed)) == []
        assert codes(session.verify(wmma, other)) == ["cannot-settle"]
        assert codes(verify(session, TRITON.format(start="step"), listed)) == []
        backwards = verify(session, TRITON.format(start="SIZE - 32 - step"), listed)
        assert codes(backwards) == ["mismatch", "likely-cause"]
        in_fp32 = "def custom_kernel(x): return (x[0].float() @ x[1].float()).half()"
        assert codes(verify(session, in_fp32, listed)) == ["cannot-settle"]


def test_for_another_gpu_only_more_than_rounding_fails(board):
    case = {"size": 256, "seed": 1}
    with Session(board, "A100", device="cpu") as session:
        assert codes(session.verify(sample(session, "matmul_v2_wmma"), case)) == ["cannot-settle"]
        # Its extension has the same name as the first file's.
        in_fp16 = sample(session, "matmul_v2_half_accumulator_bad")
        assert codes(session.verify(in_fp16, case)) == ["mismatch"]
