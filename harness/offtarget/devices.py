"""The GPU that a worker compiles for, and the device that it has."""

import torch

from harness import trace
from harness.gpus import GPUS, Gpu, Vendor, nearest_gpu


def target() -> Gpu:
    """The submission's GPU, or the most similar one that Kettle knows."""
    return nearest_gpu(trace.mode.gpu)


def requested_name() -> str:
    """The name of the submission's GPU, whether or not Kettle knows it."""
    return GPUS[name].name if (name := trace.mode.gpu) in GPUS else name


def on_cpu() -> bool:
    return trace.mode.device == "cpu"


def local_vendor() -> Vendor | None:
    """Who made this machine's card. None on a CPU."""
    if on_cpu():
        return None
    return "amd" if torch.version.hip else "nvidia"


def is_on_target() -> bool:
    """Whether the local card is of the target's vendor, so that its own toolkit can run."""
    return local_vendor() == target().vendor


def has_target_arch() -> bool:
    """Whether the local card runs the very code that is built for the target."""
    if not is_on_target():
        return False
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    arch = (
        card.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{card.major}{card.minor}"
    )
    return arch == target().arch
