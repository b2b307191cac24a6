"""HIP and CUDA source, on any machine.

Calls of hipcc, nvcc and torch's extension builder are answered here. `build` compiles the source
for the target GPU, as the board does. Then this machine's own card runs it, or the thread engine
behind `runtime`.
"""

from pathlib import Path

from harness.offtarget import devices, missed_paths
from harness.offtarget.native import (
    commands,
    cuda_driver,
    extensions,
    libraries,
    nvrtc,
    torch_nvrtc,
)
from harness.offtarget.native.runtime import host_memory, loading


def install() -> None:
    commands.install()
    extensions.install()
    if devices.on_cpu():
        host_memory.install()
    if devices.on_cpu() and devices.target().vendor == "nvidia":
        torch_nvrtc.install()
    if not devices.is_on_target():
        libraries.install()
    cuda_driver.install()
    nvrtc.install()


def after_call(submission: Path, is_import: bool, has_raised: bool) -> None:
    """Finish what the hooks began during a submission's import or call."""
    host_memory.after_call()
    loading.after_call()
    missed_paths.after_call(submission, is_import, has_raised)
