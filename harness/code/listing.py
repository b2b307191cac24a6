"""Read a kernel's instructions from AMDGCN, PTX or SASS, and tell their kinds apart."""

import re
from dataclasses import dataclass
from enum import Enum
from functools import cache

from harness.code import ptx
from harness.code.ptx.statements import Label
from harness.trace import Compiled


class Kind(Enum):
    """Each value matches how such an instruction begins, in AMDGCN, PTX or SASS."""

    MATRIX = r"v_s?mfma|v_wmma|(wg)?mma\.(sync|sp|mma_async)|wmma\.mma|tcgen05\.mma|[A-Z]+MMA"
    LOAD = (
        r"(buffer|global|flat)_load"
        r"|ld\.(\w+\.)*global|cp\.async\.(c[ag]|bulk(\.tensor\.\dd)?\.shared)|LDG(STS)?\b|UTMALDG"
    )
    STORE = r"(buffer|global|flat)_(store|atomic)|(st|atom|red)\.(\w+\.)*global|STG|ATOMG|REDG?\b"
    SCRATCH = r"scratch_|(ld|st)\.local|LDL|STL"
    SHARED = r"ds_|(ld|st)\.(\w+\.)*shared|(ld|st)matrix|LDS|STS"
    BARRIER = r"s_barrier|bar(rier)?\.|BAR\b"
    BRANCH = r"s_c?branch|bra\b|BRA\b"
    CALL = r"s_swappc|call\b|CALL"
    END = r"s_endpgm|ret\b|exit\b|EXIT"
    OTHER = ""


@dataclass(frozen=True, slots=True)
class Listed:
    """An instruction, in any of the three languages."""

    name: str
    operands: str
    kind: Kind
    is_conditional: bool

    @property
    def bytes_loaded(self) -> int:
        """What one thread gets from this load. A bulk copy counts as the widest."""
        name = self.name
        if words := re.search(r"_dword(?:x(\d))?", name):
            return 4 * int(words[1] or 1)
        if "_load" in name:
            return 1 if "byte" in name else 2
        if name.startswith("cp.async.c"):
            size = re.search(r"\],\s*(4|8|0x4|0x8)\b", self.operands)
            return int(size[1], 0) if size else 16
        if name.startswith("LDG"):
            bits = re.search(r"\.[US]?(8|16|64|128|256)\b", name)
            return int(bits[1]) // 8 if bits else 4
        if typed := re.search(r"(?:\.v(\d))?\.[busf](\d+)$", name):
            return int(typed[1] or 1) * int(typed[2]) // 8
        return 16


@dataclass(frozen=True)
class Listing:
    instructions: list[Listed]
    labels: dict[str, list[int]]
    """Where each label stands. PTX may use one name in several scopes."""


_LABEL = re.compile(r"\s*([\w.$]+):")
_STATEMENT = re.compile(r"\s*(@!?\w+\s+)?([A-Za-z][\w.]*)\s*(.*)")
_SASS_BYTES = 16


def read_listing(compiled: Compiled) -> Listing:
    text = compiled.assembly
    if compiled.target.startswith("gfx"):
        if compiled.symbol:
            text = text.partition(f"\n{compiled.symbol}:")[2]
        lines = re.sub(r";.*", "", re.split(r"\.Lfunc_end|\.amdhsa_kernel", text)[0]).splitlines()
    elif "%" in text:  # Only PTX names its registers so.
        return _read_ptx(text)
    else:
        lines = [f"{_SASS_BYTES * i:#x}: {line}" for i, line in enumerate(text.splitlines())]
    listing = Listing([], {})
    for line in map(str.strip, lines):
        if label := _LABEL.match(line):
            listing.labels.setdefault(label[1], []).append(len(listing.instructions))
            line = line[label.end() :]
        if found := _STATEMENT.match(line):
            guard, name, operands = found.groups()
            is_conditional = bool(guard) or name.startswith("s_cbranch")
            listing.instructions.append(Listed(name, operands, _kind(name), is_conditional))
    return listing


def _read_ptx(text: str) -> Listing:
    listing = Listing([], {})
    kernel_first = sorted(ptx.Module(text).functions.values(), key=lambda one: not one.is_kernel)
    for statement in (one for function in kernel_first for one in function.statements):
        if isinstance(statement, Label):
            listing.labels.setdefault(statement.name, []).append(len(listing.instructions))
        elif isinstance(statement, ptx.Instruction):
            name, operands = statement.opcode, statement.operand_text
            listing.instructions.append(Listed(name, operands, _kind(name), bool(statement.guard)))
    return listing


@cache
def _kind(name: str) -> Kind:
    return next(kind for kind in Kind if re.match(kind.value, name))
