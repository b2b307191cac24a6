"""Run a test in a process where `offtarget.install()` has been called."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import pytest

from harness import offtarget, trace


def patched(device="cpu", gpu="MI355X"):
    """With device "any" the test runs on a GPU if there is one, and so checks the same values."""

    def decorate(test):
        @functools.wraps(test)
        def run_in_worker(**arguments):
            import torch

            best = "cuda" if torch.cuda.is_available() else "cpu"
            if device == "cuda" and best == "cpu":
                pytest.skip("needs a GPU")
            worker = _worker(best if device == "any" else device, gpu)
            worker.submit(_run, test.__module__, test.__name__, arguments).result()

        return run_in_worker

    return decorate


def findings():
    """The findings so far, as {code: message}."""
    return {finding.code: finding.message for finding in trace.collect().findings}


def line_of(kernel, text):
    """`file:line` of the line of a kernel that holds `text`."""
    index = next(i for i, line in enumerate(kernel.raw_src) if text in line)
    file = Path(kernel.fn.__code__.co_filename).name
    return f"{file}:{kernel.starting_line_number + index}"


@functools.cache
def _worker(device, gpu):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=_install, initargs=(device, gpu))


def _install(device, gpu):
    trace.mode.device, trace.mode.gpu = device, gpu
    offtarget.install()


def _run(module, name, arguments):
    trace.mode.execute = trace.mode.observe = True
    trace.collect()
    try:
        getattr(import_module(module), name).__wrapped__(**arguments)
    except pytest.fail.Exception as failure:  # it cannot be pickled
        raise AssertionError(str(failure)) from None
    assert not trace.current.findings, trace.current.findings
