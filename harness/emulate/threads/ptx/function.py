"""One PTX function as the body of a C++ function."""

from collections.abc import Mapping
from dataclasses import replace

from harness.code.ptx.operands import Address, Name, Number, Operand, names_in
from harness.emulate.threads.program import Site, Unmodelled
from harness.emulate.threads.ptx.flow import Flow, Register, Resolved
from harness.emulate.threads.ptx.forms import Operation, split_opcode

GROUP_SCRATCH, GROUP_SCRATCH_OFFSET, GROUP_SCRATCH_BYTES = "%reserved_smem_offset_1", 64, 288
# `it` is the engine's `Position`, and {0} an axis.
_BY_AXIS = {
    "tid": "it.thread[{0}]",
    "ntid": "it.block_size[{0}]",
    "ctaid": "it.block[{0}]",
    "nctaid": "it.grid_size[{0}]",
    "cluster_ctaid": "it.block[{0}] % it.cluster_size[{0}]",
    "cluster_nctaid": "it.cluster_size[{0}]",
    "clusterid": "it.block[{0}] / it.cluster_size[{0}]",
    "nclusterid": "it.grid_size[{0}] / it.cluster_size[{0}]",
}
SPECIAL_REGISTERS = {
    **{
        f"%{name}.{axis}": value.format(index)
        for name, value in _BY_AXIS.items()
        for index, axis in enumerate("xyz")
    },
    "%cluster_ctarank": "it.rank",
    "%cluster_nctarank": "it.cluster_size[0] * it.cluster_size[1] * it.cluster_size[2]",
    "%laneid": "it.lane",
    "%warpid": "it.warp",
    "%dynamic_smem_size": "it.dynamic_shared",
    "%lanemask_eq": "1u << it.lane",
    "%lanemask_lt": "(1u << it.lane) - 1",
    "%lanemask_le": "(2u << it.lane) - 1",
    "%lanemask_ge": "~0u << it.lane",
    "%lanemask_gt": "~1u << it.lane",
    # Cooperative groups find their grid's barrier through these two.
    "%envreg1": "it.grid_workspace >> 32",
    "%envreg2": "u32(it.grid_workspace)",
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), "kettle_clock()"),
    # Groups of several warps keep their barriers in what the driver reserves.
    GROUP_SCRATCH: f"u32(in_own_block({GROUP_SCRATCH_OFFSET}))",
    "WARP_SZ": "32",
}


class FunctionWriter:
    """It is the `Context` of each instruction that it writes."""

    def __init__(self, flow: Flow, functions: Mapping[str, str], sites: list[Site]) -> None:
        """`functions` has the module's C++ names. `sites` are the kernel's, and get this one's."""
        self._flow, self._functions, self._sites = flow, functions, sites
        self._registers: set[Register] = set()
        self._lockstep_blocks: set[str] = set()
        self._block, self._index = "start", 0

    def body(self, is_kernel: bool) -> str:
        """Return the function's body. It finds each parameter through `arguments`."""
        flow = self._flow
        written = {block: self._write(block) for block in flow.blocks}
        parts = ["const Position& it = kettle_position; u64 unused; bool carry = false;"]
        for register in sorted(self._registers, key=lambda register: register.name):
            parts.append(
                f"{'u128' if register.type == 'b128' else 'u64'} {register.name} = it.unset;"
            )
        parts += [f"alignas(64) u8 {name}[{one.bytes}];" for name, one in flow.buffers.items()]
        # A kernel's local memory is all its own. A function may be given its caller's.
        arrays = [name for name, buffer in flow.buffers.items() if buffer.space == "local"]
        has_one = is_kernel and len(arrays) == 1
        frame = f"u64({arrays[0]}), sizeof {arrays[0]}" if has_one else "0, ~0ul"
        parts.append(f"const Frame frame{{{frame}}};")
        for block, statements in written.items():
            parts += [f"{block}: {self._gathering(block)};", *statements]
        return "\n".join(parts)

    def bits(self, operand: Operand, type: str) -> str:
        if isinstance(operand, Number):
            return f"{operand.bits(type)}ul"
        if isinstance(operand, Address) and not operand.rest:
            return self.bits(operand.base, "u64")
        if not isinstance(operand, Name):
            raise Unmodelled(f"{self._step.instruction.opcode} with such an operand")
        value = self._named(operand.text)
        if operand.is_negated:
            return f"(~{value})"
        return f"({value} + {operand.offset}l)" if operand.offset else value

    def is_constant(self, operand: Operand) -> bool:
        return isinstance(operand, Number) or self._register(operand) in self._flow.constants

    def is_predicate(self, operand: Operand) -> bool:
        return (register := self._register(operand)) is not None and register.type == "pred"

    def is_read(self, register: str) -> bool:
        return self._step.names.get(register) in self._flow.read

    def function(self, name: Name) -> str | None:
        return self._functions.get(name.text)

    def jumps(self, label: Operand) -> list[str]:
        jumps = []
        for block in self._step.blocks_at(next(names_in(label))):
            goes_round = self._block in self._flow.waits.get(block, ())
            jumps.append(f"{self._spin() if goes_round else ''}goto {block};")
        return jumps

    def add_site(self, facts: Site) -> int:
        step, waits = self._step, self._flow.waits.values()
        self._sites.append(
            replace(
                facts,
                line=step.line,
                instruction=facts.instruction or step.instruction.opcode,
                rank=self._flow.ranks.of(self._block, self._index),
                is_in_pure_wait=any(self._block in body for body in waits),
                steers_loop=not self._flow.steering(self._block).isdisjoint(step.writes),
            )
        )
        return len(self._sites) - 1

    def note_lockstep(self) -> None:
        self._lockstep_blocks.add(self._block)

    @property
    def _step(self) -> Resolved:
        return self._flow.blocks[self._block][self._index]

    def _write(self, block: str) -> list[str]:
        written, self._block = [], block
        for index, step in enumerate(self._flow.blocks[block]):
            self._index, instruction = index, step.instruction
            try:
                if not step.form:
                    raise Unmodelled(instruction.opcode)
                modifiers, types = split_opcode(instruction.opcode)
                code = step.form.write(
                    Operation(step.form, modifiers, types, instruction.operands, self)
                )
            except Unmodelled as gap:
                site = self.add_site(Site(instruction=str(gap), is_unmodelled=True))
                code = f"kettle_stop(UNMODELLED, {site});"
            guard = f"if ({self.bits(instruction.guard, 'pred')} & 1) " if instruction.guard else ""
            written.append(f"{guard}{{ {self._use_sums()}{code} }}")
        # A loop may also go round by falling into its head.
        following = self._flow.following.get(block, "")
        if written and block in self._flow.waits.get(following, ()):
            written.append(self._spin())
        return written

    def _use_sums(self) -> str:
        used = [x.name for x in self._step.reads if x in self._flow.wgmma_sums]
        if not used or self._step.is_plain_move:
            return ""
        self._registers.update(self._step.reads)
        site = self.add_site(Site())
        return "".join(f"use_sum({name}, {site}); " for name in used)

    def _spin(self) -> str:
        return f"kettle_spin({self.add_site(Site())}); "

    def _gathering(self, block: str) -> str:
        """Return what keeps a lane from a loop's next round while another is still in this one."""
        ranks = self._flow.ranks
        if block not in ranks.loops:
            return ""
        self._sites.append(Site(rank=ranks.after_loop(block), is_loose=True))
        if ranks.loops[block] & self._lockstep_blocks:
            return f"Among{{0, {len(self._sites) - 1}}}.meet()"
        return f"if (it.runs_in_step) kettle_keep_in_step({len(self._sites) - 1})"

    def _register(self, operand: Operand) -> Register | None:
        meaning = self._step.names.get(operand.text) if isinstance(operand, Name) else None
        return meaning if isinstance(meaning, Register) else None

    def _named(self, name: str) -> str:
        meaning = self._step.names.get(name)
        if isinstance(meaning, Register):
            self._registers.add(meaning)
            return meaning.name
        if isinstance(meaning, str):
            return meaning
        if name in SPECIAL_REGISTERS:
            return f"u64({SPECIAL_REGISTERS[name]})"
        if name == "_":
            return "unused"
        raise Unmodelled("a pointer to a function" if name in self._functions else name)
