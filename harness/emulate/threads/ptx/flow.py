"""A PTX function as basic blocks, with each name resolved in its scope."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from harness.code import ptx
from harness.code.lines import Line
from harness.code.ptx.module import LineTracker
from harness.code.ptx.operands import Name, Number, names_in
from harness.code.ptx.statements import Brace, BranchTargets, Label, Registers, SourceLine
from harness.emulate.threads.ptx.control import ENDS_BLOCK
from harness.emulate.threads.ptx.forms import Form
from harness.emulate.threads.ptx.table import form_of
from harness.emulate.threads.ranks import Ranks

_LONGEST_WAIT = 64
"""Instructions in a loop that is looked at as one that may wait."""


@dataclass(frozen=True)
class Register:
    name: str
    type: str


@dataclass(frozen=True)
class Target:
    """A label, or a table of labels."""

    block: str
    labels: tuple[str, ...] = ()


Meaning = Register | Target | str
"""Of a name. Text is the C++ for a variable's address."""


@dataclass(frozen=True)
class Resolved:
    """An instruction, with what each name means where it stands."""

    instruction: ptx.Instruction
    names: Mapping[str, Meaning]
    line: Line | None

    @cached_property
    def form(self) -> Form | None:
        return form_of(self.instruction)

    @cached_property
    def reads(self) -> list[Register]:
        guard = self.instruction.guard
        return self._registers([*self._names(results=False), *([guard.text] if guard else [])])

    @cached_property
    def writes(self) -> list[Register]:
        return self._registers(list(self._names(results=True)))

    @property
    def is_plain_move(self) -> bool:
        """Whether it copies one register, which is then the first that it reads."""
        operands = self.instruction.operands
        is_move = self.instruction.name == "mov" and all(isinstance(x, Name) for x in operands)
        return is_move and bool(self.reads and self.writes)

    def blocks_at(self, label: str) -> list[str]:
        target = self.names[label]
        assert isinstance(target, Target)
        return [x for label in target.labels for x in self.blocks_at(label)] or [target.block]

    def _names(self, results: bool) -> Iterator[str]:
        for index, operand in enumerate(self.instruction.operands):
            if bool(self.form and self.form.slots[index].is_result) == results:
                yield from names_in(operand)

    def _registers(self, names: list[str]) -> list[Register]:
        return [one for one in map(self.names.get, names) if isinstance(one, Register)]


class Flow:
    def __init__(
        self, function: ptx.Function, outer: Mapping[str, str], lines: LineTracker
    ) -> None:
        """`outer` has the C++ for the address of each of the module's variables."""
        self.blocks: dict[str, list[Resolved]] = {"start": []}
        self.buffers: dict[str, ptx.Variable] = {}
        """Its local arrays and the arguments of its calls, by their C++ names."""
        parameters = enumerate(function.parameters)
        given = {parameter.name: f"u64(arguments[{index}])" for index, parameter in parameters}
        self._read(function, ChainMap({}, {**outer, **given}), lines)
        self.following = dict(pairwise(self.blocks))
        """The block that comes next in the text."""
        self.ranks = Ranks(self._successors())
        steps = [step for block in self.blocks.values() for step in block]
        self.read = {register for step in steps for register in step.reads}
        writes = Counter(register for step in steps for register in step.writes)
        self.constants = {
            step.writes[0]
            for step in steps
            if step.instruction.name == "mov" and isinstance(step.instruction.operands[1], Number)
            if len(step.writes) == 1 and writes[step.writes[0]] == 1
        }
        self.wgmma_sums = _wgmma_sums(steps)
        self._steering: dict[str, set[Register]] = {}

    @cached_property
    def waits(self) -> dict[str, set[str]]:
        """The blocks of each loop that only another thread can end, by its head.

        Such a loop stores nothing and carries no register from one round to the next.
        """
        loops = self.ranks.loops.items()
        return {head: body for head, body in loops if self._keeps_no_state(body)}

    def steering(self, block: str) -> set[Register]:
        """Return the registers that decide a branch in the innermost loop around a block."""
        loops = self.ranks.loops
        heads = (head for head, body in loops.items() if block in body)
        if not (head := min(heads, key=lambda head: len(loops[head]), default=None)):
            return set()
        if head not in self._steering:
            self._steering[head] = _deciding([x for one in loops[head] for x in self.blocks[one]])
        return self._steering[head]

    def _keeps_no_state(self, body: set[str]) -> bool:
        if sum(len(self.blocks[block]) for block in body) > _LONGEST_WAIT:
            return False
        steps = [x for block in sorted(body, key=self.ranks.place_of) for x in self.blocks[block]]
        not_yet_set = {register for step in steps for register in step.writes}
        for step in steps:
            if step.instruction.name in ("st", "call") or not_yet_set.intersection(step.reads):
                return False
            not_yet_set.difference_update(() if step.instruction.guard else step.writes)
        return True

    def _read(
        self, function: ptx.Function, names: ChainMap[str, Meaning], lines: LineTracker
    ) -> None:
        steps, label = self.blocks["start"], ""
        for number, statement in enumerate(function.statements):
            match statement:
                case ptx.Instruction():
                    steps.append(Resolved(statement, names, lines.line))
                    if statement.name in ENDS_BLOCK:
                        steps = self.blocks[f"block{number}"] = []
                case SourceLine():
                    lines.follow(statement)
                case Brace():
                    names = names.new_child() if statement is Brace.OPEN else names.parents
                case Label(label):
                    names[label] = Target(f"block{number}")
                    steps = self.blocks[f"block{number}"] = []
                case BranchTargets(labels):
                    names[label] = Target("", labels)
                case Registers(type, False, listed):
                    for index, (stem, count) in enumerate(listed):
                        for suffix in [""] if count is None else range(count):
                            names[f"{stem}{suffix}"] = Register(f"r{number}_{index}_{suffix}", type)
                case ptx.Variable(space="local" | "param"):
                    self.buffers[f"buffer{number}"] = statement
                    names[statement.name] = f"u64(buffer{number})"

    def _successors(self) -> dict[str, list[str]]:
        successors = {}
        for block, steps in self.blocks.items():
            following = [self.following[block]] if block in self.following else []
            if steps and (last := steps[-1].instruction).name in ENDS_BLOCK:
                labels = [name for operand in last.operands[-1:] for name in names_in(operand)]
                targets = [target for label in labels for target in steps[-1].blocks_at(label)]
                following = targets + (following if last.guard else [])
            successors[block] = following
        return successors


def _deciding(steps: list[Resolved]) -> set[Register]:
    """Return the registers from which these steps work out their branches."""
    sources = defaultdict[Register, list[Register]](list)
    for step in steps:
        for register in step.writes:
            sources[register] += step.reads
    found: set[Register] = set()
    latest = {x for step in steps if step.instruction.name in ENDS_BLOCK for x in step.reads}
    while latest:
        found |= latest
        latest = {source for register in latest for source in sources[register]} - found
    return found


def _wgmma_sums(steps: list[Resolved]) -> set[Register]:
    """Return the registers that a wgmma sets, and those into which they are moved."""
    sums = {x for step in steps if step.instruction.name == "wgmma" for x in step.writes}
    moves = [(step.reads[0], step.writes[0]) for step in steps if sums and step.is_plain_move]
    while more := {to for source, to in moves if source in sums} - sums:
        sums |= more
    return sums
