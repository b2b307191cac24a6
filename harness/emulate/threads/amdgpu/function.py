"""One function of an AMD GPU's IR, with its accesses and lanes made to go through the engine."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from harness.code import llvm_ir
from harness.code.llvm_ir import split, take_type
from harness.emulate.threads.engine.records import Access, FaultKind, Scope
from harness.emulate.threads.program import Site, Unmodelled
from harness.emulate.threads.ranks import Ranks

DECLARATIONS = """
@kettle_site = external global i32
declare ptr @kettle_load(ptr, i32, i32, i32)
declare void @kettle_store(ptr, ptr, i32, i32, i32)
declare ptr @kettle_begin_atomic(ptr, i32, i32, i32)
declare void @kettle_end_atomic(ptr)
declare void @kettle_move(ptr, ptr, i64, i32, i32)
declare void @kettle_fill(ptr, i32, i64, i32)
declare void @kettle_fence(i32, i1 zeroext, i1 zeroext)
declare ptr @kettle_meet(i64, ptr, i32, i32)
declare void @kettle_stop(i32, i32)
"""
_PRIVATE = "ptr addrspace(5)"
_ORDERING = re.compile(
    r'( syncscope\("[^"]*"\))?( (unordered|monotonic|acquire|release|acq_rel|seq_cst))+$'
)
_ATTACHMENTS = re.compile(r"(, ![\w.]+ !\d+)+$| #\d+(?=,|$)")
_ONLY_HINTS = re.compile(r"@llvm\.(lifetime|assume|experimental\.noalias|prefetch)")
_HARMLESS_ASSEMBLY = re.compile(r"(\s|\\0[9A]|s_(waitcnt|nop|setprio|sleep)\b[\w ()&,]*|;)*")
_FLAGS = (
    r"(?:(?:tail|notail|call|fastcc|noundef|signext|zeroext|nonnull|noalias|contract|fast|nnan"
    r"|ninf|nsz|arcp|afn|reassoc|align \d+|\w+\([^)]*\)) )*"
)
_ATTRIBUTES = re.compile(
    r" (noalias|noundef|nonnull|readonly|writeonly|align \d+|(captures|deref\w*)\([^)]*\))"
)


@dataclass
class IrRewriter:
    module: llvm_ir.IrModule
    sites: list[Site]
    is_modelled: Callable[[str], bool]
    convergent: Collection[str]
    """The intrinsics whose result depends on which lanes come to them."""
    _lockstep_blocks: set[str] = field(default_factory=set)
    _block: str = ""
    _rank: int = 0
    _mentions: Counter[str] = field(default_factory=Counter)

    def body(self, function: llvm_ir.IrFunction) -> str:
        blocks = _blocks_of(function.body)
        self._mentions = Counter(re.findall(r'%(?:[\w.$-]+|"[^"]*")', function.body))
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
        # No lane starts another round of a loop while one is still in this round.
        for head, body in ranks.loops.items():
            if body & self._lockstep_blocks:
                self.sites.append(Site(rank=ranks.after_loop(head)))
                after_phis = sum(" = phi " in line for line in written[head])
                written[head].insert(after_phis, _meeting(self._site))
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
        self.sites.append(Site(source, operation[:80], self._rank))
        try:
            return handlers[kind](target, operation)
        except NotImplementedError as gap:
            self.sites[-1] = Site(source, str(gap), is_unmodelled=True)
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

    def _access(self, operation: str, pointer: str) -> tuple[bool, list[str]]:
        """Note an access's ordering. Return whether it is strong, and what must come before it."""
        self.sites[-1] = replace(self.sites[-1], **_ordering_of(operation))
        is_volatile = bool(re.match(r"\w+ (atomic )?volatile ", operation))
        is_strong = is_volatile or bool(re.match(r"\w+ atomic ", operation))
        if not is_volatile or "addrspace(1)" in pointer:
            return is_strong, []
        # A wave's volatile accesses to LDS happen in the program's order, all lanes at once.
        self._lockstep_blocks.add(self._block)
        return True, [_meeting(self._site)]

    def _load(self, target: str, operation: str) -> list[str]:
        type, pointer = split(re.sub(r"load (atomic |volatile )*", "", operation))[:2]
        if pointer.startswith(_PRIVATE):
            return [target + operation]
        is_strong, before = self._access(operation, pointer)
        access, size = (
            Access.STRONG_READ if is_strong else Access.READ,
            self.module.stored_bytes(type),
        )
        arguments = f"{_ORDERING.sub('', pointer)}, i32 {size}, i32 {access}, i32 {self._site}"
        return [
            *before,
            f"%kettle.{self._site} = call ptr @kettle_load({arguments})",
            f"{target}load {type}, ptr %kettle.{self._site}, align 1",
        ]

    def _store(self, target: str, operation: str) -> list[str]:
        value, pointer = split(re.sub(r"store (atomic |volatile )*", "", operation))[:2]
        size = self.module.stored_bytes(take_type(value)[0])
        if pointer.startswith(_PRIVATE):
            return [operation]
        is_strong, before = self._access(operation, pointer)
        access = Access.STRONG_WRITE if is_strong else Access.WRITE
        arguments = f"{_ORDERING.sub('', pointer)}, ptr %kettle.value, i32 {size}, i32 {access}"
        return [
            *before,
            f"store {value}, ptr %kettle.value",
            f"call void @kettle_store({arguments}, i32 {self._site})",
        ]

    def _atomic(self, target: str, operation: str) -> list[str]:
        start, rest = re.findall(r"(.*?) (ptr\b.*)", operation)[0]
        pointer, *others = split(re.sub(r' syncscope\("[^"]*"\)', "", rest))
        size, name = self.module.stored_bytes(take_type(others[0])[0]), start.split()[-1]
        uses_result = self._mentions[target.removesuffix(" = ")] > 1
        self.sites[-1] = replace(
            self.sites[-1], uses_result=uses_result, operation=name, **_ordering_of(operation)
        )
        unread = Access.STRONG_WRITE if name == "xchg" else Access.REDUCE
        access = Access.UPDATE if uses_result or "cmpxchg" in start else unread
        arguments = f"{pointer}, i32 {size}, i32 {access}, i32 {self._site}"
        return [
            f"%kettle.{self._site} = call ptr @kettle_begin_atomic({arguments})",
            f"{target}{start} ptr %kettle.{self._site}, {', '.join(others)}",
            "call void @kettle_end_atomic(ptr null)",
        ]

    def _fence(self, target: str, operation: str) -> list[str]:
        scope, *directions = _ordering_of(operation).values()
        flags = ", ".join(f"i1 zeroext {str(flag).lower()}" for flag in directions)
        return [f"call void @kettle_fence(i32 {scope}, {flags})"]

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
        return [f"store i32 {self._site}, ptr @kettle_site", call]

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


def _ordering_of(operation: str) -> dict[str, Any]:
    is_for_block = re.search(r'syncscope\("(workgroup|wavefront|singlethread)', operation)
    return {
        "scope": Scope.BLOCK if is_for_block else Scope.GPU,
        "acquires": bool(re.search(r" (acquire|acq_rel|seq_cst)\b", operation)),
        "releases": bool(re.search(r" (release|acq_rel|seq_cst)\b", operation)),
    }


def _meeting(site: int) -> str:
    return f"%kettle.met.{site} = call ptr @kettle_meet(i64 0, ptr null, i32 0, i32 {site})"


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
