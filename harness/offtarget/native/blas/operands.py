"""A library's matrices in the GPU's memory, and the call that works on them."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise, product, repeat, starmap, takewhile
from operator import attrgetter

import torch
from torch import Tensor

from harness import overtime, trace
from harness.emulate.checks import faults
from harness.emulate.threads.captures import CaptureError
from harness.emulate.threads.codes import WRONG_SIDE
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.memory import Allocation
from harness.emulate.threads.program import Unmodelled
from harness.emulate.threads.streams import Use
from harness.findings import Code, Severity
from harness.offtarget import launch, work
from harness.offtarget.callers import running_place
from harness.offtarget.compat import DisableAutocast
from harness.offtarget.native.runtime.answers import as_the_runtime
from harness.offtarget.native.runtime.queueing import enqueue
from harness.offtarget.native.runtime.signatures import Refused, read
from harness.offtarget.torch import graph_memory, sums
from harness.offtarget.torch.host_tensors import unseen

LIBRARY_REFUSES = Code(
    "library-call",
    Severity.ERROR,
    "cuBLAS or cuSOLVER refuses a call's arguments, returns an error code and does nothing.",
    "Fix the argument that the message names, and check the status of every call.",
)
EMULATED = Code(
    "library-emulated",
    Severity.NOTE,
    "torch did the sums of cuBLAS or cuSOLVER on the CPU, so their last bits differ on a GPU.",
    "Nothing, unless the result is at the very edge of the tolerance.",
)

DATA_TYPES = {
    0: torch.float32,
    1: torch.float64,
    2: torch.float16,
    3: torch.int8,
    10: torch.int32,
    14: torch.bfloat16,
    28: torch.float8_e4m3fn,
    29: torch.float8_e5m2,
    33: torch.float4_e2m1fn_x2,
}
"""By `cudaDataType`."""


class Blas(IntEnum):
    NOT_INITIALIZED = 1
    INVALID_VALUE = 7
    INTERNAL_ERROR = 14
    NOT_SUPPORTED = 15


class Solver(IntEnum):
    INVALID_VALUE = 3
    INTERNAL_ERROR = 7


class _Stray(Exception):
    """An operand lies where it may not. Its arguments are a finding's code and the reason."""


def require(holds: object, reason: str, status: int = Blas.INVALID_VALUE) -> None:
    if not holds:
        place = running_place()
        raise Refused(status, LIBRARY_REFUSES(f"{place}: {reason}.", place))


def forbid_capture(call: str, status: int) -> None:
    """For a call that allocates or waits. It spoils a capture, and then has this status."""
    try:
        DEVICE.captures.allow_unsafe_call(call)
    except CaptureError as error:
        require(False, str(error), status)


def type_of(number: int) -> torch.dtype:
    if number not in DATA_TYPES:
        raise Unmodelled(f"a library's data type {number}")
    return DATA_TYPES[number]


@dataclass(frozen=True)
class Operand:
    """A batch of matrices. Strides count elements."""

    name: str
    address: int
    dtype: torch.dtype
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]
    writes: bool = False
    is_table: bool = False
    """The address is that of an array of pointers, one to each matrix."""

    @property
    def written(self) -> "Operand":
        return replace(self, writes=True)

    @property
    def transposed(self) -> "Operand":
        (count, rows, columns), (step, down, across) = self.shape, self.strides
        return replace(self, shape=(count, columns, rows), strides=(step, across, down))

    def batched(self, count: int, stride: int | None = None) -> "Operand":
        """With no stride, the address is that of a table of pointers."""
        require(count >= 0, f"a batch has {count} matrices")
        shape, strides = (count, *self.shape[1:]), (stride or 0, *self.strides[1:])
        return replace(self, shape=shape, strides=strides, is_table=stride is None)

    def parts(self) -> list["Operand"]:
        """Return it in pieces that each lie in one allocation."""
        if not self.is_table:
            return [self]
        one = replace(self, shape=(1, *self.shape[1:]), is_table=False)
        return [replace(one, address=at) for at in read(f"{self.shape[0]}Q", self.address)]

    def use(self, name: str = "memory") -> Use:
        size = self.dtype.itemsize
        axes = *zip(self.shape, (step * size for step in self.strides), strict=True), (size, 1)
        return Use.strided(self.address, axes, self.writes, name)

    def view(self) -> Tensor:
        if 0 in self.shape:
            return torch.empty(self.shape, dtype=self.dtype)
        memory = (ctypes.c_ubyte * self.use().bytes).from_address(self.address)
        flat = torch.frombuffer(memory, dtype=torch.uint8).view(self.dtype)
        return flat.as_strided(self.shape, self.strides)


def matrix(
    name: str, address: int, dtype: torch.dtype, rows: int, columns: int, leading: int,
    operation: int = 0, status: int = Blas.INVALID_VALUE,
) -> Operand:  # fmt: skip
    """Return a column-major matrix that has these sizes after its `cublasOperation_t`."""
    require(operation in (0, 1, 2), f"{operation} is no operation for {name}", status)
    if operation:
        return matrix(name, address, dtype, columns, rows, leading, 0, status).transposed
    require(min(rows, columns) >= 0, f"{name} is said to be {rows} by {columns}", status)
    short = f"{name} has {rows} rows, but its leading dimension is {leading}"
    require(leading >= max(1, rows), short, status)
    return Operand(name, address, dtype, (1, rows, columns), (0, 1, leading))


def array(name: str, address: int, dtype: torch.dtype, count: int = 1, step: int = 1) -> Operand:
    """Return a vector, as a matrix of one column."""
    return Operand(name, address, dtype, (1, max(count, 0), 1), (0, step, 0))


def start(
    name: str,
    stream: int,
    operands: Sequence[Operand | Tensor | None],
    compute: Callable[..., object],
    settings: object = "",
    is_product: bool = False,
) -> None:
    """Launch a routine. `compute` gets a tensor for each operand, and fills the written ones."""
    on_gpu = [one for one in operands if isinstance(one, Operand)]
    arguments: dict[str, trace.Argument] = {
        str(position): _described(one) for position, one in enumerate(operands)
    }
    described = trace.Launch("cuda", name, arguments | {"settings": str(settings)})

    @as_the_runtime()
    def emulate() -> None:
        trace.report(EMULATED("torch did the sums of its cuBLAS or cuSOLVER calls on the CPU."))
        trace.current.summed_in_own_order = True
        if launch.was_skipped():
            return
        allocations = DEVICE.memory.allocations()
        try:
            uses = {one: _uses_of(name, one, allocations) for one in on_gpu}
        except _Stray as stray:
            (code, reason), place = stray.args, work.place_of_task()
            launch.abandon(code(f"{place}: {reason}.", place))
            return
        if is_product:
            _report_overlap(name, uses)
        enqueue(name, [use for each in uses.values() for use in each])
        with unseen(), DisableAutocast(), overtime.excused(0), sums.in_full_fp32():
            _compute_on(operands, compute)

    addresses = (one.address.to_bytes(8, "little") for one in on_gpu)
    graph_memory.hold_addresses(addresses, DEVICE.stream_at(stream))
    launch.start(lambda: launch.Request(described), emulate=emulate, stream=stream)


def _described(operand: Operand | Tensor | None) -> str:
    if isinstance(operand, Operand):
        dtype = str(operand.dtype).removeprefix("torch.")
        return f"{trace.TensorType(dtype, operand.shape)} by {list(operand.strides)}"
    with unseen():
        return str(operand if operand is None else operand.item())


def _compute_on(
    operands: Sequence[Operand | Tensor | None], compute: Callable[..., object]
) -> None:
    tensors: list[Tensor | None] = []
    scattered: list[tuple[Tensor, Tensor]] = []
    for one in operands:
        if not isinstance(one, Operand):
            tensors.append(one)
        elif not one.is_table or 0 in one.shape:
            tensors.append(one.view())
        else:
            views = [part.view() for part in one.parts()]
            tensors.append(gathered := torch.cat(views))
            scattered += zip(views, gathered, strict=True) if one.writes else ()
    compute(*tensors)
    for view, values in scattered:
        view.copy_(values)


def _uses_of(routine: str, operand: Operand, allocations: list[Allocation]) -> list[Use]:
    """Return the memory that an operand takes, or raise `_Stray`."""
    if 0 in operand.shape:
        return []
    if operand.is_table:
        name, count = f"the pointers to {operand.name}", operand.shape[0]
        table = _uses_of(routine, array(name, operand.address, torch.int64, count), allocations)
        parts = [_uses_of(routine, part, allocations)[0] for part in operand.parts()]
        _refuse_overlap(routine, operand, pairwise(sorted(parts, key=attrgetter("address"))))
        return table + parts
    if min(operand.strides) < 0:
        raise Unmodelled(f"{routine} with a negative stride")
    home = next((x for x in allocations if 0 <= operand.address - x.address < x.bytes), None)
    action = f"{routine} {'writes' if operand.writes else 'reads'} {operand.name}"
    if not home or home.side == "host":
        raise _Stray(WRONG_SIDE, f"{action} in memory that is not the GPU's")
    use = operand.use(home.name)
    if (excess := use.address + use.bytes - home.address - home.bytes) > 0:
        code = faults.STRAY_WRITE if operand.writes else faults.STRAY_READ_USED
        raise _Stray(code, f"{action} to {excess:,} bytes past the end of {home.name}")
    (count, *sizes), step = operand.shape, operand.strides[0] * operand.dtype.itemsize
    first = replace(operand, shape=(1, sizes[0], sizes[1])).use()
    near = takewhile(lambda at: at * step < first.bytes, range(1, count))
    others = (replace(first, address=first.address + at * step) for at in near)
    _refuse_overlap(routine, operand, zip(repeat(first), others))
    return [use]


def _refuse_overlap(routine: str, operand: Operand, matrices: Iterable[tuple[Use, Use]]) -> None:
    if operand.writes and any(starmap(Use.clashes_with, matrices)):
        raise _Stray(faults.RACE, f"{routine} writes a batch of {operand.name} that overlap")


def _report_overlap(routine: str, uses: dict[Operand, list[Use]]) -> None:
    """Report a product that is written over one of its factors."""
    for result, factor in product(uses, repeat=2):
        pairs = map(Use.clashes_with, uses[result], uses[factor])
        if result.writes and factor.name in ("A", "B") and any(pairs):
            place = work.place_of_task()
            overlap = f"writes {result.name} over {factor.name}, which it is still reading"
            trace.report(faults.RACE(f"{place}: {routine} {overlap}.", place))
