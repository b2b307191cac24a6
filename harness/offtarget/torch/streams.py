"""With no GPU, torch's streams and events, and the calls that make the host wait for them."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from harness.emulate.threads import streams
from harness.emulate.threads.device import DEVICE
from harness.offtarget import compat
from harness.offtarget.torch import own_timing
from harness.offtarget.torch.host_tensors import is_in_host_memory, place_of, tensors_in

INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_WAIT_INSIDE = ("_linalg_eigh", "_linalg_svd", "linalg_eig", "linalg_matrix_exp")
_READS_RESULTS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class CudaStream:
    """Stands in for `torch.cuda.Stream`."""

    device = torch.device("cuda", 0)
    device_index = priority = 0

    def __init__(self, *_args: Any, on_device: streams.Stream | None = None, **_: Any) -> None:
        self.on_device = on_device or streams.Stream(follows_default=False)
        self._outer: list[streams.Stream] = []

    @property
    def cuda_stream(self) -> int:
        return DEVICE.handle_of(self.on_device)

    stream_id = cuda_stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CudaStream) and other.on_device is self.on_device

    def __hash__(self) -> int:
        return id(self.on_device)

    def __enter__(self) -> "CudaStream":
        self._outer.append(DEVICE.stream)
        set_stream(self)
        return self

    def __exit__(self, *_: Any) -> None:
        DEVICE.stream = self._outer.pop()

    def synchronize(self) -> None:
        DEVICE.synchronise("synchronize", self.on_device)

    def query(self) -> bool:
        return DEVICE.has_ended(self.on_device)

    def record_event(self, event: "CudaEvent | None" = None) -> "CudaEvent":
        event = event or CudaEvent()
        event.record(self)
        return event

    def wait_event(self, event: "CudaEvent") -> None:
        DEVICE.make_wait(self.on_device, event.on_device)

    def wait_stream(self, stream: "CudaStream") -> None:
        self.wait_event(stream.record_event())


class CudaEvent:
    """Stands in for `torch.cuda.Event`."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self.on_device = streams.Event()
        self._moment = 0

    @property
    def cuda_event(self) -> int:
        return DEVICE.handle_of(self.on_device)

    def record(self, stream: CudaStream | None = None) -> None:
        self._moment = own_timing.now()
        DEVICE.record(self.on_device, (stream or current()).on_device)

    def wait(self, stream: CudaStream | None = None) -> None:
        (stream or current()).wait_event(self)

    def synchronize(self) -> None:
        DEVICE.synchronise("synchronize", self.on_device)

    def query(self) -> bool:
        return DEVICE.has_ended(self.on_device)

    def elapsed_time(self, end_event: "CudaEvent") -> float:
        return own_timing.elapsed_ms(self._moment, end_event._moment)


def install() -> None:
    stand_ins: dict[str, Callable] = {
        "Stream": CudaStream,
        "ExternalStream": lambda handle, device=None: _with_handle(handle),
        "Event": CudaEvent,
        "current_stream": lambda device=None: current(),
        "default_stream": lambda device=None: _with_handle(0),
        "set_stream": set_stream,
        "stream": _using,
        "synchronize": synchronize,
    }
    for name, stand_in in stand_ins.items():
        setattr(torch.cuda, name, stand_in)
    vars(torch.cuda.streams).update({name: x for name, x in stand_ins.items() if name[0].isupper()})
    compat.replace("raw_stream", lambda device=None: current().cuda_stream)
    # Dynamo keeps a table of torch's functions, in which no two may be the same.
    torch.accelerator.synchronize = lambda device=None: synchronize()
    torch.accelerator.current_stream = lambda device=None: current()  # type: ignore[assignment,return-value]


def current() -> CudaStream:
    return CudaStream(on_device=DEVICE.stream)


def _with_handle(handle: int) -> CudaStream:
    return CudaStream(on_device=DEVICE.stream_at(handle))


def set_stream(stream: CudaStream | None) -> None:
    DEVICE.stream = (stream or current()).on_device


def _using(stream: CudaStream | None) -> AbstractContextManager:
    return stream or nullcontext()


def synchronize(device: Any = None) -> None:
    DEVICE.synchronise("synchronize")


def wait(name: str) -> None:
    """Have the host wait for the current stream, as the call of this name does."""
    DEVICE.synchronise(name, DEVICE.stream)


def reason_to_wait(operator: Any, args: tuple, kwargs: dict) -> str | None:
    """Return the call's name if the host needs a result of it. torch's tags say which do."""
    name = operator.overloadpacket.__name__
    if name in INDEXING:
        indices = tensors_in(args[1])
        # One mask and one number from the host make a `masked_fill`.
        fills = name != "index" and len(indices) == 1 and args[2].numel() == 1
        fills = fills and place_of(args[2]) != "gpu"
        by_mask = any(index.dtype == torch.bool for index in indices)
        # An index that is a list, or on the host, has to be copied.
        waits = not fills if by_mask else any(place_of(index) != "gpu" for index in indices)
    elif name == "copy_":  # of a number, as in `x[0] = 1`
        waits = not args[1].dim() and place_of(args[1]) is None
    elif name == "fill_":
        waits = is_in_host_memory(args[0])
    elif name == "histc":  # With no range it looks for one.
        waits = len(set([*args[2:4], 0, 0][:2])) == 1
    elif name in _WAIT_INSIDE:
        waits = True
    elif name == "_linalg_check_errors":
        name, waits = args[1], True
    else:
        waits = bool(_READS_RESULTS & set(operator.tags)) and not kwargs.get("output_size")
    return None if not waits else "item" if name == "_local_scalar_dense" else name
