"""A module that a file hands to the driver: PTX, or a cubin whose PTX is known."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from triton import knobs

from harness.code.lines import Line
from harness.code.tools import ToolFailed, run_tool
from harness.emulate.threads.ptx.program import PtxModule
from harness.files import content_hash
from harness.findings import Place
from harness.offtarget import devices
from harness.offtarget.callers import running_place
from harness.offtarget.native.cubin_figures import read_cubin
from harness.offtarget.native.runtime.kernels import HostKernel

_ptx_by_cubin: dict[str, str] = {}


def remember(cubin: bytes, ptx: bytes) -> None:
    _ptx_by_cubin[content_hash(cubin)] = ptx.decode(errors="replace")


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

    @classmethod
    def of(cls, image: bytes) -> "LoadedImage | None":
        """Return None for an image that only a GPU can load."""
        ptx, cubin = _ptx_by_cubin.get(content_hash(image)), image
        if not ptx and b".target" in image and not image.startswith(b"\x7fELF"):
            ptx = image.decode(errors="replace")
            cubin = _assembled(ptx)
        return cls(PtxModule(ptx.rstrip("\0"), _NoLines()), cubin) if ptx and cubin else None

    @property
    def symbols(self) -> list[str]:
        return [name for name, one in self.module.code.functions.items() if one.is_kernel]

    def kernel(self, symbol: str) -> HostKernel:
        figures = read_cubin(self.cubin, symbol, 1, 0, devices.target())
        kernel = HostKernel.of_ptx(self.module, symbol, figures)
        kernel.source_hash = content_hash(self.cubin)[:6]
        return kernel


def _assembled(ptx: str) -> bytes:
    """Return the cubin that the driver would make, or nothing if ptxas does not take the text."""
    gpu = devices.target()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.ptx").write_text(ptx.rstrip("\0"), "utf-8")
        arch = f"-arch={gpu.arch}{'a' * gpu.has_clusters}"
        try:
            run_tool(knobs.nvidia.ptxas.path, arch, "in.ptx", "-o", "out", folder=Path(folder))
        except ToolFailed:
            return b""
        return Path(folder, "out").read_bytes()
