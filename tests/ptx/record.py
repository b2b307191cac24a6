"""Record what an H100 gives for every case, and how its reciprocal is rounded.

Run `python -m tests.ptx.record` on that card, with nvcc on the PATH, after a change to the forms.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from harness.emulate.checks import approximate
from tests.ptx import cases

_RECIPROCALS = """.version 8.0
.target sm_90
.address_size 64
.visible .entry run(.param .u64 operands, .param .u64 results) {
.reg .b64 place; .reg .b32 index, value;
mov.u32 index, %ctaid.x; ld.param.u64 place, [operands]; mad.wide.u32 place, index, 4, place;
ld.global.f32 value, [place]; rcp.approx.ftz.f32 value, value;
ld.param.u64 place, [results]; mad.wide.u32 place, index, 4, place; st.global.f32 [place], value;
}
"""


def assembled(ptx, ptxas="ptxas", arch="sm_90a"):
    """Return the cubin, and the numbers of the lines that ptxas refuses."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(ptx)
        command = [ptxas, f"-arch={arch}", "in.ptx", "-o", "out.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        refused = set(map(int, re.findall(r"line (\d+); (?:error|fatal)", done.stderr)))
        assert refused or not done.returncode, done.stderr
        return None if refused else Path(folder, "out.cubin").read_bytes(), refused


def legal_cases(ptxas="ptxas"):
    """Leave out what is no instruction of an H100's. A form may be wider than PTX is."""
    listed = cases.all_cases()
    refused = assembled(cases.ptx_of(listed), ptxas)[1]
    return [case for line, case in enumerate(listed, 10) if line not in refused]


def on_the_gpu(ptx, kernel, operands, results, grid, block):
    import torch
    from cuda.bindings import driver

    tensors = [torch.from_numpy(x.view(np.uint8)).cuda() for x in (operands, results)]
    pointers = np.array([tensor.data_ptr() for tensor in tensors], np.uint64)
    places = np.array([pointers.ctypes.data, pointers.ctypes.data + 8], np.uint64)
    _, module = driver.cuModuleLoadData(assembled(ptx)[0])
    _, function = driver.cuModuleGetFunction(module, kernel.encode())
    (status,) = driver.cuLaunchKernel(function, *grid, *block, 0, 0, places.ctypes.data, 0)
    assert not status, (kernel, status)
    return tensors[1].cpu().numpy().view(results.dtype)


def main():
    import torch

    assert "H100" in torch.cuda.get_device_name()
    values = (np.arange(0, 1 << 23, 1 << approximate.SHIFT, np.int32) + (127 << 23)).view("f4")
    rough = on_the_gpu(_RECIPROCALS, "run", values, values * 0, (len(values), 1, 1), (1, 1, 1))
    errors = rough.view(np.int32) - (1 / values).view(np.int32)
    np.savez_compressed(approximate.TABLE, errors=errors.astype(np.int8))

    listed, operands, record = legal_cases(), cases.operands(), {}
    zeros = np.zeros((len(listed), cases.THREADS), np.uint64)
    results = on_the_gpu(
        cases.ptx_of(listed), "run", operands, zeros, (1, 1, 1), (cases.THREADS, 1, 1)
    )
    ptx = cases.programs_ptx(shutil.which("nvcc"), "sm_90a")
    for name in cases.program_names():
        shape = cases.PROGRAM_GRID, cases.PROGRAM_BLOCK
        record[name] = on_the_gpu(ptx, name, operands, zeros[: cases.PROGRAM_RESULTS], *shape)
    np.savez_compressed(cases.RECORD, cases=listed, results=results, **record)


if __name__ == "__main__":
    main()
