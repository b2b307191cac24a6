"""Files with graphs or `torch.compile` get the verdict that an H100 gave them."""

import json
from pathlib import Path

import pytest
import torch

from harness.emulate.threads.device import DEVICE
from harness.evaluate.session import Session
from harness.offtarget.callers import Caller, claim
from tests.boards import codes, make_board, verify
from tests.compilers import needs_nvcc
from tests.patched import findings, patched
from tests.recorded import files

RECORDED = json.loads(Path(files.__file__).with_name("h100.json").read_text())
PROBLEM = """
    def generate_input(size, seed):
        return torch.randn(size, size, device="cuda")

    def ref_kernel(data):
        return 2 * data
"""
# These files share a process, and each had one of its own on the H100.
AFRESH = """
import sys, torch
torch.backends.cuda.matmul.allow_tf32 = False
if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
    trees.MarkStepBox.mark_step_counter = 0
    torch._dynamo.config.recompile_limit = 8
"""
TEST = {"size": 16, "seed": 1}
"""The board does not call its tests in batches."""
FIRST = "product_without_warm_up"
"""Nothing may have used cuBLAS before it."""
CAUSES = {
    "freed_operand": "graph-uses-freed",
    "break_in_fullgraph": "graph-break",
    **dict.fromkeys((FIRST, "item", "unjoined", "default_stream", "waits"), "not-captured"),
}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    board = make_board(tmp_path_factory.mktemp("board"), PROBLEM, rules={"batch": 2}, tests=[TEST])
    with Session(board, "H100", device="cpu") as session:
        yield session


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_nvcc] * (name in files.NATIVE))
        for name in sorted(files.FILES, key=lambda name: name != FIRST)
    ],
)
def test_a_file_gets_the_h100s_verdict(session, name):
    result = session.verify(session.snapshot((AFRESH + files.FILES[name]).encode()), TEST)
    if name == "falls_back":  # On the H100 the next draw raised. The board has another torch.
        assert "after-failed-capture" in codes(result)
        return
    assert result.verdict == ("pass" if RECORDED["files"][name] == "right" else "fail"), (
        result.findings
    )
    assert name not in CAUSES or CAUSES[name] in codes(result)


@pytest.mark.parametrize("option", ["mode='reduce-overhead'", "backend='cudagraphs'"])
def test_a_batch_of_calls_needs_outputs_of_its_own(session, option):
    body = AFRESH + f"f = torch.compile(lambda x: 2 * x, {option})\n"
    assert codes(verify(session, body + "custom_kernel = f")) == ["reused-output"]
    assert codes(verify(session, body + "def custom_kernel(x): return f(x).clone()")) == []


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("pass", []),
        ("torch.cuda.set_stream(torch.cuda.default_stream())", ["not-captured"]),
        ("x.sum().item()", ["torch-compile", "partly-checked"]),
    ],
)
def test_the_graph_of_a_compiled_function_must_hold_its_own_operator(session, line, found):
    body = f"""
@torch.library.custom_op("kettle::double_{len(line)}", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    {line}
    return 2 * x

double.register_fake(torch.empty_like)
f = torch.compile(lambda x: double(x), mode="reduce-overhead")

def custom_kernel(x):
    return f(x).clone()
"""
    assert codes(verify(session, AFRESH + body, TEST)) == found


def test_branches_of_a_graph_that_share_memory_fail(session):
    branches = "with torch.cuda.stream(side): y += s", "z = y + 0", "main.wait_stream(side)"
    body = files.graph("y = s + 0", files.FORK[0], *branches, before="")
    assert codes(verify(session, body)) == ["not-awaited"]


TWO_GRAPHS = """
s = torch.empty(16, 16, device="cuda")
first, second, side = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
with torch.cuda.graph(first):
    a = (s + 1) * 0
with torch.cuda.graph(second, pool={pool}):
    b = s * 2

def custom_kernel(x):
    s.copy_(x)
    main = torch.cuda.current_stream()
    {lines}
"""


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ("first.replay(); second.replay(); return a + b", None),
        ("second.replay(); y = b.clone(); first.replay(); return a + y", None),
        ("second.replay(); first.replay(); return a + b", "graph-pool-overwritten"),
        ("second.replay(); first.replay(); return b", "graph-pool-overwritten"),
        (
            "side.wait_stream(main); first.replay(); torch.cuda.set_stream(side); second.replay()"
            "; torch.cuda.set_stream(main); main.wait_stream(side); return a + b",
            "freed-in-flight",
        ),
    ],
)
def test_graphs_that_share_a_pool_must_keep_their_order(session, lines, code):
    def run(pool):
        return codes(verify(session, TWO_GRAPHS.format(pool=pool, lines=lines), TEST))

    assert (run("first.pool()"), run(None)) == ([code] if code else [], [])


@pytest.mark.parametrize("remedy", ["pass", "t.record_stream(side)", "kept = t"])
def test_a_capture_must_keep_what_its_other_branch_uses(session, remedy):
    lends = "t = s + 0", files.FORK[0], "with torch.cuda.stream(side): y = t + 0"
    lines = *lends, remedy, "del t; u = s + 0", "main.wait_stream(side)", "y = y + u"
    found = codes(verify(session, files.graph(*lines, before="")))
    assert found == ["freed-in-flight"] * (remedy == "pass")


@patched(gpu="H100")
def test_an_operator_can_be_captured_if_an_h100_could():
    claim(Path("<string>"), Caller.SUBMISSION)
    for code, on_h100 in RECORDED["operators"].items():
        scope = {"torch": torch, "a": 4 * torch.eye(32, device="cuda")}
        try:
            with torch.cuda.graph(torch.cuda.CUDAGraph()):
                eval(code, scope)
            is_captured = True
        except RuntimeError:
            is_captured = False
        assert is_captured == on_h100[0], code
        findings()
    DEVICE.after_call()


@patched(gpu="H100")
def test_a_graph_gives_back_the_memory_of_its_temporaries():
    x, graph = torch.ones(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x
        for _ in range(9):
            y = y + 1
    for _ in range(2):
        graph.replay()
        assert y[-1] == 10 and sum(one.nbytes() for one in graph.on_device.pool) == y.nbytes


@pytest.mark.parametrize("name", ["tuned_first", "product", "graph_output_cloned"])
def test_check_passes_a_right_file(session, name):
    result = session.trace(session.snapshot((AFRESH + files.FILES[name]).encode()), TEST)
    assert result.findings == []
