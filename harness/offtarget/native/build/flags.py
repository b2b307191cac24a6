"""A compiler's flags in one spelling, and what they ask of the board's machine."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.code import tools

_SHORT = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-I",
    "-isystem": "-I",
    "-iquote": "-I",
    "--library-path": "-L",
    "--library": "-l",
    "--pre-include": "--include=",
    "--include": "--include=",
    "-include": "--include=",
    "-std": "-std=",
    "--std": "-std=",
    **{flag: flag for flag in ("-D", "-U", "-I", "-L", "-l")},
}
_SHORT_FOR_NVCC = {
    **_SHORT,
    **{f"--{tool}-options": f"-X{tool}=" for tool in ("compiler", "linker", "ptxas", "nvlink")},
    **{f"-X{tool}": f"-X{tool}=" for tool in ("compiler", "linker", "ptxas", "nvlink")},
    **dict.fromkeys(("-ccbin", "--compiler-bindir"), "-ccbin="),
    **dict.fromkeys(("-rdc", "--relocatable-device-code"), "-rdc="),
    **dict.fromkeys(("-cudart", "--cudart"), "-cudart="),
    **dict.fromkeys(("-Werror", "--Werror"), "-Werror="),
    **dict.fromkeys(("-x", "--x"), "-x="),
}
_NO_LIBRARIES = ("-lineinfo", "-link", "-lib", "-lto", "-ltoir")
_BOARDS_LIBRARY = re.compile(
    r"m|c|dl|rt|pthread|stdc\+\+|gomp|c10\w*|torch\w*|cuda|cudadevrt|culibos|nvidia-ml|nvJitLink"
    r"|(cudart|cublas|cublasLt|cusolver|cusparse|cufft|curand|nvrtc)(_static)?"
    r"|amdhip64|hsa-runtime64|(hip|roc)(blas|blaslt|rtc|solver|sparse|rand|fft)|rccl|MIOpen"
)
_BOARDS_COMPILER = re.compile(r"(/usr/bin/?)?((g\+\+|gcc|c\+\+|cc)(-13)?|clang(\+\+)?-18)?")
_FAILS_ON_WARNINGS = re.compile(r"-Werror|warning-as-error|-pedantic-errors")
_CHANGES_HOST_CODE = re.compile(
    r"(-Xcompiler=)?(-fvisibility=.*|-fno-(exceptions|rtti)|-funsigned-char|-fshort-\w+)"
    r"|-Xcompiler=-include|-std=(?!\w+\+\+(17|20|1z|2a)$).*"
)


def normalised(flags: Sequence[str], is_nvcc: bool) -> list[str]:
    """Join each option to its value, under its short name: `-D NAME` becomes `-DNAME`."""
    joined, words = [], iter(flags)
    short = _SHORT_FOR_NVCC if is_nvcc else _SHORT
    for word in words:
        word = re.sub(r"^-(isystem|iquote)(?=[^=])", "-I", word)
        option, _, value = word.partition("=")
        joined.append(short[option] + (value or next(words, "")) if option in short else word)
    return [item for flag in joined for item in _items(flag)] if is_nvcc else joined


def _items(flag: str) -> Iterator[str]:
    """Split one of nvcc's lists. The host's compiler also preprocesses the device code."""
    listed = re.fullmatch(r"(-[DUIL]|-l|-Xcompiler=|--include=)([^\\\"']+)", flag)
    if not listed:
        yield flag
    elif listed[1] != "-Xcompiler=":
        yield from (listed[1] + item for item in listed[2].split(","))
    else:
        for item in re.findall(r"[^,\s]+", listed[2]):
            yield item if re.match("-[DUI].", item) else listed[1] + item


def with_variables(flags: Sequence[str], is_nvcc: bool) -> list[str]:
    """Add the flags that the submission gives to nvcc or hipcc through the environment."""
    if not is_nvcc:
        return [*flags, *shlex.split(os.environ.get("HIPCC_COMPILE_FLAGS_APPEND", ""))]
    before, after = (
        shlex.split(value) if (value := os.environ.get(name, "")) != machines else []
        for name, machines in tools.NVCC_FLAGS_AT_START.items()
    )
    return [*before, *flags, *after]


def is_for_linker(flag: str) -> bool:
    return flag.startswith(("-L", "-l", "-Xlinker=")) and flag not in _NO_LIBRARIES


def is_strict(flags: Sequence[str]) -> bool:
    """Whether a warning ends the build."""
    return any(map(_FAILS_ON_WARNINGS.search, flags))


def changes_host_code(flags: Sequence[str]) -> bool:
    """Whether host code that is built without these flags may be taken or behave otherwise."""
    return is_strict(flags) or any(map(_CHANGES_HOST_CODE.fullmatch, flags))


def is_relocatable(flags: Sequence[str]) -> bool:
    """Whether nvcc leaves the device code for a link of its own."""
    chosen = [flag for flag in flags if flag.startswith("-rdc=") or flag in ("-dc", "--device-c")]
    return bool(chosen) and chosen[-1] != "-rdc=false"


def unknown_on_board(flags: Sequence[str]) -> str | None:
    """Name a library or a compiler that the flags ask for, and that the board may not have."""
    for flag in flags:
        if flag.startswith("-l") and is_for_linker(flag):
            name = re.sub(r"^:lib|\.(so|a)\b.*", "", flag[2:])
            if not _BOARDS_LIBRARY.fullmatch(name):
                return f"the library {name}"
        elif flag.startswith("-ccbin=") and not _BOARDS_COMPILER.fullmatch(flag[7:]):
            return f"the compiler {Path(flag[7:]).name}"
    return None
