"""The engine and its checks, on small kernels that are right or have one fault each."""

from contextlib import ExitStack
from functools import cache

import pytest

from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.problems import find_problem
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import KERNELS, by_name, line_with, message, names_in, table

pytestmark = needs_nvcc

GPUS = {"kernels.cu": "H100", "kernels.hip": "MI355X"}
WRONG, NOT_MODELLED = table("WRONG"), table("NOT_MODELLED")
ALL = [(file, name) for file in GPUS for name in names_in(file)]


@pytest.fixture(scope="module")
def run():
    with ExitStack() as stack:

        @cache
        def loaded(file):
            session = Session(find_problem(str(KERNELS)), GPUS[file], device="cpu")
            return stack.enter_context(session), session.snapshot(by_name(file).encode())

        @cache
        def run(file, name):
            session, path = loaded(file)
            session.lasting_findings.clear()  # here each case stands for a file of its own
            return session.verify(path, {"kernel": name, "seed": 1}, calls=1)

        yield run


@pytest.mark.parametrize(("file", "name"), [x for x in ALL if x[1] not in WRONG | NOT_MODELLED])
def test_a_right_kernel_passes(run, file, name):
    result = run(file, name)
    assert [found for found in result.findings if found.code != "cuda-spills"] == []
    assert result.launches[0].compiled.registers > 0


@pytest.mark.parametrize(("file", "name"), [x for x in ALL if x[1] in WRONG])
def test_a_wrong_kernel_fails_with_its_fault(run, file, name):
    result = run(file, name)
    assert result.verdict == Verdict.FAIL
    assert message(result, WRONG[name]), result.findings


@pytest.mark.parametrize(("file", "name"), [x for x in ALL if x[1] in NOT_MODELLED])
def test_what_is_not_modelled_is_unchecked_by_name(run, file, name):
    result = run(file, name)
    assert result.verdict == Verdict.UNCHECKED
    assert NOT_MODELLED[name] in message(result, "cuda-not-run") + message(result, "hip-not-run")


def test_a_stray_write_names_its_line_thread_block_and_element(run):
    line = line_with(by_name("kernels.cu"), "KERNEL(write_past_end")
    assert message(run("kernels.cu", "write_past_end"), "write-outside-tensor").endswith(
        f"submission.py:{line}: in write_past_end, thread 64 of block 10 writes past the end: "
        "element 1,024 of a float32[1024] tensor."
    )


def test_a_race_names_both_sides(run):
    line = line_with(by_name("kernels.cu"), "KERNEL(no_barrier,")
    text = message(run("kernels.cu", "no_barrier"), "race")
    assert f"submission.py:{line + 2}: in no_barrier, thread 128 of block 0 writes" in text
    assert "shared array tile, which thread 127 of block 0 reads at " in text
    assert f"submission.py:{line + 3}." in text


def test_host_code_that_reads_the_gpus_memory_is_named_by_its_line(run):
    line = line_with(by_name("kernels.cu"), "HOST(host_reads_gpu_memory")
    text = message(run("kernels.cu", "host_reads_gpu_memory"), "wrong-side-pointer")
    assert f"submission.py:{line}: host code" in text
