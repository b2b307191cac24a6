"""What `cuda.bindings.driver` says of the board's GPU, on a machine that has no driver."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from harness.emulate.threads.program import Unmodelled
from harness.gpus import MOST_THREADS
from harness.offtarget import devices

DRIVER_VERSION = 13000
"""CUDA 13.0, the oldest that runs what the boards' nvcc builds."""
_THE_CONTEXT = 1


def device_attribute(number: int) -> int:
    """Return a `CUdevice_attribute`. The runtime numbers its own alike."""
    gpu = devices.target()
    known = {
        1: MOST_THREADS,
        8: gpu.default_shared_bytes,
        10: gpu.wave_size,
        12: gpu.registers_per_unit,
        16: gpu.compute_units,
        38: gpu.card.l2_bytes,
        39: gpu.threads_per_unit,
        75: gpu.version[0],
        76: gpu.version[1],
        81: gpu.shared_bytes + gpu.reserved_shared_bytes,
        82: gpu.registers_per_unit,
        97: gpu.shared_bytes,
        106: gpu.blocks_per_unit,
        111: gpu.reserved_shared_bytes,
    }
    if number not in known:
        raise Unmodelled(f"the device attribute {number}")
    return known[number]


def queries(driver: ModuleType) -> dict[str, Callable[..., tuple[Any, ...]]]:
    """Return functions by their names. Each gives what the driver's does after its status."""
    card, context = devices.target().card, driver.CUcontext(_THE_CONTEXT)
    return {
        "cuInit": lambda flags: (),
        "cuDriverGetVersion": lambda: (DRIVER_VERSION,),
        "cuDeviceGetCount": lambda: (1,),
        "cuDeviceGet": lambda ordinal: (driver.CUdevice(0),),
        "cuDeviceGetName": lambda length, device: (card.name.encode().ljust(length, b"\0"),),
        "cuDeviceTotalMem": lambda device: (card.memory_bytes,),
        "cuDeviceGetAttribute": lambda attrib, dev: (device_attribute(int(attrib)),),
        "cuDevicePrimaryCtxRetain": lambda device: (context,),
        "cuDevicePrimaryCtxRelease": lambda device: (),
        "cuCtxCreate": lambda *_settings: (context,),
        "cuCtxGetCurrent": lambda: (context,),
        "cuCtxSetCurrent": lambda context: (),
        "cuCtxGetDevice": lambda: (driver.CUdevice(0),),
        "cuGetErrorName": lambda error: (error.name.encode(),),
        "cuGetErrorString": lambda error: (error.name.encode(),),
    }
