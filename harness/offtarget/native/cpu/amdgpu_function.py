"""One function of an AMD GPU's IR, with its accesses and lanes made to go through the engine."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from harness.offtarget.native.cpu import llvm_ir
from harness.offtarget.native.cpu.control_flow import Ranks
from harness.offtarget.native.cpu.engine import Access, FaultKind
from harness.offtarget.native.cpu.llvm_ir import split, take_type
from harness.offtarget.native.cpu.program import Site, Unmodelled

DECLARATIONS = """
@kettle_rank = external global i64
@kettle_site = external global i32
declare ptr @kettle_load(ptr, i32, i32, i32)
declare void @kettle_store(ptr, ptr, i32, i32, i32)
declare ptr @kettle_atomic(ptr, i32, i32, i32)
declare void @kettle_move(ptr, ptr, i64, i32, i32)
declare void @kettle_fill(ptr, i32, i64, i32)
declare void @kettle_fence(i1 zeroext)
declare ptr @kettle_meet(i64, i64, ptr, i32, i32)
declare void @kettle_stop(i32, i32)
"""
_PRIVATE = "ptr addrspace(5)"
_ORDERING = re.compile(
    r'( syncscope\("[^"]*"\))?( (unordered|monotonic|acquire|release|acq_rel|seq_cst))+$'
)
_ATTACHMENTS = re.compile(r"(, ![\w.]+ !\d+)+$| #\d+(?=,|$)")
_ONLY_HINTS = re.compile(r"@llvm\.(lifetime|assume|experimental\.noalias|prefetch)")
_HARMLESS_ASSEMBLY = re.compile(r"(\s|\\0[9A]|s_(waitcnt|nop|setprio|sleep)\b[\w ()&,]*|;)*")
_SETTLES = re.compile(r"cmpxchg|atomicrmw (volatile )?[uf]?(min|max)")
_FLAGS = (
    r"(?:(?:tail|notail|call|fastcc|noundef|signext|zeroext|nonnull|noalias|contract|fast|nnan"
    r"|ninf|nsz|arcp|afn|reassoc|align \d+|\w+\([^)]*\)) )*"
)
_ATTRIBUTES = re.compile(
    r" (noalias|noundef|nonnull|readonly|writeonly|align \d+|(captures|deref\w*)\([^)]*\))"
)


@dataclass
class FunctionWriter:
    module: llvm_ir.Module
    sites: list[Site]
    is_modelled: Callable[[str], bool]
    convergent: Collection[str]
    """The intrinsics whose result depends on which lanes come to them."""
    _lockstep_blocks: set[str] = field(default_factory=set)
    _block: str = ""
    _rank: int = 0

    def body(self, function: llvm_ir.Function) -> str:
        blocks = _blocks_of(function.body)
        ranks = Ranks(
            {
                name: re.findall(r'label %([\w.$-]+|"[^"]*")', "\n".join(lines))
                for name, lines in blocks.items()
            }
        )
        written: dict[str, list[str]] = {}
        for self._block, lines in blocks.items():
            written[self._block] = []
            for step, line in enumerate(lines):
                self._rank = ranks.of(self._block, step)
                written[self._block] += self._rewrite(line, lines)
        for header, rank in ranks.gatherings(self._lockstep_blocks).items():
            after_phis = sum(" = phi " in line for line in written[header])
            written[header].insert(after_phis, _meeting(rank, 0))
        written[next(iter(blocks))].insert(0, "%kettle.value = alloca [1024 x i8], align 128")
        return "\n".join(
            line for name, lines in written.items() for line in [f"{name}:" * bool(name), *lines]
        )

    def _rewrite(self, line: str, block: list[str]) -> list[str]:
        text = _ATTACHMENTS.sub("", _ATTACHMENTS.sub("", line))
        target, operation = re.findall(r"^(%\S+ = )?(.*)", text)[0]
        kind = re.sub("^(no|must)?tail ", "", operation).partition(" ")[0]
        handlers = {
            "load": self._load,
            "store": self._store,
            "atomicrmw": self._atomic,
            "cmpxchg": self._atomic,
            "call": self._call,
            "fence": self._fence,
            "unreachable": lambda *_: [self._stop(FaultKind.TRAP), "unreachable"],
            "fptosi": _saturating,
            "fptoui": _saturating,
        }
        if kind not in handlers:
            return [text]
        # An instruction that was moved out of a loop has no line, but the jump into the loop has.
        source = self.module.line_of(line) or self.module.line_of(block[-1])
        self.sites.append(Site(source, operation[:80]))
        try:
            return handlers[kind](target, operation)
        except Unmodelled as gap:
            self.sites[-1] = Site(self.sites[-1].line, str(gap))
            result = take_type(re.sub(rf"^(load (atomic )?(volatile )?|{_FLAGS})", "", operation))[
                0
            ]
            return [
                self._stop(FaultKind.UNMODELLED),
                *[f"{target}freeze {result} poison"] * bool(target),
            ]

    @property
    def _site(self) -> int:
        return len(self.sites) - 1

    def _stop(self, kind: FaultKind) -> str:
        return f"call void @kettle_stop(i32 {kind}, i32 {self._site})"

    def _before_access(self, operation: str, pointer: str) -> list[str]:
        """A wave's volatile accesses to LDS happen in the program's order, all lanes at once."""
        if re.search(r" (release|acq_rel|seq_cst)\b", operation):
            return ["call void @kettle_fence(i1 false)"]
        if not re.match(r"\w+ volatile ", operation) or "addrspace(1)" in pointer:
            return []
        self._lockstep_blocks.add(self._block)
        return [_meeting(self._rank, self._site)]

    def _load(self, target: str, operation: str) -> list[str]:
        marks, rest = re.findall(r"load ((?:atomic |volatile )*)(.*)", operation)[0]
        type, pointer = split(rest)[:2]
        if pointer.startswith(_PRIVATE):
            return [target + operation]
        access = (
            Access.ATOMIC_READ
            if "atomic" in marks
            else Access.VOLATILE_READ
            if marks
            else Access.READ
        )
        arguments = (
            f"{_ORDERING.sub('', pointer)}, i32 {self.module.stored_bytes(type)}, i32 {access}"
        )
        return [
            *self._before_access(operation, pointer),
            f"%kettle.{self._site} = call ptr @kettle_load({arguments}, i32 {self._site})",
            f"{target}load {type}, ptr %kettle.{self._site}, align 1",
        ]

    def _store(self, target: str, operation: str) -> list[str]:
        marks, rest = re.findall(r"store ((?:atomic |volatile )*)(.*)", operation)[0]
        value, pointer = split(rest)[:2]
        size = self.module.stored_bytes(take_type(value)[0])
        if pointer.startswith(_PRIVATE):
            return [operation]
        access = (
            Access.ATOMIC_UPDATE
            if "atomic" in marks
            else Access.VOLATILE_WRITE
            if marks
            else Access.WRITE
        )
        arguments = f"{_ORDERING.sub('', pointer)}, ptr %kettle.value, i32 {size}, i32 {access}"
        return [
            *self._before_access(operation, pointer),
            f"store {value}, ptr %kettle.value",
            f"call void @kettle_store({arguments}, i32 {self._site})",
        ]

    def _atomic(self, target: str, operation: str) -> list[str]:
        start, rest = re.findall(r"(.*?) (ptr\b.*)", operation)[0]
        pointer, *others = split(re.sub(r' syncscope\("[^"]*"\)', "", rest))
        size = self.module.stored_bytes(take_type(others[0])[0])
        access = Access.ATOMIC_SETTLE if _SETTLES.match(operation) else Access.ATOMIC_UPDATE
        arguments = f"{pointer}, i32 {size}, i32 {access}, i32 {self._site}"
        return [
            *self._before_access(operation, pointer),
            f"%kettle.{self._site} = call ptr @kettle_atomic({arguments})",
            f"{target}{start} ptr %kettle.{self._site}, {', '.join(others)}",
        ]

    def _fence(self, target: str, operation: str) -> list[str]:
        is_for_block = bool(re.search(r'"(workgroup|wavefront|singlethread)', operation))
        is_acquire = operation.endswith("acquire")
        return [] if is_acquire else [f"call void @kettle_fence(i1 {str(is_for_block).lower()})"]

    def _call(self, target: str, operation: str) -> list[str]:
        if assembly := re.search(r' asm [\w ]*"(.*?)", "', operation):
            if target or not _HARMLESS_ASSEMBLY.fullmatch(assembly[1]):
                raise Unmodelled(f"the inline assembly `{assembly[1][:60]}`")
            return []
        if not (parts := llvm_ir.call_parts(operation)):
            raise Unmodelled("a call through a pointer")
        symbol, arguments = parts
        if _ONLY_HINTS.match(symbol):
            return []
        if symbol == "@llvm.trap":
            return [self._stop(FaultKind.TRAP)]
        if re.match(r"@llvm\.mem(cpy|move|set)", symbol):
            return self._move(symbol, arguments)
        if not self.is_modelled(symbol):
            raise Unmodelled(symbol[1:].replace("llvm.amdgcn.", "the intrinsic amdgcn."))
        if "mfma.scale" in symbol and arguments[6] == arguments[8] == "i32 0":
            # LLVM takes two constant zeros to ask for the instruction without scales.
            unscaled = ", ".join([*arguments[:5], "i32 0, i32 127, i32 0, i32 127"])
            operation = f"{operation[: operation.index(symbol)]}{symbol}({unscaled})"
        call = target + re.sub("^(no|must)?tail ", "", operation)
        if symbol not in self.convergent:
            return [call]
        if not re.search(r"s\.barrier|sched|setprio|waitcnt", symbol):
            self._lockstep_blocks.add(self._block)
        return [
            f"store i64 {self._rank}, ptr @kettle_rank",
            f"store i32 {self._site}, ptr @kettle_site",
            call,
        ]

    def _move(self, symbol: str, arguments: list[str]) -> list[str]:
        to, source, size = (_ATTRIBUTES.sub("", argument) for argument in arguments[:3])
        name, site = f"%kettle.{self._site}", f"i32 {self._site}"
        widened = f"{name}.size = {'bitcast' if size.startswith('i64') else 'zext'} {size} to i64"
        if "memset" in symbol:
            fill = f"call void @kettle_fill({to}, i32 {name}.byte, i64 {name}.size, {site})"
            return [widened, f"{name}.byte = zext {source} to i32", fill]
        step = min(16, *(int((re.findall(r"align (\d+)", x) or [1])[0]) for x in arguments[:2]))
        move = f"call void @kettle_move({to}, {source}, i64 {name}.size, i32 {step}, {site})"
        return [widened, move]


def _saturating(target: str, operation: str) -> list[str]:
    """A GPU clamps a float that is too large for 32 bits, where a CPU gives the least integer."""
    if found := re.fullmatch(r"(fpto[su]i) float (.*) to i32", operation):
        return [f"{target}call i32 @llvm.{found[1]}.sat.i32.f32(float {found[2]})"]
    return [target + operation]


def _meeting(rank: int, site: int) -> str:
    arguments = f"i64 {rank}, i64 0, ptr null, i32 0, i32 {site}"
    return f"%kettle.met.{rank} = call ptr @kettle_meet({arguments})"


def _blocks_of(body: str) -> dict[str, list[str]]:
    """Return the lines of each block by its label. The first block may have none."""
    blocks: dict[str, list[str]] = {}
    name = ""
    for line in filter(str.strip, body.split("\n")):
        if label := re.match(r'([\w.$-]+|"[^"]*"):', line):
            name = label[1]
        else:
            blocks.setdefault(name, []).append(line.strip())
    return blocks
