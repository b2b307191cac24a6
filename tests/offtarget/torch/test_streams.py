"""Work on two streams must be ordered wherever it shares memory."""

import pytest

from harness.evaluate.session import Session
from harness.findings import FailKind, fail_kind
from tests.boards import codes, make_board, verify

FILE = """
    import triton, triton.language as tl

    @triton.jit
    def double(source, out, start=0, COUNT: tl.constexpr = 256):
        at = start + tl.arange(0, COUNT)
        tl.store(out + at, 2 * tl.load(source + at))

    side, other, event = torch.cuda.Stream(), torch.cuda.Stream(), torch.cuda.Event()

    def custom_kernel(x):
        main, out = torch.cuda.current_stream(), torch.empty_like(x)
        {lines}
        return out
"""
FORK, JOIN = "side.wait_stream(main)", "main.wait_stream(side)"
ON_SIDE = "with torch.cuda.stream(side): "


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100", device="cpu") as session:
        yield session


def run(session, lines):
    return verify(session, FILE.format(lines="\n        ".join(lines)))


@pytest.mark.parametrize(
    ("before", "wait", "after"),
    [
        (["y = x + x"], FORK, [ON_SIDE + "out.copy_(y)"]),
        ([ON_SIDE + "y = x + x"], JOIN, ["out.copy_(y)"]),
        ([ON_SIDE + "y = x + x"], "side.synchronize()", ["out.copy_(y)"]),
        ([ON_SIDE + "y = x + x"], "torch.cuda.synchronize()", ["y.tolist(); out = y"]),
        ([ON_SIDE + "y = x + x"], ON_SIDE + "y.sum().item()", ["out = y.cpu().cuda()"]),
        ([ON_SIDE + "y = x + x; event.record()"], "event.wait()", ["out = y.clone()"]),
        (["y = x.clone()", FORK, ON_SIDE + "out = y + y"], JOIN, ["y.zero_()"]),
        (["y = torch.zeros(16, 16, device='cuda')"], FORK, [ON_SIDE + "out = y.add_(x + x)"]),
        ([ON_SIDE + "double[1,](x, out)"], JOIN, ["out = out.clone()"]),
        (["y = torch.empty_like(x); double[1,](x / 2, y)"], FORK, [ON_SIDE + "double[1,](y, out)"]),
        (["y = x.clone()"], FORK, [ON_SIDE + "double[1,](y, out)"]),
        (["out[:, :9] = 2 * x[:, :9]"], FORK, [ON_SIDE + "out[:, 8:] = 2 * x[:, 8:]"]),
        (
            [ON_SIDE + "y = x + x"],
            "other.wait_stream(side); main.wait_stream(other)",
            ["out.copy_(y)"],
        ),
    ],
)
def test_a_missing_wait_fails(session, before, wait, after):
    result = run(session, [*before, *after])
    assert (codes(result), fail_kind(result.findings)) == (["not-awaited"], FailKind.LUCK)
    assert run(session, [*before, wait, *after]).findings == []


@pytest.mark.parametrize(
    "lines",
    [
        ["out[:8] = 2 * x[:8]", ON_SIDE + "out[8:] = 2 * x[8:]"],
        ["out[:, ::2] = 2 * x[:, ::2]", ON_SIDE + "out[:, 1::2] = 2 * x[:, 1::2]"],
        ["double[1,](x[:8], out[:8], 0, 128)", ON_SIDE + "double[1,](x[8:], out[8:], 0, 128)"],
        ["for _ in range(9): (x + 1).sum()", ON_SIDE + "[out.copy_(x + x) for _ in range(9)]"],
    ],
)
def test_streams_that_keep_to_their_own_memory_pass(session, lines):
    assert run(session, lines).findings == []


def test_a_stream_is_the_same_under_its_other_name(session):
    made = "side = torch.cuda.streams.Stream(priority=torch.cuda.Stream.priority_range()[1])"
    assert run(session, [made, FORK, ON_SIDE + "out = x + x", JOIN]).findings == []


def test_kernels_that_may_share_a_tensor_are_unchecked(session):
    lines = ["double[1,](x, out, 0, 128)", ON_SIDE + "double[1,](x, out, 128, 128)"]
    assert codes(run(session, lines))[0] == "streams-share-memory"


LENDS = ["y = x + x", FORK, ON_SIDE + "out.copy_(y)"]


@pytest.mark.parametrize(
    ("before", "remedy", "after"),
    [
        (LENDS, "y.record_stream(side)", ["del y; z = x + 1", JOIN]),
        (LENDS, "kept = y.view(-1)", ["y = None; y = torch.zeros(9, device='cuda')", JOIN]),
        ([*LENDS, "del y; z = torch.empty_like(x)"], JOIN, ["double[1,](x, z)", JOIN]),
        (
            ["y = x.clone()", FORK, ON_SIDE + "double[1,](y, out)", "y.record_stream(main)"],
            "y.record_stream(side)",
            ["del y; z = x + 1", JOIN],
        ),
        (
            [FORK, ON_SIDE + "y = x + x", JOIN, "out.copy_(y); del y"],
            FORK,
            [ON_SIDE + "z = x + 1", JOIN],
        ),
        (
            [FORK, "z = (x + 1) * 2; out = torch.empty_like(x)"],
            FORK,
            [ON_SIDE + "double[1,](x, out)", JOIN],
        ),
    ],
)
def test_a_tensor_that_is_freed_in_flight_fails(session, before, remedy, after):
    result = run(session, [*before, *after])
    assert (codes(result), fail_kind(result.findings)) == (["freed-in-flight"], FailKind.LUCK)
    assert run(session, [*before, remedy, *after]).findings == []


@pytest.mark.parametrize(
    "then", ["pass", ON_SIDE + "z = x + 1", "z = torch.zeros(1 << 20, device='cuda')"]
)
def test_freed_memory_that_no_other_tensor_can_get_passes(session, then):
    assert run(session, [*LENDS, "del y", then, JOIN]).findings == []
