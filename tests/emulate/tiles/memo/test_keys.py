"""A launch that follows a near twin must end as it does with nothing to reuse."""

import runpy
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path

import pytest
import torch
import triton.language as tl
from tqdm import tqdm

from harness import trace
from harness.emulate import tiles
from harness.emulate.checks import garbage
from harness.emulate.tiles import lines, memo
from harness.emulate.tiles.memo import keys
from harness.emulate.tiles.memo.store import Store
from tests.patched import patched

FILE = """{header}
import torch, triton, triton.language as tl, types
from harness import trace
from harness.emulate import tiles
from harness.emulate.checks import garbage
from harness.emulate.tiles import lines
from harness.findings import Place

STEP = tl.constexpr({step})
settings = types.ModuleType("settings")
settings.STEP = {step}

@triton.jit
def helper(x, by={default}):
    return x * {factor} + by

@triton.jit
def kernel(x_ptr, y_ptr, scalar, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    {body}

memory = torch.arange(64, dtype=torch.float32).cuda()
x, y, scalar, size, grid, options = memory[:8], memory[32:40], 3.0, 4, (2,), {{}}
{host}
kernel[grid](x, y, scalar, size, **options)
"""
USUAL = {
    "header": "",
    "step": 1,
    "default": 0,
    "factor": 2,
    "body": "tl.store(y_ptr + at, tl.abs(helper(tl.load(x_ptr + at))) * scalar + STEP)",
    "host": "",
}
STRAY = {"body": "tl.store(y_ptr + at, tl.load(x_ptr + at + 64))"}
BESIDE = {"body": "tl.store(y_ptr + at, tl.load(x_ptr + at + 1))"}
RACY = {"body": "tl.store(y_ptr + tl.arange(0, N), tl.load(x_ptr + at))"}
HINTED = {"body": "tl.store(y_ptr + at, tl.load(tl.multiple_of(x_ptr + at, 32)))"}
THREE = {
    "body": "tl.store(y_ptr + at, tl.load(x_ptr + at) + 1); tl.store(scalar + at + 8, 5.0)",
    "host": "memory = torch.zeros(16).cuda(); x, y = memory, memory.clone(); scalar = y",
}
ADDS = "tl.atomic_add(y_ptr + at, 1.0)"
BETWEEN_WARPS = {
    "body": "tl.store(y_ptr + at, 1.0); tl.store(x_ptr + at, tl.load(y_ptr + N - 1 - at))",
    "host": "memory = torch.zeros(256).cuda(); x, y = memory.split(128); size, grid = 128, (1,)",
}
FAR = {"body": STRAY["body"].replace("+ 64", "+ 300_000")}
TINY = {"body": "tl.store(y_ptr + at, tl.load(x_ptr + at) * scalar)", "host": "x.fill_(1e-40)"}


def also(line, base=USUAL):
    return base, base | {"host": f"{base.get('host', '')}\n{line}"}


TWINS = {
    "an input's value": also("x[7] = 0.5"),
    "what the output held": also("y[7] = 0.5", {"host": "grid = (1,)"}),
    "a scalar": also("scalar = 3.5"),
    "the sign of zero": also("scalar = -0.0", TINY | {"host": "scalar = 0.0"}),
    "a constexpr": also("size = 2"),
    "the grid": also("grid = (1,)"),
    "a dtype": also("x = x.view(torch.int32)"),
    "aliasing": also("y = x", {"host": "memory.fill_(1)"}),
    "an overlap": also("y = memory[16:24]; x = memory[:24]", {"host": "x = memory[:24].clone()"}),
    "alignment": also("x = memory[4:12]", HINTED | {"host": "memory.fill_(1); grid = (1,)"}),
    "which arguments alias": also("scalar = x", THREE),
    "the text alone": ({"body": ADDS}, {"body": f"unused = {ADDS}"}),
    "earlier launches": also("tiles.watchlist_of(kernel).synchronises = True", RACY),
    "the compiler's barriers": also(
        "lines.barrier_lines = lambda _: {Place('submission.py', n) for n in range(30)}",
        BETWEEN_WARPS,
    ),
    "a shape": also("x = x.view(2, 4)", STRAY),
    "a storage's size": also("x = torch.arange(2e5).cuda()[:8]", FAR),
    "a global": ({}, {"step": 2}),
    "a helper": ({}, {"factor": 3}),
    "a default": ({}, {"default": 1}),
    "a patch of Triton": also(
        "tl.core.tensor.__mul__ = tl.core.tensor.__add__", {"host": "size = 2"}
    ),
    "the order": also("trace.mode.alternative = trace.Alternative(trace.Order.REVERSED)", RACY),
    "the warps": also("options = {'num_warps': 1}", BETWEEN_WARPS),
    "what a stray read gives": also("garbage._byte = 0x5A", STRAY),
    "flushing to zero": also("torch.set_flush_denormal(True)", TINY),
    "the line of a finding": (STRAY, STRAY | {"header": "\n"}),
    "the line of a suspect": (RACY, RACY | {"header": "\n"}),
}
NEVER = {
    "an address as data": {"body": "tl.store(y_ptr, (x_ptr.to(tl.int64) % 64).to(tl.float32))"},
    "printing": {"body": "tl.device_print('at', at)"},
    "another module": {"body": "tl.store(y_ptr + at, settings.STEP)"},
    "a launch that cannot run": {
        "body": "tl.store(y_ptr + at, tl.inline_asm_elementwise("
        "'v_mov_b32 $0, $1', '=v,v', [at], tl.float32, True, 1))"
    },
    "a freed tensor": {
        "body": "tl.store(y_ptr + at, 1.0)",
        "host": "x = memory.new_zeros(1 << 20); x.untyped_storage().resize_(0)",
    },
}


@dataclass
class Ending:
    memory: bytes
    findings: list
    suspects: list
    skipped: bool
    watchlist: list
    reused: int = field(compare=False)


def run(changes, store):
    """Run the file as a new runner would, with the outcomes in `store`, or with no memo."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        file = Path(folder, "submission.py")
        file.write_text(FILE.format(**USUAL | changes))
        patch.setattr(memo, "_memo", store and memo.Memo(Store(store)))
        patch.setattr(tiles, "_watchlists", {})
        patch.setattr(trace, "reused_s", [])
        # Whatever a file changes of these is put back.
        patch.setattr(trace.mode, "alternative", trace.Alternative())
        patch.setattr(garbage, "_byte", garbage._byte)
        patch.setattr(lines, "barrier_lines", lines.barrier_lines)
        patch.setattr(tl.core.tensor, "__mul__", tl.core.tensor.__mul__)
        memory = runpy.run_path(str(file), run_name="submission")["memory"]
        torch.set_flush_denormal(False)
        seen, watchlist = trace.collect(), list(tiles._watchlists.values())
        contents = bytes(memory.untyped_storage())
        return Ending(
            contents, seen.findings, seen.suspects, seen.skipped, watchlist, len(trace.reused_s)
        )


@pytest.mark.parametrize("difference", TWINS)
@patched()
def test_a_twin_is_reused_only_if_nothing_differs(difference, tmp_path):
    first, second = TWINS[difference]
    fresh = run(second, None)
    assert run(first, tmp_path) != fresh
    after_twin, again = run(second, tmp_path), run(second, tmp_path)
    assert (after_twin, after_twin.reused) == (fresh, 0)
    assert (again, again.reused) == (fresh, 1)


@pytest.mark.parametrize("cause", NEVER)
@patched()
def test_what_no_key_can_hold_is_never_reused(cause, tmp_path):
    first, second = run(NEVER[cause], tmp_path), run(NEVER[cause], tmp_path)
    assert (first, second.reused) == (second, 0)


@patched()
def test_a_clean_launch_is_reused_after_an_edit_elsewhere(tmp_path):
    first = run({}, tmp_path)
    moved = run({"header": "# A note.\nTABLE = {1: 2}", "host": "unused = 1"}, tmp_path)
    assert (moved, moved.reused) == (first, 1)


@patched()
def test_what_a_launch_reads_beside_a_view_is_part_of_its_key(tmp_path):
    for before in ("", "kernel[grid](x, y, scalar, size); "):
        first, second = (BESIDE | {"host": f"{before}memory[8] = {value}"} for value in (1, 2))
        assert run(first, tmp_path) != run(second, tmp_path) == run(second, None)


@patched()
def test_a_finding_that_the_call_had_already_is_kept_with_the_launch(tmp_path):
    earlier = "kernel[grid](x + 1, y, scalar, size)"
    run(STRAY | {"host": earlier}, tmp_path)
    later = run(STRAY | {"host": f"{earlier}; trace.collect()"}, tmp_path)
    assert ([found.code for found in later.findings], later.reused) == (["read-outside-tensor"], 2)


@patched()
def test_a_helper_that_is_replaced_after_a_reused_launch_stays_as_compiled(tmp_path):
    run({}, tmp_path)
    swap = "kernel[grid](x, y, scalar, size); helper = tl.softmax; x += 1"
    warm = run({"host": swap}, tmp_path)
    assert (warm, warm.reused) == (run({"host": swap}, None), 1)


@pytest.mark.parametrize("name", [f"{keys.__name__}._KETTLE", "numpy.__version__", "sys.version"])
@patched()
def test_nothing_is_reused_by_other_software(name, tmp_path):
    run({}, tmp_path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(name, "another")
        patch.setattr(keys, "_software", keys._software.__wrapped__)
        assert run({}, tmp_path).reused == 0


def test_any_edit_of_kettle_changes_its_hash(tmp_path):
    file = tmp_path / "deep/down/module.py"
    file.parent.mkdir(parents=True)
    file.write_text("x = 1")
    before = keys._hash_of_sources(tmp_path)
    file.write_text("x = 2")
    assert keys._hash_of_sources(tmp_path) != before


@patched()
def test_nothing_is_reused_beside_another_thread(tmp_path):
    run({}, tmp_path)
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    reused = run({}, tmp_path).reused
    done.set()
    thread.join()
    assert reused == 0
    tqdm(disable=True)  # as torch.compile does, which starts a thread
    assert run({}, tmp_path).reused == 1


@patched()
def test_keys_that_cost_more_than_their_launches_are_given_up(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memo, "_FREE_S", 1e-9)
        patch.setattr(memo, "_SHARE", 0)
        run({"host": "for _ in range(5): x += 1; kernel[grid](x, y, scalar, size)"}, tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
