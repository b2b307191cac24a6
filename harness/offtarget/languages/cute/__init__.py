"""CuTe DSL, compiled for the board's GPU.

With no GPU its own host code runs, and its launches go to the thread engine. On a card its
launches are read off the trace.
"""

from importlib import import_module
from types import ModuleType
from typing import Any

from harness import overtime
from harness.offtarget import devices
from harness.offtarget.languages.cute import compiling, host_calls, on_card, tensors, tvm_ffi


def set_arch(env_manager: ModuleType) -> None:
    gpu = devices.target()
    vars(env_manager)["detect_gpu_arch"] = lambda _prefix: gpu.arch + "a" * gpu.has_clusters


def patch(_cutlass: ModuleType) -> None:
    dsl = import_module("cutlass.cutlass_dsl.cutlass").CutlassBaseDSL
    for step in ("generate_original_ir", "compile_and_cache"):
        setattr(dsl, step, overtime.compiling()(getattr(dsl, step)))
    if not devices.has_target_arch():
        _describe_target(import_module("cutlass.utils").HardwareInfo)
    for part in (compiling, host_calls, tensors, tvm_ffi) if devices.on_cpu() else (on_card,):
        part.patch()


def _describe_target(hardware: Any) -> None:
    """Answer for the target. The real class asks the driver, and loads a kernel to do so."""
    gpu = devices.target()
    hardware.__init__ = lambda self, device_id=0: None
    hardware.get_device_multiprocessor_count = lambda self: gpu.compute_units
    hardware.get_l2_cache_size_in_bytes = lambda self: gpu.card.l2_bytes
    hardware.get_max_active_clusters = lambda self, cluster_size, stream=None: (
        gpu.compute_units // cluster_size
    )
