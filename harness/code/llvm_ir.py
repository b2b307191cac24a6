"""Read LLVM's textual IR, as far as moving it from an AMD GPU to the CPU needs."""

import re
from dataclasses import dataclass

from harness.code.lines import Line, OwnFile

SYMBOL = r'@(?:[\w.$-]+|"[^"]*")'
_FLOAT_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8}
_SCALAR = re.compile(r'ptr(?: addrspace\(\d+\))?|%"[^"]*"|[%\w.$]+')


@dataclass(frozen=True)
class IrFunction:
    prefix: str
    """Its linkage, calling convention and result."""
    symbol: str
    parameters: list[str]
    body: str


def split(text: str) -> list[str]:
    """Split at the commas that lie in no brackets or quotes."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r'"[^"]*"|[][(){}<>,]', text):
        depth += (mark[0] in "[({<") - (mark[0] in "])}>")
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def take_type(text: str) -> tuple[str, str]:
    """Return the type that the text starts with, and the rest."""
    if text[0] not in "[{<":
        end = scalar.end() if (scalar := _SCALAR.match(text)) else 0
        return text[:end], text[end:].strip()
    depth = 0
    for mark in re.finditer(r"[][{}<>]", text):
        depth += 1 if mark[0] in "[{<" else -1
        if not depth:
            return text[: mark.end()], text[mark.end() :].strip()
    raise NotImplementedError(f"the type {text}")


class IrModule:
    def __init__(self, text: str, own_file: OwnFile) -> None:
        self.text, self._own_file = text, own_file
        self._types = dict(re.findall(r"^(%.*?) = type (.*)", text, re.M))
        self._metadata = dict(re.findall(r"^!(\d+) = (?:distinct )?(!DI.*)", text, re.M))
        self.functions: dict[str, IrFunction] = {}
        for head, body in re.findall(r"^define ([^\n]*)\{\n(.*?)^\}", text, re.M | re.S):
            prefix, symbol, rest = re.findall(rf"(.*?)({SYMBOL})\((.*)", head)[0]
            parameters = split(rest[: _closing(rest)])
            self.functions[symbol] = IrFunction(prefix, symbol, parameters, body)

    def layout(self, type: str) -> tuple[int, int]:
        """Return a type's size in memory and its alignment."""
        if type in self._types:
            return self.layout(self._types[type])
        if type.startswith(("{", "<{")):
            size, widest = 0, 1
            for member, alignment in map(self.layout, split(type.strip("<>")[1:-1])):
                alignment = 1 if type[0] == "<" else alignment
                size, widest = _rounded_up(size, alignment) + member, max(widest, alignment)
            return _rounded_up(size, widest), widest
        if array := re.fullmatch(r"\[(\d+) x (.*)\]", type):
            size, alignment = self.layout(array[2])
            return int(array[1]) * size, alignment
        size = 1 << (self.stored_bytes(type) - 1).bit_length()
        return size, size

    def stored_bytes(self, type: str) -> int:
        """Return how many bytes a load or a store of this type touches."""
        if vector := re.fullmatch(r"<(\d+) x (.*)>", type):
            return int(vector[1]) * self.stored_bytes(vector[2])
        if re.fullmatch(r"i\d+", type):
            return -(-int(type[1:]) // 8)
        if re.fullmatch(r"ptr( addrspace\([14]\))?", type):
            return 8
        if type.startswith("ptr"):
            raise NotImplementedError(
                "a pointer of another size than 64 bits that is kept in memory"
            )
        return _FLOAT_BYTES.get(type) or self.layout(type)[0]

    def line_of(self, instruction: str) -> Line | None:
        """Return the user's line that an instruction comes from, through any header."""
        place = re.search(r"!dbg !(\d+)", instruction)
        while place:
            location = self._metadata[place[1]]
            scope = self._metadata[re.findall(r"scope: !(\d+)", location)[0]]
            file = self._metadata[re.findall(r"file: !(\d+)", scope)[0]]
            name = self._own_file(re.findall(r'filename: "(.*?)"', file)[0])
            if name and (number := int(re.findall(r"line: (\d+)", location)[0])):
                return name, number
            place = re.search(r"inlinedAt: !(\d+)", location)
        return None


def call_parts(text: str) -> tuple[str, list[str]] | None:
    """Return the function that a call or a declaration names, and its arguments."""
    if not (found := re.search(rf"({SYMBOL})\((.*)", text)):
        return None
    return found[1], split(found[2][: _closing(found[2])])


def _closing(text: str) -> int:
    """Return where the bracket closes that was opened before this text."""
    depth = 1
    for mark in re.finditer(r'"[^"]*"|[()]', text):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not depth:
            return mark.start()
    return len(text)


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step
