"""What a call of the vendor's runtime passes: addresses to read and fill, and a status."""

import ctypes
import struct
from enum import IntEnum


class Status(IntEnum):
    """Both vendors number these alike."""

    NO_ERROR = 0
    INVALID_ARGUMENT = 1
    INVALID_CONFIGURATION_ARGUMENT = 9
    INVALID_KERNEL_IMAGE = 200
    FILE_NOT_FOUND = 301
    INVALID_RESOURCE_HANDLE = 400
    NAMED_SYMBOL_NOT_FOUND = 500


def read(format: str, address: int) -> tuple[int, ...]:
    return struct.unpack(format, ctypes.string_at(address, struct.calcsize(format)))


def write(format: str, address: int, *values: int) -> None:
    ctypes.memmove(address, struct.pack(format, *values), struct.calcsize(format))


def read_text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="replace") if address else ""


def read_texts(address: int, count: int) -> list[str]:
    """Read an array of C strings. `count` is an `int`, so only the word's low half is set."""
    return list(map(read_text, read(f"{count % 2**32}Q", address))) if address else []
