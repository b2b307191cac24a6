"""HIP and CUDA source away from the GPU that it is written for.

A call of hipcc is answered here. The source is compiled for the target GPU, to find its errors
and figures, and built for this machine's CPU or NVIDIA GPU, where it really runs.
"""

from harness.offtarget import devices
from harness.offtarget.native import commands, cuda_driver, extensions, libraries, rocm_probes


def install() -> None:
    is_for_amd = devices.target().vendor == "amd"
    if is_for_amd or not devices.is_on_target():
        commands.install()
    if not devices.is_on_target():
        extensions.install()
        libraries.install()
        if is_for_amd:
            rocm_probes.install()
    cuda_driver.install()
