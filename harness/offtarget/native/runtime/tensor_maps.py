"""The driver's calls that write a tensor map."""

import ctypes

from harness.emulate.threads.tensor_maps import MOST_AXES, Tiling
from harness.offtarget import devices
from harness.offtarget.native import codes
from harness.offtarget.native.runtime.signatures import Int, Refused, Status, Unsigned, read, write


def encode(tiling: Tiling) -> bytes:
    """Return a tensor map, or raise `Refused` as the board's driver would."""
    if reason := next(tiling.faults(has_narrow_types=devices.target().version >= (10, 0)), None):
        raise _refused("cuTensorMapEncodeTiled", reason)
    return tiling.encoded()


class TensorMapCalls:
    def on_tensor_map_encode_tiled(
        self,
        out: int,
        type: Int,
        rank: Unsigned,
        address: int,
        sizes: int,
        strides: int,
        box: int,
        steps: int,
        interleave: Int,
        swizzle: Int,
        l2_promotion: Int,
        fill: Int,
    ) -> None:
        rank *= rank <= MOST_AXES
        if not all((out, sizes, box, steps, strides)):
            raise _refused("cuTensorMapEncodeTiled", "one of its pointers is null")
        arrays = (
            *(read(f"{rank}Q", sizes), read(f"{max(rank - 1, 0)}Q", strides)),
            *(read(f"{rank}I", box), read(f"{rank}I", steps)),
        )
        encoded = encode(Tiling(type, address, *arrays, interleave, swizzle, l2_promotion, fill))
        ctypes.memmove(out, encoded, len(encoded))

    def on_tensor_map_replace_address(self, out: int, address: int) -> None:
        if address % 16:
            raise _refused("cuTensorMapReplaceAddress", "the address must be a multiple of 16")
        write("Q", out, address)


def _refused(call: str, reason: str) -> Refused:
    return Refused(Status.INVALID_ARGUMENT, codes.bad_call(f"{call} refuses the map: {reason}"))
