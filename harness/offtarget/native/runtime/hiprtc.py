"""hiprtc, as the submission's host code calls it. A method answers `hiprtcName`."""

import ctypes
import re
from dataclasses import dataclass, field

from harness import trace
from harness.findings import Severity
from harness.offtarget import missed_paths
from harness.offtarget.native.build.hiprtc import Source, compile_source
from harness.offtarget.native.build.units import DeviceCode
from harness.offtarget.native.codes import BuildError
from harness.offtarget.native.runtime.signatures import Int, read_text, read_texts, write

_INVALID_INPUT, _COMPILATION, _NAME_NOT_VALID = 3, 6, 10
_TEXTS = {
    0: b"HIPRTC_SUCCESS",
    _INVALID_INPUT: b"HIPRTC_ERROR_INVALID_INPUT",
    _COMPILATION: b"HIPRTC_ERROR_COMPILATION",
    _NAME_NOT_VALID: b"HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID",
}
_IMAGE = re.compile(rb"kettle: hiprtc program (\d+)")


@dataclass
class _Program:
    source: Source
    code: DeviceCode | None = None
    image: bytes = b""
    """What stands for its binary. It has one, but no code, if only the board can compile it."""
    log: bytes = b""
    symbols: dict[str, bytes] = field(default_factory=dict)


class Hiprtc:
    def __init__(self) -> None:
        self._programs: list[_Program] = []
        self.has_just_failed = False

    def code_at(self, image: int) -> DeviceCode | None:
        """Return the code whose image lies at this address."""
        found = _IMAGE.fullmatch(ctypes.string_at(image))
        return self._programs[int(found[1]) - 1].code if found else None

    def on_hiprtc_create_program(
        self, out: int, text: int, _name: int, count: Int, headers: int, names: int
    ) -> int:
        if not read_text(text):
            return _INVALID_INPUT
        own = dict(zip(read_texts(names, count), read_texts(headers, count), strict=True))
        self._programs.append(_Program(Source(read_text(text), own)))
        write("Q", out, len(self._programs))
        return 0

    def on_hiprtc_add_name_expression(self, handle: int, expression: int) -> None:
        self._programs[handle - 1].source.expressions.append(read_text(expression))

    def on_hiprtc_compile_program(self, handle: int, count: Int, options: int) -> int:
        program, self.has_just_failed = self._programs[handle - 1], False
        missed_paths.note_build()
        try:
            program.code, symbols = compile_source(program.source, read_texts(options, count))
        except BuildError as error:
            trace.report(error.finding)
            if error.finding.severity is Severity.ERROR:
                program.log, self.has_just_failed = str(error).encode(), True
                return _COMPILATION
            symbols = {expression: expression for expression in program.source.expressions}
        program.symbols = {expression: symbol.encode() for expression, symbol in symbols.items()}
        program.image = b"kettle: hiprtc program %d\0" % handle
        return 0

    def on_hiprtc_get_lowered_name(self, handle: int, expression: int, out: int) -> int:
        if not (symbol := self._programs[handle - 1].symbols.get(read_text(expression))):
            return _NAME_NOT_VALID
        write("Q", out, _address_of(symbol))
        return 0

    def on_hiprtc_get_program_log_size(self, handle: int, out: int) -> None:
        log = self._programs[handle - 1].log
        write("Q", out, len(log) + 1 if log else 0)

    def on_hiprtc_get_program_log(self, handle: int, out: int) -> None:
        if log := self._programs[handle - 1].log:
            ctypes.memmove(out, log, len(log) + 1)

    def on_hiprtc_get_code_size(self, handle: int, out: int) -> None:
        write("Q", out, len(self._programs[handle - 1].image))

    def on_hiprtc_get_code(self, handle: int, out: int) -> None:
        image = self._programs[handle - 1].image
        ctypes.memmove(out, image, len(image))

    def on_hiprtc_destroy_program(self) -> None:
        """Its image may be loaded later, so it is kept."""

    def on_hiprtc_get_error_string(self, status: Int) -> int:
        return _address_of(_TEXTS.get(status, _TEXTS[_INVALID_INPUT]))


def _address_of(text: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(text), ctypes.c_void_p).value or 0
