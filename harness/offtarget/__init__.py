"""All that lets code written for an MI355X run elsewhere. Only a worker process installs it."""

from harness import trace
from harness.gpus import GPUS


def install() -> None:
    """Patch torch and Triton for `trace.mode`. Call it once, before a submission is imported.

    `mode.device` and `mode.gpu` must stay as they are; `execute` and `observe` may change.
    """
    # Imported here so that a module of this package can be read without torch.
    import torch

    from harness.offtarget import native, triton
    from harness.offtarget.aiter import hook as aiter_hook
    from harness.offtarget.native import cuda_driver
    from harness.offtarget.torch import cuda_on_cpu, poison, rocm_version, torch_compile

    requested_gpu = trace.mode.gpu
    if requested_gpu not in GPUS:
        trace.mode.gpu = _nearest_known(requested_gpu)
    on_rocm = trace.mode.device == "cuda" and torch.version.hip is not None
    poison.install()
    if trace.mode.device == "cpu":
        cuda_on_cpu.install()
    if not on_rocm:
        torch_compile.install()
        if GPUS[trace.mode.gpu].vendor == "amd":
            rocm_version.install()
    triton.install(requested_gpu)
    aiter_hook.install()
    native.install()
    cuda_driver.install()


def _nearest_known(name: str) -> str:
    """A GPU whose rules the hooks can follow, for a name such as `MI300x8` or `B200_Nebius`."""
    same_vendor = "MI355X" if name.startswith("MI") else "H100"
    return next((known for known in GPUS if name.startswith(known)), same_vendor)
