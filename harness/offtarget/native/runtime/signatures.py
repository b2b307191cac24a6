"""The C types of the runtime's calls. A method's annotations are its signature.

A plain `int` is a pointer or a size.
"""

import ctypes
import inspect
import struct
from collections.abc import Callable
from enum import IntEnum
from typing import Annotated, Any, get_args

from harness.findings import Finding

Int = Annotated[int, ctypes.c_int]
Long = Annotated[int, ctypes.c_int64]
Double = Annotated[float, ctypes.c_double]
Unsigned = Annotated[int, ctypes.c_uint]


class Dim3(ctypes.Structure):
    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.x, self.y, self.z


class Status(IntEnum):
    """Both vendors number these alike. Each name is the error's text."""

    NO_ERROR = 0
    INVALID_ARGUMENT = 1
    OUT_OF_MEMORY = 2
    INVALID_CONFIGURATION_ARGUMENT = 9
    INVALID_PITCH_ARGUMENT = 12
    INVALID_DEVICE_SYMBOL = 13
    INVALID_DEVICE_ORDINAL = 101
    INVALID_KERNEL_IMAGE = 200
    NO_KERNEL_IMAGE_IS_AVAILABLE = 209
    FILE_NOT_FOUND = 301
    INVALID_RESOURCE_HANDLE = 400
    ILLEGAL_STATE = 401
    NAMED_SYMBOL_NOT_FOUND = 500
    DEVICE_NOT_READY = 600
    TOO_MANY_RESOURCES_REQUESTED_FOR_LAUNCH = 701
    TOO_MANY_BLOCKS_IN_COOPERATIVE_LAUNCH = 720
    OPERATION_NOT_PERMITTED_WHEN_CAPTURING = 900
    OPERATION_FAILED_DUE_TO_A_PREVIOUS_ERROR_DURING_CAPTURE = 901
    OPERATION_WOULD_MERGE_SEPARATE_CAPTURES = 902
    CAPTURE_WAS_NOT_ENDED_IN_THE_STREAM_WHERE_IT_BEGAN = 903
    CAPTURING_STREAM_HAS_UNJOINED_WORK = 904
    DEPENDENCY_CREATED_ON_UNCAPTURED_WORK = 905
    THE_LEGACY_STREAM_WOULD_DEPEND_ON_A_CAPTURING_STREAM = 906
    OPERATION_NOT_PERMITTED_ON_A_CAPTURED_EVENT = 907
    GRAPH_UPDATE_WAS_NOT_PERFORMED = 910
    CLUSTER_MISCONFIGURATION = 912

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


class Refused(Exception):
    """A call returns an error code. `finding` says why."""

    def __init__(self, status: int, finding: Finding, is_harmless: bool = False) -> None:
        self.status, self.finding = status, finding
        self.is_harmless = is_harmless
        """The call had no work to do."""


def c_type_of(method: Callable[..., Any]) -> Any:
    """Return the type of the C function that a method answers."""
    types = [parameter.annotation for parameter in inspect.signature(method).parameters.values()]
    plain = [ctypes.c_uint64 if x is int else (get_args(x) or [x])[-1] for x in types]
    return ctypes.CFUNCTYPE(ctypes.c_long, *plain)


def with_words(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Declare that a function of `*words` takes this many, each a pointer or a whole number."""
    kind = inspect.Parameter.POSITIONAL_ONLY
    words = [inspect.Parameter(f"word_{at}", kind, annotation=int) for at in range(count)]
    vars(function)["__signature__"] = inspect.Signature(words)
    return function


def read(format: str, address: int) -> tuple[int, ...]:
    return struct.unpack(format, ctypes.string_at(address, struct.calcsize(format)))


def write(format: str, address: int, *values: float) -> None:
    ctypes.memmove(address, struct.pack(format, *values), struct.calcsize(format))


def read_text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace") if address else ""


def read_texts(address: int, count: int) -> list[str]:
    """Read an array of C strings."""
    return list(map(read_text, read(f"{count}Q", address))) if address else []
