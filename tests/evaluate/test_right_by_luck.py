"""Files that a plain run on a CPU would get right and a GPU may not, each beside its right twin."""

import pytest

from harness.evaluate.session import Session
from tests.boards import codes, make_board, verify

TRITON = """
        import triton, triton.language as tl
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100", device="cpu") as session:
        yield session


def twins(session, body, right, wrong):
    """Return the wrong file's result, once the right one has passed."""
    assert verify(session, body.replace("CHOICE", right)).findings == []
    return verify(session, body.replace("CHOICE", wrong))


def test_a_maximum_that_is_never_zeroed_fails(session):
    body = """
        def custom_kernel(x):
            return torch.fmax(CHOICE, 2 * x.abs()) * x.sign()
    """
    result = twins(session, body, "x.new_zeros(16, 16)", "x.new(16, 16)")
    assert codes(result) == ["mismatch", "likely-cause"]
    assert "before it is set" in result.findings[1].message


CHAIN = f"""{TRITON}
        @triton.jit
        def chain(x, out, flags, factors):
            row, factor = tl.program_id(0), 2.0
            if row > 0:
                while tl.atomic_add(flags + row - 1, 0) != 1:
                    pass
                factor = tl.load(factors + row - 1, volatile=True)
            tl.store(factors + row, factor)
            tl.atomic_xchg(flags + row, 1)
            at = row * 16 + tl.arange(0, 16)
            tl.store(out + at, factor * tl.load(x + at))

        def custom_kernel(x):
            out = torch.empty_like(x)
            chain[(16,)](x, out, x.new_zeros(16, dtype=torch.int32), x.new_empty(16))
            return out
"""
STORE, SIGNAL = "tl.store(factors + row, factor)", "tl.atomic_xchg(flags + row, 1)"


@pytest.mark.parametrize(
    ("right", "wrong", "code"),
    [
        ("new_zeros", "new_empty", "read-unset-used"),
        (SIGNAL, SIGNAL.replace("1)", "1, sem='relaxed')"), "race"),
        (STORE, f"{SIGNAL}; {STORE}", "race"),
    ],
)
def test_a_flag_that_is_stale_early_or_not_released_fails(session, right, wrong, code):
    assert codes(twins(session, CHAIN.replace(right, "CHOICE"), right, wrong))[0] == code


@pytest.mark.parametrize(
    "write",
    [
        "out[index] = rows",
        "out.index_copy_(0, index, rows)",
        "out = out.scatter(0, index[:, None].expand(32, 16), rows)",
    ],
)
def test_different_values_for_one_index_fail(session, write):
    body = f"""
        def custom_kernel(x):
            out, index = torch.empty_like(x), torch.arange(32, device="cuda") % 16
            rows = torch.cat([CHOICE * x, 2 * x])
            {write}
            return out
    """
    result = twins(session, body, "2", "3")
    assert codes(result) == ["race", "mismatch"]
    assert "submission.py:6" in result.findings[0].message


@pytest.mark.parametrize(
    "lines",
    [
        "a = x.repeat(1, 2); a[:, :16] += CHOICE(a[:, 8:24]); out = a[:, :16] - x.roll(8, 1) + x",
        "a = torch.cat([x[:, :1], 2 * x], 1); a[:, :16] = CHOICE(a[:, 1:]); out = a[:, :16]",
        "a = torch.cat([x.new_full((1, 16), 0.5), x]).flip(0);"
        " torch.div(a[:, :9], CHOICE(a[16, 0]), out=a[:, :9]); a[:, 9:] *= 2; out = a.flip(0)[1:]",
    ],
    ids=["add", "shift", "pivot"],
)
def test_an_operator_that_reads_what_it_writes_fails(session, lines):
    body = f"""
        def custom_kernel(x):
            {lines}
            return out
    """
    assert codes(twins(session, body, "torch.clone", ""))[0] == "race"


def test_atens_own_empty_is_filled_too(session):
    body = """
        def custom_kernel(x):
            return torch.ops.aten.CHOICE([16, 16], device="cuda").isnan() + 2 * x
    """
    assert twins(session, body, "zeros", "empty").mismatched == 256


@pytest.mark.parametrize("timer", ["triton.testing.do_bench", "by_the_clock"])
def test_any_launch_that_a_file_times_may_win(session, timer):
    body = f"""{TRITON}
        @triton.jit
        def double(x, out, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(out + at, 2 * tl.load(x + at))

        def run(x, block):
            out = torch.empty_like(x)
            double[(256 // CHOICE,)](x, out, block)
            return out

        def by_the_clock(work):
            from time import perf_counter
            start = perf_counter()
            work()
            return perf_counter() - start

        def custom_kernel(x):
            times = {{block: {timer}(lambda: run(x, block)) for block in (128, 64)}}
            return run(x, min(times, key=times.get))
    """
    result = twins(session, body, "block", "128")
    assert codes(result) == ["mismatch"]
    assert "BLOCK=64" in result.findings[0].message


DESCRIBED = f"""{TRITON}
        @triton.jit
        def double(x, out, stride):
            rows = tl.make_tensor_descriptor(x, [16, 16], [stride, 1], [16, 16])
            at = tl.arange(0, 16)
            tl.store(out + at[:, None] * 16 + at, 2 * rows.load([0, 0]))

        def custom_kernel(x):
            def launch(padding=0, programs=1, device="cuda", **options):
                triton.set_allocator(lambda size, *_: torch.empty(size, device=device))
                padded = torch.nn.functional.pad(x, (0, padding))
                double[(programs,)](padded, out, 16 + padding, **options)

            out = torch.empty_like(x)
            launch(CHOICE)
            return out
"""
COOPERATIVE = "launch_cooperative_grid=True"


@pytest.mark.parametrize(
    ("right", "wrong", "code"),
    [
        ("padding=4", "padding=1", "triton-misaligned-descriptor"),
        ("", "device='cpu'", "exception"),
        (COOPERATIVE, f"programs=5000, {COOPERATIVE}", "grid-too-large"),
    ],
)
def test_a_launch_that_the_card_refuses_fails(session, right, wrong, code):
    assert codes(twins(session, DESCRIBED, right, wrong))[0] == code


def test_torchscript_is_followed(session):
    body = """
        @torch.jit.script
        def double(x):
            return x * torch.full(x.shape, 2.0, device=CHOICE)

        def custom_kernel(x):
            return torch.jit.trace(lambda y: y + 0, x)(double(x))
    """
    assert codes(twins(session, body, "x.device", "None")) == ["exception"]


def test_a_wrong_formula_fails_though_it_is_not_compiled(session):
    untraced = "torch.Generator('cuda').initial_seed() * 0"
    body = f"custom_kernel = torch.compile(lambda x: {{}} * x + {untraced}, fullgraph=True)"
    verdicts = [verify(session, body.format(factor)).verdict for factor in (2, 2.01, -2)]
    assert verdicts == ["unchecked", "unchecked", "fail"]
