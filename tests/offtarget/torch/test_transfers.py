"""Host code must wait before it uses pinned memory that a copy or a kernel has in flight."""

import pytest

from harness.evaluate.session import Session
from harness.findings import FailKind, fail_kind
from tests.boards import codes, make_board, verify

FILE = """
    import copy, ctypes, numpy as np, triton, triton.language as tl

    @triton.jit
    def double(source, out):
        at = tl.arange(0, 256)
        tl.store(out + at, 2 * tl.load(source + at))

    pinned, other = torch.zeros(2, 16, 16).pin_memory()
    side, event = torch.cuda.Stream(), torch.cuda.Event()
    {at_import}

    def custom_kernel(x):
        h, out = pinned, 2 * x
        {lines}
        return out
"""
DOWN = "h.copy_(out, non_blocking=True)"
UP = "h.copy_(out); out = h.to('cuda', non_blocking=True)"
USE = "out = h.clone().cuda()"
ALIAS = "array = pinned.numpy()"
ON_SIDE = (
    f"side.wait_stream(torch.cuda.current_stream())\n        with torch.cuda.stream(side): {DOWN}"
)
STARTS = [
    DOWN,
    "h.copy_(out, True)",
    "h[0].copy_(out[0], non_blocking=True)",
    "h = out.to('cpu', non_blocking=True)",
    "h = out.to(torch.device('cpu'), torch.float, True)",
    "h = out.double().to(other, non_blocking=True)",
    "h = torch.empty_like(x, device='cpu', pin_memory=True).copy_(out, non_blocking=True)",
    "double[1,](x, h)",
]
READS = [
    "h[0, 0].item()",
    "float(h[0, 0])",
    "bool(h[0, 0] > 0)",
    "h.tolist()",
    "str(h)",
    "f'{h[0, 0]:.1f}'",
    "h.sum()",
    "h.double()",
    "x * h[0, 0]",
    "other.copy_(h)",
    "torch.cat([other, h])",
    "copy.deepcopy(h)",
    "h.zero_()",
    "h.to('cuda', torch.half)",
]
WAITS = [
    "torch.cuda.synchronize()",
    "torch.accelerator.synchronize()",
    "torch.cuda.current_stream().synchronize()",
    "torch.cuda.default_stream().synchronize()",
    "event.record(); event.synchronize()",
    "event.record()\n        while not event.query(): pass",
    "side.wait_stream(torch.cuda.current_stream()); side.synchronize()",
    "x[0, 0].item()",
    "bool(x.any())",
    "x.cpu()",
    "x.tolist()",
    "x.numpy(force=True)",
    "x.to('cpu')",
    "str(x)",
    "x.nonzero()",
    "x[x > 0]",
    "other.copy_(x)",
    "torch.ones(16, 16).copy_(x, non_blocking=True)",
    "torch.tensor([1], device='cuda')",
    "other.cuda()",
    "out[0, 0] = 1",
]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100", device="cpu") as session:
        yield session


def run(session, *lines, at_import=""):
    return verify(session, FILE.format(lines="\n        ".join(lines), at_import=at_import))


def assert_is_luck(result):
    assert (codes(result)[:1], fail_kind(result.findings)) == (["not-awaited"], FailKind.LUCK)


@pytest.mark.parametrize("start", STARTS)
def test_each_way_to_start_needs_a_wait(session, start):
    assert_is_luck(run(session, start, "h.sum()"))
    assert run(session, start, "torch.cuda.synchronize()", "h.sum()").findings == []


@pytest.mark.parametrize("read", READS)
def test_each_way_to_read_needs_a_wait(session, read):
    assert_is_luck(run(session, DOWN, read))


@pytest.mark.parametrize("wait", WAITS)
def test_each_way_to_wait_will_do(session, wait):
    assert run(session, DOWN, wait, USE).findings == []


def test_a_query_after_a_wait_says_that_the_work_has_ended(session):
    lines = (
        DOWN,
        "event.record(); torch.cuda.synchronize()",
        "assert event.query() and side.query()",
    )
    assert run(session, *lines, USE).findings == []


def test_the_finding_names_the_read_and_the_copy(session):
    (finding,) = run(session, DOWN, "x + 1", "h.sum()").findings
    read, copy = finding.places
    assert (
        read.line == copy.line + 2 and "host code reads a pinned float32[16, 16]" in finding.message
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["event.record()", DOWN, "event.synchronize()", USE],
        [DOWN, "side.synchronize()", USE],
        [DOWN, "event.record(); event.query()", USE],
        [DOWN, "torch.cuda.current_stream().query()", USE],
        [DOWN, "event.record(); event.wait()", USE],
        [ON_SIDE, "x.cpu()", USE],
        [ON_SIDE, "out = h.cuda()"],
        [UP, "h.fill_(1)"],
        [UP, "h[0, 0] = 1"],
        [UP, "torch.add(other, 1, out=h)"],
        ["h.copy_(x); double[1,](h, out)", "h.zero_()"],
    ],
)
def test_what_waits_for_something_else_or_overwrites_a_source_fails(session, lines):
    assert_is_luck(run(session, *lines))


@pytest.mark.parametrize(
    "lines",
    [
        [DOWN, "h.shape, h.view(-1), h.is_pinned(), torch.empty_like(h), other.sum()"],
        [DOWN, "out = h.to('cuda', non_blocking=True)"],
        [DOWN, "out = h.cuda()", "h.sum()"],
        [ON_SIDE, "side.synchronize()", USE],
        [ON_SIDE, "torch.cuda.current_stream().wait_stream(side)", "x.cpu()", USE],
        [UP, "h.sum()"],
        [UP, "torch.cuda.synchronize(); h.zero_()"],
        ["h = out.cpu(); out = h.cuda(non_blocking=True); h.zero_()"],
        ["h = torch.zeros(16, 16).copy_(out, non_blocking=True)", USE],
        ["for _ in range(9): torch.ones(16, 16).pin_memory().add_(1).cuda(non_blocking=True)"],
        ["assert h.is_pinned() and out.to('cpu', non_blocking=True).is_pinned()"],
    ],
)
def test_what_is_in_order_passes(session, lines):
    assert run(session, *lines).findings == []


@pytest.mark.parametrize(
    ("at_import", "start", "use"),
    [
        (ALIAS, DOWN, "out = torch.from_numpy(array.copy()).cuda()"),
        (ALIAS, UP, "array[0] = 0"),
        ("", f"{DOWN}; array = h.numpy()", "out = torch.tensor(array.tolist()).cuda()"),
        ("", "h = out.to('cpu', non_blocking=True)", "out[0, 0] = float(np.asarray(h)[0, 0])"),
        ("", DOWN, "out[0, 0] = ctypes.c_float.from_address(h.data_ptr()).value"),
    ],
)
def test_an_alias_outside_torch_needs_a_wait_too(session, at_import, start, use):
    assert_is_luck(run(session, start, use, at_import=at_import))
    waited = run(session, start, "torch.cuda.synchronize()", use, at_import=at_import)
    assert waited.findings == []
