"""Source on a card of its own vendor. The file's toolchain builds it there, and Kettle looks on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import torch

from harness import trace
from harness.code.symbols import short_name
from harness.emulate.threads.program import same_symbol
from harness.files import content_hash
from harness.findings import Finding, Severity
from harness.offtarget import devices, launch
from harness.offtarget.native import cupti
from harness.offtarget.native.build.architectures import loaded_by, split_flags
from harness.offtarget.native.build.link import compile_devices
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.codes import BuildError, language
from harness.offtarget.native.cuda_driver import NEEDS_CARD
from harness.offtarget.native.runtime.kernels import HostKernel, LoadedCode, describe


@dataclass
class _Built:
    """All the device code that one submission has built."""

    submission: Path
    codes: dict[Unit, LoadedCode] = field(default_factory=dict)
    kernels: dict[str, HostKernel | None] = field(default_factory=dict)
    """By the driver's symbol. None for a library's kernel."""
    shared: set[str] = field(default_factory=set)
    """The symbols that several builds have, so that the code behind them is not known."""

    @cached_property
    def whole_file(self) -> dict[str, trace.Argument]:
        """Stands for unknown arguments, so that two files never count as the same work."""
        return {"file": content_hash(self.submission.read_bytes())[:12]}

    def add(self, codes: Sequence[DeviceCode]) -> None:
        self.codes |= {code.unit: LoadedCode(code) for code in codes if code.unit not in self.codes}
        self.kernels.clear()

    def kernel(self, symbol: str) -> HostKernel | None:
        if symbol not in self.kernels:
            found = ((one, same_symbol(symbol, one.symbols)) for one in self.codes.values())
            kernels = [one.kernel(own) for one, own in found if own]
            self.kernels[symbol] = kernels[0] if kernels else None
            self.shared.update([symbol] if kernels[1:] else [])
        return self.kernels[symbol]

    def hear(self, heard: cupti.DriverLaunch, is_direct: bool) -> None:
        kernel, shape = self.kernel(heard.symbol), heard.shape
        if kernel and shape and (heard.arguments or not kernel.module.parameters(kernel.symbol)):
            seen = describe(kernel, shape, kernel.values_at(heard.arguments))
            others = {f"attribute {number}": x for number, x in heard.attributes.items()}
            unknown = self.whole_file if heard.symbol in self.shared else {}
            _record(replace(seen, arguments=seen.arguments | others | unknown))
        # torch's and Triton's launches are recorded by their own hooks.
        elif kernel or is_direct or not shape:
            name, grid = short_name(heard.symbol), shape.grid if shape else None
            _record(trace.Launch("cuda", name, self.whole_file, grid))

    def record_all(self) -> None:
        """Give a call the figures of every kernel, where its launches cannot be heard."""
        for one in self.codes.values():
            for symbol, kernel in one.code.kernels.items():
                seen = trace.Launch(
                    "cuda", short_name(symbol), self.whole_file, None, kernel.figures
                )
                _record(replace(seen, kind="hip") if language() == "HIP" else seen)


@dataclass
class _Watch:
    """One import or call of a submission."""

    built: _Built
    is_import: bool
    stack: ExitStack
    is_listening: bool = False

    def begin(self) -> None:
        if self.is_listening or self.is_import or not self.built.codes:
            return
        self.is_listening = True
        is_nvidia = devices.local_vendor() == "nvidia"
        if not (is_nvidia and self.stack.enter_context(cupti.listening(self.built.hear))):
            self.stack.callback(self.built.record_all)


_built_by: dict[Path, _Built] = {}
_watch: _Watch | None = None


@contextmanager
def watching(submission: Path, is_import: bool) -> Iterator[None]:
    """Record the launches of a call, once its file has built native code for this card."""
    global _watch
    with ExitStack() as stack:
        _watch = _Watch(_built_by.setdefault(submission, _Built(submission)), is_import, stack)
        try:
            _watch.begin()
            yield
        finally:
            _watch = None


def compile_for_target(units: Sequence[Unit]) -> Finding | None:
    """Compile the device code for its figures. Return an error that the board would give too."""
    try:
        codes = compile_devices(units)
    except BuildError as error:
        return error.finding if error.finding.severity is Severity.ERROR else None
    if _watch:
        _watch.built.add(codes)
        _watch.begin()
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


def _record(seen: trace.Launch) -> None:
    # The card has the launch already, and applies its own limits.
    launch.start(lambda: launch.Request(seen), on_card=lambda: None)
