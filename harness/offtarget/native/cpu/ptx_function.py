"""One PTX function as a C++ function: its registers, scopes, labels and calls."""

import re
import struct
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from harness.offtarget.native import ptx
from harness.offtarget.native.build.lines import Line
from harness.offtarget.native.cpu.control_flow import Ranks
from harness.offtarget.native.cpu.program import Site, Unmodelled
from harness.offtarget.native.cpu.ptx_arithmetic import TYPE
from harness.offtarget.native.cpu.ptx_instructions import Instruction, translate

_INSTRUCTION = re.compile(r"(?:@(!?\S+)\s+)?([\w.:]+)\s*(.*)")
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_VECTORS = {"tid": "thread", "ctaid": "block", "ntid": "block_size", "nctaid": "grid_size"}
_SPECIAL = {
    **{
        f"%{name}.{axis}": f"kettle_position.{member}[{index}]"
        for name, member in _VECTORS.items()
        for index, axis in enumerate("xyz")
    },
    "%laneid": "kettle_position.lane",
    "%warpid": "kettle_position.warp",
    "%dynamic_smem_size": "kettle_position.dynamic_shared",
    "%lanemask_eq": "1u << kettle_position.lane",
    "%lanemask_lt": "(1u << kettle_position.lane) - 1",
    "%lanemask_le": "(2u << kettle_position.lane) - 1",
    "%lanemask_ge": "~0u << kettle_position.lane",
    "%lanemask_gt": "~1u << kettle_position.lane",
    "WARP_SZ": "32",
}


@dataclass
class _Statement:
    guard: str | None
    opcode: str
    operands: list[str]
    names: Mapping[str, str]
    line: Line | None


@dataclass
class FunctionWriter:
    function: ptx.Function
    lines: ptx.LineTracker
    symbols: Mapping[str, str]
    """The C++ for each function and variable outside this one."""
    sites: list[Site]
    """Of the whole kernel. Each instruction adds its own."""
    is_kernel: bool
    _blocks: dict[str, list[_Statement]] = field(default_factory=lambda: {"start": []})
    _buffers: list[str] = field(default_factory=list)
    _locals: list[str] = field(default_factory=list)
    _registers: set[str] = field(default_factory=set)

    def body(self) -> str:
        """Return the function's body. It finds each parameter through `arguments`."""
        self._read()
        ranks = Ranks(self._successors())
        written = {block: self._write(block, ranks) for block in self._blocks}
        gatherings = ranks.gatherings([block for block in written if written[block][1]])
        registers = "".join(f"u64 {name} = 0;" for name in sorted(self._registers))
        # A kernel's local memory is all its own. A function may be given its caller's.
        frame = (
            f"{{u64({self._locals[0]}), sizeof {self._locals[0]}}}"
            if self.is_kernel and len(self._locals) == 1
            else "{0, ~0ul}"
        )
        parts = [f"u64 unused; {registers}", *self._buffers, f"const Frame frame{frame};"]
        for block, (statements, _) in written.items():
            gather = f"Among{{{gatherings[block]}ul, 0, 0}}.meet(0)" if block in gatherings else ""
            parts += [f"{block}: {gather};", *statements]
        return "\n".join(parts)

    def _read(self) -> None:
        """Split the body into blocks, and give each name of each scope a C++ name of its own."""
        parameters = enumerate(self.function.parameters)
        given = {parameter.name: f"u64(arguments[{index}])" for index, parameter in parameters}
        names: ChainMap[str, str] = ChainMap({}, given, dict(self.symbols))
        statements = self._blocks["start"]
        for number, text in enumerate(self.function.statements()):
            if text in "{}":
                names = names.new_child() if text == "{" else names.parents if text else names
            elif text.endswith(":"):
                names[text.rstrip(": ")] = f"block{number}"
                statements = self._blocks[f"block{number}"] = []
            elif text.startswith("."):
                self._declare(text, number, names)
            elif found := _INSTRUCTION.fullmatch(text):
                operands = [operand.strip() for operand in _OPERAND.findall(found[3])]
                statements.append(_Statement(found[1], found[2], operands, names, self.lines.line))
                if found[2].startswith(("bra", "ret", "exit")):
                    statements = self._blocks[f"block{number}"] = []

    def _declare(self, text: str, number: int, names: ChainMap[str, str]) -> None:
        if text.startswith(".loc "):
            self.lines.follow(text)
        elif text.startswith(".reg") and not re.search(r"\.(v\d|b128)", text):
            listed = re.findall(r"([%\w$]+)(?:<(\d+)>)?", re.sub(r"\.\w+", "", text))
            for index, (stem, count) in enumerate(listed):
                for suffix in map(str, range(int(count))) if count else [""]:
                    names[stem + suffix] = f"r{number}_{index}_{suffix}"
        elif text.startswith((".local", ".param")):
            variable = ptx.Variable.parse(text)
            self._buffers.append(f"alignas(64) u8 buffer{number}[{variable.bytes}];")
            self._locals += [f"buffer{number}"] if variable.space == "local" else []
            names[variable.name] = f"u64(buffer{number})"

    def _successors(self) -> dict[str, list[str]]:
        successors = {}
        blocks = list(self._blocks)
        for index, (block, statements) in enumerate(self._blocks.items()):
            following = blocks[index + 1 : index + 2]
            if statements and (last := statements[-1]).opcode.startswith(("bra", "ret", "exit")):
                targets = [last.names[label] for label in last.operands]
                following = targets + (following if last.guard else [])
            successors[block] = following
        return successors

    def _write(self, block: str, ranks: Ranks) -> tuple[list[str], bool]:
        """Return a block's statements, and whether one of them counts on lockstep."""
        written, has_lockstep = [], False
        for step, statement in enumerate(self._blocks[block]):
            name, *parts = statement.opcode.split(".")
            value = partial(self._value, statement.names)
            modifiers = [part for part in parts if not TYPE.fullmatch(part)]
            types = list(filter(TYPE.fullmatch, parts))
            site, rank = len(self.sites), ranks.of(block, step)
            it = Instruction(name, modifiers, types, statement.operands, value, site, rank)
            what = f"the PTX instruction {statement.opcode}"
            try:
                code = self._statement(it, statement.names)
            except Unmodelled as gap:
                code, what = f"kettle_stop(UNMODELLED, {site});", str(gap) or what
            self.sites.append(Site(statement.line, what))
            guard = f"if ({value(statement.guard, '')} & 1) " if statement.guard else ""
            written.append(f"{guard}{{ {code} }}")
            has_lockstep |= it.counts_on_lockstep
        return written, has_lockstep

    def _statement(self, it: Instruction, names: Mapping[str, str]) -> str:
        if it.name == "bra":
            return f"goto {names[it.operands[0]]};"
        if it.name == "exit" and self.is_kernel:
            return "return;"
        if it.name != "call":
            return translate(it)
        callee = next(operand for operand in it.operands if not operand.startswith("("))
        if callee in ("vprintf", "__assertfail"):
            return "" if callee == "vprintf" else f"kettle_stop(TRAP, {it.site});"
        if callee not in self.symbols:
            raise Unmodelled(f"a call of {'a pointer' if callee in names else callee} on the GPU")
        passed = ptx.NAME.findall(" ".join(x for x in it.operands if x != callee))
        buffers = "".join(f"(void*){names[name]}, " for name in passed)
        return f"void* passed[] = {{{buffers}nullptr}}; {self.symbols[callee]}(passed);"

    def _value(self, names: Mapping[str, str], operand: str, type: str) -> str:
        if operand.startswith("!"):
            return f"(~{self._value(names, operand[1:], type)})"
        if operand in names:
            if names[operand].startswith("function"):
                raise Unmodelled("a pointer to a function")
            self._registers |= {names[operand]} if names[operand].startswith("r") else set()
            return names[operand]
        if operand in _SPECIAL:
            return f"u64({_SPECIAL[operand]})"
        return "unused" if operand == "_" else f"{constant_bits(operand, type)}ul"


def constant_bits(text: str, type: str) -> int:
    if re.fullmatch(r"-?(0[xX][\da-fA-F]+|0[bB][01]+|0|[1-9]\d*)U?", text):
        return int(text.rstrip("U"), 0) % 2**64
    if re.fullmatch(r"0[fF][\da-fA-F]{8}", text):
        (value,) = struct.unpack(">f", bytes.fromhex(text[2:]))
        if type != "f64":
            return int(text[2:], 16)
    elif re.fullmatch(r"0[dD][\da-fA-F]{16}", text):
        (value,) = struct.unpack(">d", bytes.fromhex(text[2:]))
    elif re.fullmatch(r"-?\d+\.\d*(e[-+]?\d+)?", text):
        value = float(text)
    else:
        raise Unmodelled(f"the PTX operand {text}")
    return int.from_bytes(struct.pack(">f" if type in ("f32", "b32") else ">d", value))
