"""Report accesses outside the memory of the tensor that their pointer came from."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from harness import trace
from harness.emulate.checks.faults import FAR_READ, stray_code
from harness.findings import Place

_TILE = re.compile(r"(?:BLOCK_(?:SIZE_)?|TILE_|B)(\w)", re.IGNORECASE)


class Guard:
    """Reports each stray line of one launch once."""

    def __init__(
        self,
        kernel: str,
        arguments: dict[str, Any],
        where: Callable[[], Place],
        is_compiled: Callable[[], bool],
        reported: set[tuple[Place, str, str]],
    ) -> None:
        """`is_compiled` says whether the compiler has kept the line that is running."""
        self.kernel, self.arguments = kernel, arguments
        self.where, self.is_compiled = where, is_compiled
        self.reported = reported

    def report(self, name: str, tensor: torch.Tensor, offsets: np.ndarray, writing: bool) -> None:
        """Report accesses at these bytes from the tensor's start, all of which are outside it."""
        in_storage = offsets + tensor.storage_offset() * tensor.element_size()
        distances = np.maximum(-in_storage, in_storage - tensor.untyped_storage().nbytes())
        code = stray_code(writing, int(distances.max()) if self.is_compiled() else 0)
        where = self.where()
        if (where, name, code.name) in self.reported:
            return
        self.reported.add((where, name, code.name))
        offset = int(offsets[distances.argmax() if code is FAR_READ else 0])
        side = "before the start" if offset < 0 else "past the end"
        if code is FAR_READ:
            side = f"{distances.max() / 2**20:,.1f} MiB {side}"
        message = (
            f"{where}: {self.kernel} {'writes' if writing else 'reads'} outside {name}, {side}:"
            f" element {offset // tensor.element_size():,} of a {list(tensor.shape)} tensor."
        )
        trace.report(code(message + self._ragged_tiles(), where))

    def _ragged_tiles(self) -> str:
        """Name the tiles that do not divide their size, going by names such as BLOCK_K and K."""
        sizes = {name: size for name, size in self.arguments.items() if type(size) is int}
        return "".join(
            f" {tile}={step} does not divide {name}={size}."
            for tile, step in sizes.items()
            if step > 0 and (found := _TILE.fullmatch(tile))
            for name, size in sizes.items()
            if name.upper() == found[1].upper() and size % step
        )
