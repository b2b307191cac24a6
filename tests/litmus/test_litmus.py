"""One table of programs, for both engines and against what an H100 did."""

import json
from contextlib import ExitStack
from functools import cache
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import trace
from harness.evaluate.session import Session
from harness.findings import FailKind, Verdict, fail_kind
from harness.problems import find_problem
from tests.compilers import needs_nvcc
from tests.litmus import idioms, orders, record, table
from tests.offtarget.native.sources import KERNELS, by_name, message
from tests.offtarget.triton.judging import ints, judged
from tests.patched import patched

pytestmark = needs_nvcc

CUDA = [(file, *row) for file, programs in table.FILES.items() for row in table.rows(programs)]


@pytest.fixture(scope="module")
def run():
    with ExitStack() as stack:

        @cache
        def loaded(file):
            gpu, arch = ("B200", "sm_100a") if file == "blackwell.cu" else ("H100", "sm_90a")
            session = Session(find_problem(str(KERNELS)), gpu, device="cpu")
            source = by_name(table.HERE / file, arch)
            return stack.enter_context(session), session.snapshot(source.encode())

        @cache
        def run(file, *words):
            session, path = loaded(file)
            session.lasting_findings.clear()
            return session.verify(path, {"kernel": " ".join(map(str, words)), "seed": 1}, calls=1)

        yield run


@pytest.mark.parametrize(("file", "name", "how", "code"), CUDA)
def test_a_cuda_program_gets_its_verdict(run, file, name, how, code):
    result = run(file, name, how)
    if code:
        assert result.verdict == Verdict.FAIL and message(result, code), result.findings
    else:
        assert result.findings == []


@pytest.mark.parametrize("engine", ["tiles", "threads"])
@pytest.mark.parametrize(
    ("name", "how", "code"), table.rows(table.IN_BOTH_LANGUAGES | table.IDIOMS_IN_BOTH)
)
@patched(gpu="H100")
def test_its_triton_twin_gets_the_same_in_both_engines(engine, name, how, code):
    x = torch.randn(1024, generator=torch.Generator().manual_seed(1))
    blocks, warps = [(32, 1), (32, 1), (1100, 8)][how] if name == "grid_barrier_by_hand" else (4, 8)

    def call():
        out, staged = torch.zeros(1024), torch.zeros(1024)
        getattr(idioms if name in table.IDIOMS_IN_BOTH else orders, name)[(blocks,)](
            x, out, staged, ints(8), how, num_warps=warps
        )
        return out

    with mock.patch.object(trace.mode, "needs_exact_bits", engine == "threads"):
        found = judged(call, x)
    assert code in found if code else found == {}


@patched(gpu="H100")
def test_two_launches_in_triton_are_not_shuffled_alike():
    x = torch.randn(1024, generator=torch.Generator().manual_seed(1))

    def call():
        out, staged = torch.zeros(1024), torch.zeros(1024)
        idioms.by_ticket[(8,)](x, staged, ints(1), True)
        idioms.by_ticket[(8,)](staged, out, ints(1), False)
        return out

    assert table.RACE in judged(call, x)


def test_what_is_right_with_its_threads_in_step_is_right_by_luck(run):
    for name, how, code in table.rows(table.FILES["idioms.cu"]):
        assert fail_kind(run("idioms.cu", name, how).findings) == (code and FailKind.LUCK), name


def test_no_verdict_is_kinder_than_an_h100(run):
    outcomes = json.loads(record.RECORD.read_text())
    rows = [row for row in CUDA if row[0] in record.FILES]
    assert sorted(outcomes) == sorted(f"{name} {how}" for _, name, how, _ in rows)
    for file, name, how, _ in rows:
        outcome, result = outcomes[f"{name} {how}"], run(file, name, how)
        if outcome != "right":
            assert result.verdict == Verdict.FAIL, (name, how, outcome)
        elif result.verdict == Verdict.FAIL:
            assert fail_kind(result.findings) == FailKind.LUCK, (name, how, result.findings)


def test_a_hang_says_who_waits_for_what(run):
    text = message(run("pipelines.cu", "ring", 3), "deadlock")
    assert "thread 0 of block 0 waits for ever for phase 0 of the mbarrier at byte 0 of" in text
    assert "shared array full, which lacks 256 bytes. At " in text
    assert "thread 64 of block 0 waits for phase 0 of the mbarrier at byte 0 of" in text
    assert "shared array empty, which lacks 64 of 64 arrivals." in text


def test_a_race_of_a_copy_and_a_product_says_what_to_look_for(run):
    assert "release its stage only once" in message(run("blackwell.cu", "product", 1), "race")


def test_an_overwritten_mbarrier_names_the_store_and_the_run_goes_on(run):
    result = run("blackwell.cu", "product", 11)
    (found,) = result.findings
    assert "thread 0 of block 0 overwrites the mbarrier at byte 0 of" in found.message
    assert fail_kind(result.findings) == FailKind.LUCK


def test_a_step_that_is_left_out_of_a_right_kernel_is_found(run):
    assert run("orders.cu", "planted", 0, 0, 0).findings == []

    @settings(max_examples=20)
    @given(st.integers(1, 5), st.integers(0, 3), st.integers(0, 3))
    def plant(omission, block, round):
        result = run("orders.cu", "planted", omission, block, round)
        assert result.verdict == Verdict.FAIL
        assert message(result, "race") or message(result, "deadlock"), result.findings

    plant()
