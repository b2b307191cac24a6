"""Record what a GPU says of the calls and files in this folder.

On an H100, run `python -m tests.recorded.record tests/recorded/h100.json`.
"""

import json
import multiprocessing
import re
import runpy
import sys
import tempfile
import time
from ctypes import byref, c_void_p
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import torch

from tests.recorded import calls, files

_LIMIT_S = 30
_MAY_CRASH = "null_bias|lt unaligned$|no_room"


def of_calls(names):
    return {name: _tried(calls.outcome, name) for name in names}


def of_file(name):
    """Call it as a board does: on one new input after another, with the last still alive."""
    path = Path(tempfile.mkdtemp(), "submission.py")
    path.write_text(files.FILES[name])
    kernel, inputs = runpy.run_path(str(path))["custom_kernel"], []
    for _ in range(4):
        inputs.append(x := torch.randn(16, 16, device="cuda"))
        expected = 2 * x
        torch.cuda.synchronize()
        output = kernel(x)
        torch.cuda.synchronize()
        if not torch.allclose(output, expected, rtol=1e-5, atol=1e-5):
            return "wrong"
    return "right"


def of_operators(_):
    return {
        code: [_tried(_can_be_captured, code, shape) for shape in ((), (4,))]
        for code in files.OPERATORS
    }


def _can_be_captured(code, batch):
    scope = {"torch": torch, "a": 4 * torch.eye(32, device="cuda").repeat(*batch, 1, 1)}
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(2):
            eval(code, scope)
        calls.call("cudaStreamBeginCapture", side.cuda_stream, 0)
        has_run = _tried(lambda: eval(code, scope) is None) is False
        status = calls.call("cudaStreamEndCapture", side.cuda_stream, byref(c_void_p()))
    calls.call("cudaGetLastError")
    return has_run and not status


def _tried(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}".partition("\n")[0][:120]


def main(destination):
    # It is imported once for all the forks. Asking for a GPU would start the driver too soon.
    with patch("torch.cuda.is_available", lambda: True):
        import_module("torch._inductor.compile_fx")
    alone = [name for name in calls.CALLS if re.search(_MAY_CRASH, name)]
    others = [name for name in calls.CALLS if name not in alone]
    groups = [others[at : at + 70] for at in range(0, len(others), 70)] + [[x] for x in alone]
    deadline = time.monotonic() + _LIMIT_S

    def result_of(job, otherwise="no answer"):
        job.wait(max(0, deadline - time.monotonic()))
        return job.get() if job.ready() else otherwise

    first, *native = files.NATIVE
    with multiprocessing.get_context("fork").Pool(24, maxtasksperchild=1) as pool:

        def start(function, argument):
            return pool.apply_async(_tried, (function, argument))

        verdicts = {name: start(of_file, name) for name in [first]}
        outcomes, operators = (
            [start(of_calls, group) for group in groups],
            start(of_operators, None),
        )
        verdicts |= {name: start(of_file, name) for name in (*files.COMPILED, *files.GRAPHS)}
        result_of(verdicts[first])  # It builds the library for the others.
        verdicts |= {name: start(of_file, name) for name in native}
        recorded = {
            "versions": {"torch": torch.__version__},
            "calls": {name: x for group in outcomes for name, x in result_of(group, {}).items()},
            "operators": result_of(operators, {}),
            "files": {name: result_of(verdict) for name, verdict in verdicts.items()},
        }
    sections = (
        f'"{title}": {{\n' + ",\n".join(json.dumps(dict([x]))[1:-1] for x in part.items()) + "\n}"
        for title, part in recorded.items()
    )
    Path(destination).write_text("{\n" + ",\n".join(sections) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
