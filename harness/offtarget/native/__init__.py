"""HIP and CUDA source, on any machine.

Calls of hipcc, nvcc and torch's extension builder are answered here. `build` compiles the source
for the target GPU, as the board does. Then `cpu` runs it, or this machine's own card.
"""

from pathlib import Path

from harness.emulate.threads.device import DEVICE
from harness.offtarget import devices
from harness.offtarget.native import (
    binary_probes,
    commands,
    cuda_driver,
    extensions,
    libraries,
    nvrtc,
    on_card,
    rocm_probes,
)
from harness.offtarget.native.cpu import addresses, loading, memory


def install() -> None:
    commands.install()
    extensions.install()
    if devices.on_cpu():
        addresses.install()
    if not devices.is_on_target():
        libraries.install()
        if devices.target().vendor == "amd":
            rocm_probes.install()
            binary_probes.install()
    cuda_driver.install()
    nvrtc.install()


def after_call(submission: Path, is_import: bool) -> None:
    """Finish what the hooks began during a submission's import or call."""
    DEVICE.timeline.synchronise()
    memory.release()
    loading.after_call()
    on_card.list_kernels(submission, is_import)
    rocm_probes.after_call(submission, is_import)
    if devices.target().vendor == "amd" and not devices.is_on_target():
        binary_probes.after_call(submission)
