"""The starters that `kettle new` hands out, on sizes and values that the boards do not test."""

import pytest
import torch
import yaml

from harness.evaluate.session import Session
from harness.evaluate.upload_rules import check_upload
from harness.problems import find_problem
from harness.starter.new_variant import TUNED_STARTERS, create_variant
from harness.targets import resolve_target
from harness.workspace import Workspace
from tests.boards import make_board
from tests.compilers import needs_nvcc

# On a GPU the kernels run for real, which needs no clang.
needs_cuda = pytest.mark.skipif(False, reason="") if torch.cuda.is_available() else needs_nvcc

REFERENCE = """
    def generate_input(board, size, extra, seed):
        global BOARD
        BOARD = board
        draw = lambda *shape: torch.randn(*shape, device="cuda")
        match board:
            case "vectoradd": inputs = draw(size, size).half(), draw(size, size).half()
            case "matmul":
                inputs = draw(size, extra).round().half(), draw(extra, extra).round().half()
            case "grayscale": inputs = (draw(size, size, 3),)
            case "conv2d": inputs = draw(2, 3, size, size), draw(3, 3, extra, extra) / extra
            case "cancelling":
                # The last channel takes away what the first adds, but not its rounding.
                x, filters = draw(2, 5, size, size), draw(5, 5, extra, extra)
                x[:, 0] *= 1e6
                x[:, -1], filters[:, -1] = -x[:, 0], filters[:, 0]
                x[1, 2, 1, 1] = torch.inf
                inputs = x, filters
            case "histogram": inputs = ((draw(size) * 60 + 128).clamp(0, 255).byte(),)
            case "sort": inputs = ((draw(size) * 8).round() / 8 + extra,)
            case "spread": inputs = ((draw(size).abs() + 1).clamp(max=extra) * 1000,)
            case _: inputs = (draw(size),)
        result = ref_kernel((*inputs, None))
        return *inputs, torch.empty_like(result.reshape(result.shape or 1))

    def convolve_term_by_term(x, filters):
        patches = torch.nn.functional.unfold(x, filters.shape[-1]).double()
        terms = patches[:, None] * filters.flatten(1)[..., None]
        total = 0
        for term in terms.movedim(2, 0).cpu().numpy():
            total = (total + term).astype("float32")
        return torch.tensor(total, device=x.device).unflatten(2, (int(total.shape[2] ** 0.5), -1))

    def ref_kernel(data):
        x = data[0]
        match BOARD:
            case "vectoradd": return x + data[1]
            case "matmul": return x @ data[1]
            case "grayscale": return 0.2989 * x[..., 0] + 0.587 * x[..., 1] + 0.114 * x[..., 2]
            case "conv2d": return torch.conv2d(x.double(), data[1].double()).float()
            case "cancelling": return convolve_term_by_term(x, data[1])
            case "histogram": return torch.bincount(x, minlength=256)
            case "sort" | "spread": return x.sort().values
            case "vectorsum": return x.double().sum().float()
            case "prefixsum": return x.double().cumsum(0).float()
"""
# A board, knobs that make small inputs take many tiles, and cases. A case is a size and an extra:
# the middle of the values to sort, a filter's size, or a product's other two sizes.
STARTERS = [
    ("vectoradd", {}, [(1, 1), (77, 1)]),
    ("grayscale", {}, [(1, 1), (77, 1)]),
    ("vectorsum", {"block": 64, "programs": 5}, [(1, 1), (1001, 1)]),
    ("prefixsum", {"block": 256, "warps": 1}, [(1, 1), (9001, 1)]),
    ("conv2d", {"method": "cudnn"}, [(37, 4)]),
    pytest.param("conv2d", {"method": "fft"}, [(5, 5), (9, 1), (70, 20)], marks=needs_cuda),
    pytest.param("conv2d", {}, [(67, 4), (50, 49)], marks=needs_cuda),
    ("matmul", {"kernel": "cublas"}, [(77, 33)]),
    pytest.param("matmul", {}, [(1, 8), (300, 328), (77, 33)], marks=needs_cuda),
    ("matmul", {"kernel": "triton", "block_m": 32, "block_n": 32}, [(77, 70)]),
    pytest.param("histogram", {"threads": 256}, [(7, 1), (200_003, 1)], marks=needs_cuda),
]
SORT_KNOBS = {"threads": 64, "keys_per_thread": 16, "window": 1024, "piece": 512}
SORT_CASES = [
    ("sort", 1, 9000),
    ("sort", 5001, 9000),
    ("sort", 5001, 8192),  # across the end of the table of counts
    ("sort", 5001, 10**9),  # all equal
    ("sort", 5001, 0),  # of both signs
    ("spread", 5001, 3),  # as wide as the table can hold
    ("spread", 5001, 9),  # wider
]
TRIMUL = """
    from torch.nn.functional import layer_norm

    def generate_input(batch, n, dim, hidden, seed):
        draw = lambda *shape: torch.randn(*shape, device="cuda")
        weights = {"to_out.weight": draw(dim, hidden) / dim**0.5}
        for name in ("left_proj", "right_proj", "left_gate", "right_gate", "out_gate"):
            weights[f"{name}.weight"] = draw(hidden, dim) / hidden**0.5
        for name, size in (("norm", dim), ("to_out_norm", hidden)):
            weights |= {f"{name}.weight": draw(size), f"{name}.bias": draw(size)}
        # Far past fp16's range, and with a mean that is large beside the spread.
        x, mask = draw(batch, n, n, dim) * 1e5 + 1e7, (draw(batch, n, n) > -1).long()
        return x, mask, weights, {"dim": dim, "hidden_dim": hidden}

    def ref_kernel(data):
        x, mask, w, _ = data
        norm = lambda x, name: layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])
        x = norm(x, "norm")
        gated = lambda values, gate: values * (x @ w[f"{gate}_gate.weight"].T).sigmoid()
        left, right = (
            gated(x @ w[f"{side}_proj.weight"].T * mask[..., None], side)
            for side in ("left", "right")
        )
        product = norm(torch.einsum("bikd,bjkd->bijd", left, right), "to_out_norm")
        return (gated(product, "out") @ w["to_out.weight"].T).half()
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    case = {"board": "sort", "size": 1, "extra": 1, "seed": 1}
    folder = tmp_path_factory.mktemp("board")
    board = make_board(folder, REFERENCE, rtol=0, atol=2e-4, tests=[case], benchmarks=[case])
    with Session(board, "H100") as session:
        yield session


def new_starter(session, folder, board, knobs, gpu="H100"):
    problem, workspace = find_problem(session.problem.address), Workspace(folder)
    problem.name = board if board == "trimul" else f"{board}_v2"
    path = create_variant(problem, workspace, gpu=gpu).variant.path
    variant = yaml.safe_load(path.read_text())
    variant["knobs"] |= knobs
    path.write_text(yaml.safe_dump(variant))
    return resolve_target(problem.name, workspace)


def verify(session, target, board, size, extra):
    case = {"board": board, "size": size, "extra": extra, "seed": 1}
    return session.verify(session.snapshot(target.source), case)


@pytest.mark.parametrize(("board", "knobs", "cases"), STARTERS)
def test_a_starter_is_right_and_may_be_uploaded(session, tmp_path, board, knobs, cases):
    target = new_starter(session, tmp_path, board, knobs)
    assert check_upload(target) == []
    for case in cases:
        result = verify(session, target, board, *case)
        assert result.verdict == "pass", (case, result.findings)


@needs_cuda
def test_the_sort_is_exact_however_its_values_lie(session, tmp_path):
    target = new_starter(session, tmp_path, "sort", SORT_KNOBS)
    assert check_upload(target) == []
    for case in SORT_CASES:
        result = verify(session, target, *case)
        assert result.verdict == "pass", (case, result.findings)


@needs_cuda
def test_trimul_is_right_with_a_mask_and_any_size(tmp_path):
    # With 140, blocks go round twice. 384 does not let the weights stay, and 32 is left to torch.
    shapes = [(1, 140, 128, 128), (2, 9, 384, 128), (2, 9, 24, 32)]
    cases = [dict(zip(("batch", "n", "dim", "hidden"), x, strict=True), seed=1) for x in shapes]
    board = make_board(tmp_path / "b", TRIMUL, rtol=0.02, atol=0.02, tests=cases, benchmarks=cases)
    with Session(board, "H100") as session:
        target = new_starter(session, tmp_path, "trimul", {})
        assert check_upload(target) == []
        for case in cases:
            result = session.verify(session.snapshot(target.source), case, calls=1)
            assert result.verdict == "pass", (case, result.findings)


@needs_cuda
@pytest.mark.parametrize(
    ("method", "size", "width", "verdict"),
    [("auto", 25, 3, "pass"), ("auto", 35, 32, "pass"), ("fft", 25, 3, "fail")],
)
def test_outputs_at_risk_are_added_in_order(session, tmp_path, method, size, width, verdict):
    target = new_starter(session, tmp_path, "conv2d", {"method": method})
    result = verify(session, target, "cancelling", size, width)
    assert result.verdict == verdict, result.findings


@pytest.mark.parametrize("board", ["conv2d", "matmul", "trimul"])
@pytest.mark.parametrize("gpu", ["H100", "B200"])
def test_kernels_for_an_h100_are_not_given_to_other_gpus(session, tmp_path, board, gpu):
    source = new_starter(session, tmp_path, board, {}, gpu).source
    assert (b"__global__" in source) == (gpu == "H100")


def test_a_starter_gets_its_own_copy_of_each_header(session, tmp_path):
    new_starter(session, tmp_path, "matmul", {})
    header = tmp_path / "src" / "matmul_v2" / "barriers.cuh"
    header.write_text(header.read_text() + "// my change\n")
    assert b"// my change" in resolve_target("matmul_v2", Workspace(tmp_path)).source


def test_every_starter_with_a_template_is_tested():
    tested = {f"{getattr(starter, 'values', starter)[0]}_v2" for starter in STARTERS}
    templates = {path.name.removesuffix(".py.j2") for path in TUNED_STARTERS.glob("*.j2")}
    assert templates == tested | {"sort_v2", "trimul"}
