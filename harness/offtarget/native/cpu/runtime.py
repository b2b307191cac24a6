"""The vendor's runtime library, as the submission's host code calls it.

A method answers `cudaName` and `hipName`, and takes the call's arguments as machine words. Any
other call of the runtime or of a library such as cuBLAS is `unchecked` by name.
"""

import ctypes
import re
import struct
from collections.abc import Callable

from harness import trace
from harness.emulate.checks import faults
from harness.offtarget import devices, launch
from harness.offtarget.native import codes
from harness.offtarget.native.build.lines import place_of_call
from harness.offtarget.native.build.names import short_name
from harness.offtarget.native.cpu import launches, memory
from harness.offtarget.native.cpu.code_objects import CodeObjects
from harness.offtarget.native.cpu.hiprtc import Hiprtc
from harness.offtarget.native.cpu.launches import Function, Shape
from harness.offtarget.native.cpu.program import Program, Unmodelled, Variable, same_symbol
from harness.offtarget.native.cpu.words import Status, read, write

_DONE_ALREADY = re.compile(
    r"RegisterFatBinaryEnd|UnregisterFatBinary|(Device|Stream|Event)Synchronize|SetDevice"
    r"|(Func|Device)Set(CacheConfig|SharedMemConfig)|Event(Create|Record|Destroy)"
)
_ALIASES = {
    "HostAlloc": "MallocHost",
    "HostMalloc": "MallocHost",
    "MallocManaged": "MallocHost",
    "FreeHost": "Free",
    "HostFree": "Free",
    "GetErrorName": "GetErrorString",
}
_TO_DEVICE, _FROM_DEVICE = (1, 3), (2, 3)
_MAX_DYNAMIC_SHARED = 8
_OVERLAPS_LAST_KERNEL = 6
_COPIED_UNDER_CHECK = 1 << 20
_TEXTS = {x: ctypes.create_string_buffer(x.name.lower().replace("_", " ").encode()) for x in Status}


class Runtime:
    def __init__(self) -> None:
        self.unregistered: dict[str, Program] = {}
        """The device code of the library that is being loaded, by its tag."""
        self._programs: list[Program] = []
        self._functions: dict[int, tuple[Program, str]] = {}
        self._found: dict[int, Function] = {}
        self._variables: dict[int, tuple[Program, str]] = {}
        self._configurations: list[bytes] = []
        self._last_error = Status.NO_ERROR
        self._hiprtc = Hiprtc()
        self._code_objects = CodeObjects(self._hiprtc)

    def call(self, symbol: str, words: list[int]) -> int:
        name = re.sub(r"^_*(cuda|hip)(?=[A-Z])|(Async|WithFlags)?(_spt|_ptsz|_ptds)?$", "", symbol)
        if _DONE_ALREADY.fullmatch(name):
            return Status.NO_ERROR
        name = re.sub("(?<=.)(?=[A-Z])", "_", _ALIASES.get(name, name)).lower()
        owners = {"hiprtc": self._hiprtc, "module": self._code_objects}
        owner = owners.get(name.partition("_")[0], self)
        method: Callable[..., int | None] | None = getattr(owner, f"on_{name}", None)
        if not method:
            # One product takes a dozen calls of hipBLASLt, which need not each be named.
            raise Unmodelled("hipBLASLt" if symbol.startswith("hipblasLt") else symbol)
        result = method(*words[: method.__code__.co_argcount - 1]) or Status.NO_ERROR
        return self._fail(Status(result)) if result and owner is self._code_objects else result

    def after_call(self) -> None:
        """HIP keeps a module's error until it is read, and torch reads it after its launches."""
        self._hiprtc.has_just_failed = False
        if self._last_error >= Status.INVALID_KERNEL_IMAGE:
            error = _TEXTS[Status(self.on_get_last_error())].value.decode()
            reason = f"it leaves HIP's error `{error}` unread, so torch may raise it on the board"
            trace.report(codes.not_run(f"{reason}. Call hipGetLastError after a failed load"))

    def on_register_fat_binary(self, wrapper: int) -> int:
        tag = ctypes.string_at(read("Q", wrapper + 8)[0]).decode()
        self._programs.append(self.unregistered.pop(tag))
        return len(self._programs)

    def on_register_function(self, handle: int, stub: int, _: int, symbol: int) -> None:
        self._functions[stub] = self._programs[handle - 1], ctypes.string_at(symbol).decode()

    def on_register_var(self, handle: int, shadow: int, _: int, symbol: int) -> None:
        self._variables[shadow] = self._programs[handle - 1], ctypes.string_at(symbol).decode()

    def on_push_call_configuration(
        self, xy: int, z: int, block_xy: int, block_z: int, shared: int
    ) -> None:
        self._configurations.append(struct.pack("5Q", xy, z, block_xy, block_z, shared))

    def on_pop_call_configuration(self, grid: int, block: int, shared: int, stream: int) -> None:
        saved = self._configurations.pop()
        for place, content in ((grid, saved[:12]), (block, saved[16:28]), (shared, saved[32:])):
            ctypes.memmove(place, content, len(content))
        write("Q", stream, 0)

    def on_launch_kernel(
        self, stub: int, xy: int, z: int, block_xy: int, block_z: int, arguments: int, shared: int
    ) -> int:
        sizes = struct.unpack("8I", struct.pack("4Q", xy, z, block_xy, block_z))
        return self._launch(stub, Shape(sizes[:3], sizes[4:7], shared), arguments)

    def on_launch_kernel_ex_c(self, configuration: int, stub: int, arguments: int) -> int:
        *sizes, shared, _, attributes, count = read("6I3QI", configuration)
        # With an overlap, the result depends on where the kernel waits. A library's does it right.
        only_overlaps = count == 1 and read("I", attributes)[0] == _OVERLAPS_LAST_KERNEL
        if count and not (only_overlaps and self._function(stub).is_a_librarys):
            raise Unmodelled("a launch attribute")
        return self._launch(stub, Shape(tuple(sizes[:3]), tuple(sizes[3:]), shared), arguments)

    def on_func_set_attribute(self, stub: int, attribute: int, value: int) -> int:
        function, value = self._function(stub), value % 2**32
        if attribute % 2**32 == _MAX_DYNAMIC_SHARED:
            gpu = devices.target()
            if value + function.kernel.figures.shared_bytes > gpu.shared_bytes:
                asked = f"{short_name(function.symbol)} asks for {value:,} bytes of shared memory"
                trace.report(
                    codes.bad_launch(f"{place_of_call()}: {asked}, more than the {gpu.name} has.")
                )
                return self._fail(Status.INVALID_ARGUMENT)
            function.dynamic_limit = value
        return Status.NO_ERROR

    def on_func_get_attributes(self, out: int, stub: int) -> None:
        _require_nvidia("hipFuncGetAttributes")
        function = self._function(stub)
        figures = function.kernel.figures
        source = int(re.findall(r"\.target sm_(\d+)", function.program.code.text)[0])
        sizes = figures.shared_bytes, 0, figures.spills * 4
        versions = source, int(figures.target.removeprefix("sm_"))
        write("3Q4i", out, *sizes, function.kernel.most_threads, figures.registers, *versions)

    def on_occupancy_max_active_blocks_per_multiprocessor(
        self, out: int, stub: int, threads: int, shared: int
    ) -> None:
        _require_nvidia("hipOccupancyMaxActiveBlocksPerMultiprocessor")
        write("i", out, self._function(stub).occupancy(threads % 2**32, shared))

    def on_malloc(self, out: int, size: int) -> None:
        write("Q", out, memory.allocate(size, "gpu", f"a {size:,}-byte allocation"))
        memory.guard_from_host()

    def on_malloc_host(self, out: int, size: int) -> None:
        write("Q", out, memory.allocate(size, None, f"a {size:,}-byte allocation"))

    def on_free(self, address: int) -> int:
        return self._fail(Status.INVALID_ARGUMENT) if address and not memory.free(address) else 0

    def on_memset(self, address: int, value: int, size: int) -> int:
        if not self._reaches(address, size, "a memset writes", on_device=True):
            return self._fail(Status.INVALID_ARGUMENT)
        if _moves_data(size):
            ctypes.memset(address, value % 256, size)
        return Status.NO_ERROR

    def on_memcpy(self, to: int, source: int, size: int, kind: int) -> int:
        kind %= 2**32
        if kind not in _TO_DEVICE:
            launches.note_read_back()
        if not (
            self._reaches(to, size, "a copy writes", kind in _TO_DEVICE)
            and self._reaches(source, size, "a copy reads", kind in _FROM_DEVICE)
        ):
            return self._fail(Status.INVALID_ARGUMENT)
        if _moves_data(size):
            ctypes.memmove(to, source, size)
        return Status.NO_ERROR

    def on_memcpy_to_symbol(self, shadow: int, source: int, size: int, offset: int) -> int:
        return self.on_memcpy(self._variable(shadow).address + offset, source, size, _TO_DEVICE[0])

    def on_memcpy_from_symbol(self, to: int, shadow: int, size: int, offset: int) -> int:
        return self.on_memcpy(to, self._variable(shadow).address + offset, size, _FROM_DEVICE[0])

    def on_get_symbol_address(self, out: int, shadow: int) -> None:
        write("Q", out, self._variable(shadow).address)

    def on_get_device(self, out: int) -> None:
        write("i", out, 0)

    def on_get_device_count(self, out: int) -> None:
        write("i", out, 1)

    def on_peek_at_last_error(self) -> int:
        return self._last_error

    def on_get_last_error(self) -> int:
        error, self._last_error = self._last_error, Status.NO_ERROR
        return error

    def on_get_error_string(self, status: int) -> int:
        return ctypes.addressof(_TEXTS.get(status % 2**32, _TEXTS[Status.INVALID_ARGUMENT]))  # type: ignore[call-overload]

    def _fail(self, status: Status) -> Status:
        self._last_error = status
        return status

    def _launch(self, stub: int, shape: Shape, arguments: int) -> int:
        if launches.start(self._function(stub), shape, arguments):
            return Status.NO_ERROR
        return self._fail(Status.INVALID_CONFIGURATION_ARGUMENT)

    def _function(self, stub: int) -> Function:
        if stub not in self._found:
            program, wanted = self._functions[stub]
            if not (symbol := same_symbol(wanted, list(program.code.kernels))):
                raise Unmodelled(f"{short_name(wanted)}, which nvcc and clang name differently")
            self._found[stub] = Function(program, symbol)
        return self._found[stub]

    def _variable(self, shadow: int) -> Variable:
        program, symbol = self._variables[shadow]
        variable = program.variable(symbol)
        memory.note_variable(variable.address, variable.bytes or 0, variable.name)
        return variable

    def _reaches(self, address: int, size: int, action: str, on_device: bool) -> bool:
        """Whether the range lies in one allocation. Memory of the host's own is taken on trust."""
        if not size or not _moves_data(size):
            return True
        allocation = memory.holding(address)
        if on_device and (not allocation or allocation.place == "host"):
            launch.abandon(
                codes.WRONG_SIDE(f"{place_of_call()}: {action} memory that is not the GPU's.")
            )
        elif allocation and (excess := address + size - allocation.address - allocation.bytes) > 0:
            code = faults.STRAY_WRITE if "writes" in action else faults.STRAY_READ_USED
            past = f"{excess:,} bytes past the end of {allocation.name}"
            launch.abandon(code(f"{place_of_call()}: {action} {past}."))
        else:
            return True
        return False


def _moves_data(size: int) -> bool:
    """Under `check` tensors are only outlines, but a small copy may set a constant for later."""
    if launch.runs_kernels():
        return not launch.was_skipped()
    return size <= _COPIED_UNDER_CHECK


def _require_nvidia(name: str) -> None:
    if devices.target().vendor != "nvidia":
        raise Unmodelled(name)
