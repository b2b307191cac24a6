"""A module that a file hands to the driver: PTX, or a cubin whose PTX is known."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from triton import knobs

from harness.code.lines import Line
from harness.code.tools import ToolFailed, cached, run_tool
from harness.emulate.threads.program import SourceMap
from harness.emulate.threads.ptx.program import PtxModule
from harness.files import content_hash
from harness.findings import Place
from harness.offtarget import devices
from harness.offtarget.callers import running_place
from harness.offtarget.native.cubin_figures import read_cubin
from harness.offtarget.native.runtime.kernels import HostKernel

_BINARY_MARKS = (b"\x7fELF", b"\x50\xed\x55\xba")
"""A cubin starts with one, and a fat binary with the other."""
_known: dict[str, tuple[bytes, SourceMap]] = {}


def remember(image: bytes, ptx: bytes, sources: SourceMap) -> None:
    """Learn what a compiler's output, which is a cubin or the PTX itself, was made from."""
    _known[content_hash(image.rstrip(b"\0"))] = ptx, sources


class _NoLines:
    """The `SourceMap` of code that has none, so that each fault is laid at the launch."""

    def own_file(self, path: str) -> None:
        return None

    def place(self, line: Line | None) -> Place:
        return running_place() or Place("a loaded module", 1)


@dataclass(frozen=True)
class LoadedImage:
    module: PtxModule
    cubin: bytes
    text: str

    @classmethod
    def of(cls, image: bytes) -> "LoadedImage | None":
        """Return None for an image that only a GPU can load."""
        is_text = b".target" in image and not image.startswith(_BINARY_MARKS)
        unknown = image if is_text else b"", _NoLines()
        ptx, sources = _known.get(content_hash(image.rstrip(b"\0")), unknown)
        text = ptx.decode(errors="replace").rstrip("\0")
        cubin = _assembled(text) if is_text else image
        return cls(PtxModule(text, sources), cubin, text) if text and cubin else None

    @property
    def symbols(self) -> list[str]:
        return [name for name, one in self.module.code.functions.items() if one.is_kernel]

    def kernel(self, symbol: str) -> HostKernel:
        figures = read_cubin(self.cubin, symbol, 1, 0, devices.target())
        kept = cached(
            self.text, lambda folder: (folder / "kernel.ptx").write_text(self.text, "utf-8")
        )
        figures = replace(figures, files=(*figures.files, str(kept / "kernel.ptx")))
        kernel = HostKernel.of_ptx(self.module, symbol, figures)
        kernel.source_hash = content_hash(self.cubin)[:6]
        return kernel


def _assembled(ptx: str) -> bytes:
    """Return the cubin that the driver would make, or nothing if ptxas does not take the text."""
    # Triton's other ptxas is too old for the NVRTC that comes with torch.
    gpu, ptxas = devices.target(), knobs.nvidia.ptxas_blackwell.path
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(ptx, "utf-8")
        arch = f"-arch={gpu.arch}{'a' * gpu.has_clusters}"
        try:
            run_tool(ptxas, arch, "in.ptx", "-o", "out", folder=Path(folder))
        except ToolFailed:
            return b""
        return Path(folder, "out").read_bytes()
