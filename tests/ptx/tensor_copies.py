"""Seeded tensor maps and copies, for a GPU and for the engine alike.

`python -m tests.ptx.tensor_copies` records them on an H100, with nvcc on the PATH.
"""

import ctypes
import json
import random
import struct
import subprocess
import zlib
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from harness.emulate.threads.tensor_maps import Tiling
from tests.ptx.cases import HERE

RECORD = HERE / "h100_tensor_copies.json"
LOAD, STORE, ADD = range(3)
TENSOR_BYTES, SHARED_WORDS = 1 << 18, 2048
_ELEMENT_BYTES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)
_ADDED_TYPES = (2, 3, 4, 6, 7, 9, 10)


@dataclass(frozen=True)
class Copy:
    tiling: Tiling
    coordinates: list[int]
    direction: int
    offset: int

    @property
    def job(self):
        """Return the bytes of the kernel's `Job`."""
        steps = zip(self.tiling.box, self.tiling.steps, strict=True)
        size = prod(-(-box // step) for box, step in steps) * _ELEMENT_BYTES[self.tiling.type]
        coordinates = [*self.coordinates, 0, 0, 0, 0][:5]
        return struct.pack(
            "9i", len(self.coordinates), *coordinates, self.direction, self.offset, size
        )


def copies():
    return [_copy(random.Random(seed), seed % 5 + 1, seed // 5 % 4) for seed in range(240)]


def _copy(chance, rank, swizzle):
    direction = chance.choice([LOAD, LOAD, STORE, ADD])
    type = chance.choice(_ADDED_TYPES if direction == ADD else range(13))
    per_chunk, chunks = 16 // _ELEMENT_BYTES[type], 1 << swizzle
    width = (
        chance.choice([chunks, chunks, chance.randint(1, chunks)])
        if swizzle
        else chance.randint(1, 5)
    )
    box = [
        width * per_chunk,
        *(chance.randint(1, (0, 12, 5, 3, 2)[rank - 1]) for _ in range(rank - 1)),
    ]
    sizes = [
        chance.randint(per_chunk, 10 * per_chunk),
        *(chance.randint(2, 2 * x) for x in box[1:]),
    ]
    strides = [176 * prod(sizes[1:axis]) for axis in range(1, rank)]
    steps = [1, *(chance.choice([1, 1, 2, 3]) for _ in box[1:])]
    lowest = -(direction == LOAD)
    coordinates = [
        chance.randint(lowest, 2) * per_chunk,
        *(chance.randint(lowest, 1) for _ in box[1:]),
    ]
    fills_nan = direction == LOAD and type > 5 and chance.random() < 0.5
    tiling = Tiling(
        type, 0, sizes, strides, box, steps, 0, swizzle, chance.randrange(4), int(fills_nan)
    )
    return Copy(tiling, coordinates, direction, 128 * chance.choice([0, 0, 1, 3, 6]))


def doubtful_tilings():
    """Return maps at and beyond the driver's limits."""
    plain = Tiling(6, 0, [64, 8, 4], [128, 1024], [64, 8, 2], [1, 1, 1])
    changes = {
        "type": [0, 8, 13, 16],
        "address": [8, 16, 2**40 + 16],
        "sizes": [[0, 8, 4], [2**32, 8, 4], [2**32 + 1, 8, 4], [1, 1, 1]],
        "strides": [[0, 0], [16, 16], [120, 1024], [128, 2**40 - 16], [128, 2**40]],
        "box": [[0, 8, 2], [4, 8, 2], [256, 1, 1], [264, 1, 1], [8, 257, 1],
                [256, 228, 2], [256, 229, 2], [256, 256, 256]],
        "steps": [[0, 1, 1], [2, 1, 1], [1, 8, 1], [1, 9, 1]],
        "interleave": [1, 2, 3],
        "swizzle": [1, 2, 3, 4, 7],
        "l2_promotion": [3, 4],
        "fill": [1, 2],
    }  # fmt: skip
    return [
        *(replace(plain, **{name: x}) for name, values in changes.items() for x in values),
        replace(plain, type=1, fill=1),
        replace(plain, interleave=2, swizzle=1, address=16),
        replace(plain, interleave=1, box=[4, 8, 2]),
        replace(plain, box=[256, 256, 4], steps=[1, 2, 2]),
        Tiling(6, 0, [64, 8], [128], [8, 8], [1, 1], interleave=1),
        Tiling(6, 0, [8] * 6, [16] * 5, [8] * 6, [1] * 6),
    ]


def contents():
    """Return the tensor and the shared memory before a copy. Any two or four bytes are a number."""
    words = np.random.default_rng(3).integers(0, 2**32, TENSOR_BYTES // 4 + SHARED_WORDS + 1, "u4")
    return np.split(words & np.uint32(0xBFFF_BFFF), [TENSOR_BYTES // 4])


def digest(tensor, shared):
    return zlib.crc32(tensor.tobytes() + shared.tobytes())


def ptx(nvcc):
    command = [nvcc, "-ptx", "-std=c++17", "-arch=sm_90a", HERE / "tensor_copies.cu", "-o", "-"]
    return subprocess.check_output(command, text=True)


def _encoded_by_the_driver(tiling):
    encoded = np.zeros(256, np.uint8)
    encoded = encoded[-encoded.ctypes.data % 64 :][:128]
    arrays = [np.array([*x, 0], "u8") for x in (tiling.sizes, tiling.strides)]
    arrays += [np.array(x, "u4") for x in (tiling.box, tiling.steps)]
    pointer = ctypes.c_void_p
    status = ctypes.CDLL("libcuda.so.1").cuTensorMapEncodeTiled(
        *(pointer(encoded.ctypes.data), tiling.type, len(tiling.sizes), pointer(tiling.address)),
        *(pointer(array.ctypes.data) for array in arrays),
        *(tiling.interleave, tiling.swizzle, tiling.l2_promotion, tiling.fill),
    )
    return None if status else encoded.tobytes()


def on_the_gpu(function, copy):
    import torch
    from cuda.bindings import driver

    tensor, shared = (torch.from_numpy(x.view(np.int32)).cuda() for x in contents())
    encoded = _encoded_by_the_driver(replace(copy.tiling, address=tensor.data_ptr()))
    values = [
        np.frombuffer(x, "u1") for x in (encoded, copy.job, struct.pack("Q", shared.data_ptr()))
    ]
    places = np.array([value.ctypes.data for value in values], np.uint64)
    (status,) = driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, 0, places.ctypes.data, 0)
    assert not status, copy
    return tensor.cpu().numpy(), shared.cpu().numpy()


def loaded_kernel():
    import torch
    from cuda.bindings import driver

    from tests.ptx.record import assembled

    assert "H100" in torch.cuda.get_device_name() and torch.ones(1, device="cuda")
    return driver.cuModuleGetFunction(
        driver.cuModuleLoadData(assembled(ptx("nvcc"))[0])[1], b"run"
    )[1]


def tilings():
    return [*doubtful_tilings(), *(copy.tiling for copy in copies()[:40])]


def main():
    function = loaded_kernel()
    maps = [x and x[:64].hex() for x in map(_encoded_by_the_driver, tilings())]
    digests = [digest(*on_the_gpu(function, copy)) for copy in copies()]
    RECORD.write_text(json.dumps({"maps": maps, "copies": digests}, indent=0) + "\n")


if __name__ == "__main__":
    main()
