"""Source on a card of its own vendor. The file's toolchain builds it there, and Kettle looks on."""

from collections.abc import Sequence
from pathlib import Path

import torch

from harness import trace
from harness.files import content_hash
from harness.findings import Finding, Severity
from harness.offtarget import devices
from harness.offtarget.native.build.architectures import loaded_by, split_flags
from harness.offtarget.native.build.link import compile_devices
from harness.offtarget.native.build.names import short_name
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.codes import BuildError, language
from harness.offtarget.native.cuda_driver import NEEDS_CARD

_just_built: list[DeviceCode] = []
_built_by: dict[Path, list[DeviceCode]] = {}


def compile_for_target(units: Sequence[Unit]) -> Finding | None:
    """Compile the device code for its figures. Return an error that the board would give too."""
    try:
        _just_built.extend(compile_devices(units))
    except BuildError as error:
        return error.finding if error.finding.severity is Severity.ERROR else None
    return None


def local_arch() -> str | None:
    """Return an NVIDIA card's architecture."""
    is_nvidia = devices.local_vendor() == "nvidia"
    return "sm_{}{}".format(*torch.cuda.get_device_capability()) if is_nvidia else None


def for_another_card(flags: Sequence[str]) -> Finding | None:
    """Return a finding if nvcc's flags build nothing that this card can load."""
    if not (arch := local_arch()):
        return None
    built, _ = split_flags(flags, arch)
    if not built or loaded_by(arch, built):
        return None
    names = ", ".join(dict.fromkeys(f"sm_{one.source}" for one in built))
    return needs_card(f"its kernels are built for {names}")


def needs_card(reason: str) -> Finding:
    here = f"this machine has only {torch.cuda.get_device_name()}"
    return NEEDS_CARD(f"{reason}, and {here}. They were not run.")


def list_kernels(submission: Path, is_import: bool) -> None:
    """Give a call the figures of all that its file has built, since no launch is seen on a card."""
    built = _built_by[submission] = [
        *([] if is_import else _built_by.get(submission, [])),
        *_just_built,
    ]
    _just_built.clear()
    if is_import or not built:
        return
    # Any line of the file may change a launch, so two files never count as the same work.
    file = {"file": content_hash(submission.read_bytes())[:12]}
    kernels = {symbol: kernel for code in built for symbol, kernel in code.kernels.items()}
    trace.current.launches += [
        trace.Launch(
            "hip" if language() == "HIP" else "cuda", short_name(symbol), file, None, kernel.figures
        )
        for symbol, kernel in kernels.items()
    ]
