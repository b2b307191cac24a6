"""Tensor maps and their copies against an H100's driver and its TMA."""

import ctypes
import json
from dataclasses import replace

import numpy as np

from harness.emulate.threads import launches
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.ptx.program import PtxModule
from harness.gpus import GPUS
from harness.offtarget.native.build import tools
from harness.trace import Alternative, Launch
from tests.compilers import needs_nvcc
from tests.ptx import tensor_copies
from tests.ptx.test_instructions import NoLines

# The driver also sets these, which change no result.
HINTS = 1 << 65 | 1 << 85


def recorded(part):
    return json.loads(tensor_copies.RECORD.read_text())[part]


def on_the_engine(module, copy):
    arrays = tensor_copies.contents()
    addresses = [DEVICE.memory.allocate(array.nbytes, "gpu") for array in arrays]
    for address, array in zip(addresses, arrays, strict=True):
        ctypes.memmove(address, array.ctypes.data, array.nbytes)
    encoded = replace(copy.tiling, address=addresses[0]).encoded()
    values = [encoded, copy.job, addresses[1].to_bytes(8, "little")]
    call = launches.KernelCall(module, "run", Launch("cuda", "run", grid=(1,), block=(1,)), values)
    outcome = launches.run(call, GPUS["H100"], Alternative(), prints=False)
    assert outcome.has_ended and not outcome.findings and not outcome.suspects, (copy, outcome)
    after = [ctypes.string_at(at, x.nbytes) for at, x in zip(addresses, arrays, strict=True)]
    assert all(map(DEVICE.memory.free, addresses))
    return [np.frombuffer(one, np.int32) for one in after]


def test_a_map_has_the_drivers_bits_or_is_refused_as_by_it():
    for tiling, theirs in zip(tensor_copies.tilings(), recorded("maps"), strict=True):
        faults = list(tiling.faults(has_narrow_types=False))
        assert bool(faults) == (theirs is None), (tiling, faults)
        if theirs:
            wanted = int.from_bytes(bytes.fromhex(theirs), "little") & ~HINTS
            assert tiling.encoded().hex() == wanted.to_bytes(128, "little").hex(), tiling


@needs_nvcc
def test_a_box_moves_as_on_an_h100():
    module = PtxModule(tensor_copies.ptx(tools.nvcc()), NoLines())
    pairs = zip(tensor_copies.copies(), recorded("copies"), strict=True)
    assert [
        x for x, theirs in pairs if tensor_copies.digest(*on_the_engine(module, x)) != theirs
    ] == []
