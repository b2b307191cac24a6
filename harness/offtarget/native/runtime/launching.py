"""The runtime's calls that register a library's kernels and variables, and that launch kernels."""

import ctypes
from dataclasses import replace
from math import prod

from harness.code.symbols import short_name
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.memory import Allocation
from harness.emulate.threads.program import Unmodelled, same_symbol
from harness.emulate.threads.ptx.program import PtxModule
from harness.gpus import MOST_THREADS
from harness.offtarget import devices
from harness.offtarget.native import codes
from harness.offtarget.native.runtime import copies, kernels
from harness.offtarget.native.runtime.kernels import HostKernel, LoadedCode, Shape
from harness.offtarget.native.runtime.signatures import (
    Dim3,
    Int,
    Refused,
    Status,
    read,
    read_text,
    write,
)

# cudaFuncAttribute and cudaLaunchAttributeID. The driver numbers its own alike.
_MAX_DYNAMIC_SHARED, _CARVE_OUT, _LARGE_CLUSTERS, _CLUSTER_POLICY = 8, 9, 14, 15
_COOPERATIVE, _CLUSTER, _OVERLAPS_LAST_KERNEL = 2, 4, 6
_ONLY_HINTS = {0, 1, 3, 5, 8, 9, 10, 14}
_ATTRIBUTE_BYTES = 72
_FUNCTION_ATTRIBUTES = "3Q7i92x"


def set_attribute(kernel: HostKernel, attribute: int, value: int) -> None:
    if attribute == _MAX_DYNAMIC_SHARED:
        kernel.allow_dynamic_shared(value)
    elif attribute == _LARGE_CLUSTERS:
        kernel.bounds = replace(kernel.bounds, largest_cluster=16 if value else 8)
    elif attribute == _CARVE_OUT and not -1 <= value <= 100:
        reason = f"the carve-out of {kernel.name} is set to {value:,}, but it is a percentage"
        raise Refused(Status.INVALID_ARGUMENT, codes.bad_call(reason))
    elif attribute not in (_CARVE_OUT, _CLUSTER_POLICY):
        raise Unmodelled(f"the function attribute {attribute}")


def with_attributes(shape: Shape, kernel: HostKernel, attributes: list[int]) -> Shape:
    """Return a launch's shape, given the address of each of its attributes."""
    for number, *words in (read("I4x3I", address) for address in attributes):
        if number == _CLUSTER:
            shape = replace(shape, cluster=tuple(words))
        elif number == _COOPERATIVE:
            shape = replace(shape, is_cooperative=bool(words[0]))
        elif number == _OVERLAPS_LAST_KERNEL:
            # A library's kernel waits where it must.
            shape = replace(shape, overlaps_last=bool(words[0]) and not kernel.is_a_librarys)
        elif number not in _ONLY_HINTS or devices.target().vendor == "amd":
            raise Unmodelled(f"the launch attribute {number}")
    return shape


def read_configuration(address: int, kernel: HostKernel) -> tuple[Shape, int]:
    """Return the shape and the stream that a `cudaLaunchConfig_t` holds."""
    *sizes, shared, stream, first, count = read("6I3QI", address)
    attributes = [first + index * _ATTRIBUTE_BYTES for index in range(count)]
    shape = Shape(tuple(sizes[:3]), tuple(sizes[3:]), shared)
    return with_attributes(shape, kernel, attributes), stream


class KernelCalls:
    def __init__(self, unregistered: dict[str, LoadedCode]) -> None:
        """`unregistered` has the library's device code, by its tag."""
        self._unregistered = unregistered
        self._codes: list[LoadedCode] = []
        self._symbols: dict[int, tuple[LoadedCode, str]] = {}
        """By the address of a kernel's stub, or of a variable's shadow on the host."""
        self._kernels: dict[int, HostKernel] = {}
        self._configurations: list[tuple[bytes, bytes, int, int]] = []

    def on_register_fat_binary(self, wrapper: int) -> int:
        self._codes.append(self._unregistered.pop(read_text(read("Q", wrapper + 8)[0])))
        return len(self._codes)

    def on_register_function(self, handle: int, address: int, _: int, symbol: int) -> None:
        self._symbols[address] = self._codes[handle - 1], read_text(symbol)

    on_register_var = on_register_function

    def on_push_call_configuration(self, grid: Dim3, block: Dim3, shared: int, stream: int) -> None:
        self._configurations.append((bytes(grid), bytes(block), shared, stream))

    def on_pop_call_configuration(self, grid: int, block: int, shared: int, stream: int) -> None:
        saved = self._configurations.pop()
        ctypes.memmove(grid, saved[0], len(saved[0]))
        ctypes.memmove(block, saved[1], len(saved[1]))
        write("Q", shared, saved[2])
        write("Q", stream, saved[3])

    def on_launch_kernel(
        self, stub: int, grid: Dim3, block: Dim3, arguments: int, shared: int, stream: int
    ) -> None:
        self._launch(stub, Shape(grid.sizes, block.sizes, shared), arguments, stream)

    def on_launch_cooperative_kernel(
        self, stub: int, grid: Dim3, block: Dim3, arguments: int, shared: Int, stream: int
    ) -> None:
        self._launch(stub, Shape(grid.sizes, block.sizes, shared, None, True), arguments, stream)

    def on_launch_kernel_ex_c(self, configuration: int, stub: int, arguments: int) -> None:
        shape, stream = read_configuration(configuration, self.kernel_at(stub))
        self._launch(stub, shape, arguments, stream)

    def on_func_set_attribute(self, stub: int, attribute: Int, value: Int) -> None:
        set_attribute(self.kernel_at(stub), attribute, value)

    def on_func_get_attributes(self, out: int, stub: int) -> None:
        kernel = self.kernel_at(stub)
        if not isinstance(kernel.module, PtxModule):
            raise Unmodelled("hipFuncGetAttributes")
        figures, bounds = kernel.figures, kernel.bounds
        fitting = (size for size in range(MOST_THREADS, 0, -32) if kernel.occupancy(size, 0))
        write(
            _FUNCTION_ATTRIBUTES,
            out,
            *(figures.shared_bytes, 0, figures.spills * 4),
            *(min(bounds.most_threads, next(fitting, 0)), figures.registers),
            *(kernel.module.code.target, int(figures.target.removeprefix("sm_"))),
            *(0, bounds.most_dynamic_shared or 0, -1),
        )

    def on_occupancy_max_active_blocks_per_multiprocessor(
        self, out: int, stub: int, threads: Int, shared: int
    ) -> None:
        kernel = self.kernel_at(stub)
        if (allowed := kernel.bounds.most_dynamic_shared) is None:
            raise Unmodelled("hipOccupancyMaxActiveBlocksPerMultiprocessor")
        fits = shared <= allowed and threads <= MOST_THREADS
        write("i", out, kernel.occupancy(threads, shared) * fits)

    on_occupancy_max_active_blocks_per_multiprocessor_with_flags = (
        on_occupancy_max_active_blocks_per_multiprocessor
    )

    def on_occupancy_max_active_clusters(self, out: int, stub: int, configuration: int) -> None:
        """A real card holds somewhat fewer large clusters, since each must lie in one GPC."""
        kernel = self.kernel_at(stub)
        shape, _ = read_configuration(configuration, kernel)
        blocks = kernel.occupancy(prod(shape.block), shape.dynamic_shared)
        size = prod(shape.cluster or kernel.bounds.exact_cluster or ())
        write("i", out, blocks * devices.target().compute_units // size)

    def on_memcpy_to_symbol(self, shadow: int, source: int, size: int, offset: int) -> None:
        copies.copy(self._variable(shadow).address + offset, source, size, copies.TO_DEVICE, None)

    def on_memcpy_to_symbol_async(
        self, shadow: int, source: int, size: int, offset: int, _kind: Int, stream: int
    ) -> None:
        copies.copy(self._variable(shadow).address + offset, source, size, copies.TO_DEVICE, stream)

    def on_memcpy_from_symbol(self, to: int, shadow: int, size: int, offset: int) -> None:
        copies.copy(to, self._variable(shadow).address + offset, size, copies.FROM_DEVICE, None)

    def on_memcpy_from_symbol_async(
        self, to: int, shadow: int, size: int, offset: int, _kind: Int, stream: int
    ) -> None:
        copies.copy(to, self._variable(shadow).address + offset, size, copies.FROM_DEVICE, stream)

    def on_get_symbol_address(self, out: int, shadow: int) -> None:
        write("Q", out, self._variable(shadow).address)

    def on_get_symbol_size(self, out: int, shadow: int) -> None:
        write("Q", out, self._variable(shadow).bytes)

    def _launch(self, stub: int, shape: Shape, arguments: int, stream: int) -> None:
        kernel = self.kernel_at(stub)
        kernels.start(kernel, shape, kernel.values_at(arguments), stream)

    def stub_of(self, kernel: HostKernel) -> int:
        stubs = [stub for stub, known in self._kernels.items() if known is kernel]
        if not stubs:
            raise Unmodelled("the node of another library's kernel")
        return stubs[0]

    def kernel_at(self, stub: int) -> HostKernel:
        if stub not in self._kernels:
            loaded, wanted = self._symbols[stub]
            if not (symbol := same_symbol(wanted, list(loaded.code.kernels))):
                raise Unmodelled(f"{short_name(wanted)}, which nvcc and clang name differently")
            self._kernels[stub] = loaded.kernel(symbol)
        return self._kernels[stub]

    def _variable(self, shadow: int) -> Allocation:
        if shadow not in self._symbols:
            for loaded in self._codes:
                loaded.refuse_managed()
            reason = "a symbol is named by something other than the variable itself"
            raise Refused(Status.INVALID_DEVICE_SYMBOL, codes.bad_call(reason))
        loaded, symbol = self._symbols[shadow]
        variable = loaded.module.variable(symbol)
        allocation = Allocation(variable.address, variable.bytes or 0, None, variable.name)
        DEVICE.memory.add_variable(allocation)
        return allocation
