"""A PTX module for the engine. A kernel is translated when it is first launched."""

import ctypes
import re
from math import prod

import numpy as np

from harness.code import ptx
from harness.code.ptx.module import LineTracker
from harness.code.ptx.operands import Number, parse_operand
from harness.emulate.checks.limits import Bounds
from harness.emulate.threads import engine
from harness.emulate.threads.engine.records import SHARED_WINDOW
from harness.emulate.threads.memory import aligned_bytes
from harness.emulate.threads.program import (
    DeviceModule,
    DeviceVariable,
    Parameter,
    Runnable,
    Site,
    SourceMap,
    Unmodelled,
    lay_out_shared,
    same_symbol,
)
from harness.emulate.threads.ptx.flow import Flow
from harness.emulate.threads.ptx.function import (
    GROUP_SCRATCH,
    GROUP_SCRATCH_BYTES,
    GROUP_SCRATCH_OFFSET,
    FunctionWriter,
)
from harness.emulate.threads.ptx.table import form_of
from harness.gpus import KIB, MOST_THREADS

_FLAGS = ("-std=c++20", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off")
_HEADERS = ("warp", "floats", "matrices")
_MOST_OPTIMISED = 4000
"""Instructions. A longer kernel, such as cub's sort, would take longer to optimise than to run."""


class PtxModule(DeviceModule):
    def __init__(self, text: str, sources: SourceMap) -> None:
        super().__init__(sources)
        self.code = ptx.Module(text)
        self._variables: dict[str, DeviceVariable] = {}
        self._buffers: list[np.ndarray] = []

    def parameters(self, kernel: str) -> list[Parameter]:
        return [_parameter(one) for one in self.code.functions[kernel].parameters]

    def bounds(self, kernel: str) -> Bounds:
        function = self.code.functions[kernel]
        most = min(prod(function.sizes("maxntid") or [MOST_THREADS]), MOST_THREADS)
        return Bounds(most, function.sizes("reqntid"), function.sizes("reqnctapercluster"))

    def unknown_opcodes(self, kernel: str) -> list[str]:
        """Return those of a kernel's instructions that the engine has no form for."""
        functions = filter(None, map(self.code.functions.get, self.code.reached_from(kernel)))
        instructions = (
            x for f in functions for x in f.statements if isinstance(x, ptx.Instruction)
        )
        return list(dict.fromkeys(one.opcode for one in instructions if not form_of(one)))

    def variable(self, symbol: str) -> DeviceVariable:
        if not (name := same_symbol(symbol, list(self.code.variables))):
            raise Unmodelled(f"the variable {symbol}, which no kernel uses")
        if name not in self._variables:
            declared = self.code.variables[name]
            self._buffers.append(buffer := aligned_bytes(declared.bytes, 0))
            is_constant = declared.space == "const"
            self._variables[name] = DeviceVariable(
                name, buffer.ctypes.data, len(buffer), is_constant
            )
            values = [self._initial(value, declared.type) for value in declared.values]
            words = np.array(values, np.uint64).astype(f"u{declared.element_bytes}")
            buffer[: words.nbytes] = words.view(np.uint8)
        return self._variables[name]

    def _initial(self, text: str, type: str) -> int:
        """Return a value of a variable's initialiser, which may be another variable's address."""
        if isinstance(number := parse_operand(text), Number):
            return number.bits(type)
        found = re.fullmatch(r"(?:generic\()?([\w$]+)\)?(?:\+(\d+))?", text)
        if not found or found[1] not in self.code.variables:
            raise Unmodelled(f"a variable that is set to {text}")
        return self.variable(found[1]).address + int(found[2] or 0)

    def _translate(self, kernel: str) -> Runnable:
        code = self.code
        reached = code.reached_from(kernel)
        functions = {name: code.functions[name] for name in reached if name in code.functions}
        outer = [one for name, one in code.variables.items() if name in reached]
        own, *inner = (
            [x for x in function.statements if isinstance(x, ptx.Variable)]
            for function in functions.values()
        )
        # ptxas puts the kernel's own arrays first, after what the driver keeps.
        declared = [*own, *outer, *(one for others in inner for one in others)]
        arrays = [
            (x.name, x.count and x.bytes, x.alignment) for x in declared if x.space == "shared"
        ]
        # A matrix descriptor is often made of a whole address, with no bit masked.
        has_descriptors = any(re.search(r"wgmma\.|tcgen05\.", x.body) for x in functions.values())
        shared = lay_out_shared(arrays, SHARED_WINDOW + KIB, numbered=not has_descriptors)
        if any(GROUP_SCRATCH in x.body for x in functions.values()):
            name, start = "of cooperative groups", SHARED_WINDOW + GROUP_SCRATCH_OFFSET
            shared[name] = DeviceVariable(name, start, GROUP_SCRATCH_BYTES)
        variables = [self.variable(one.name) for one in outer if one.space != "shared"]

        names = {name: f"function{index}" for index, name in enumerate(functions)}
        addresses = {x.symbol: f"addresses[{index}]" for index, x in enumerate(variables)}
        addresses |= {x.symbol: f"in_own_block({x.address % 2**32})" for x in shared.values()}
        heads = {x: f'extern "C" void {names[x]}(void* const* arguments)' for x in functions}
        text = [*(f'#include "ptx/{name}.h"' for name in _HEADERS), "using namespace ptx;"]
        text += [f"u64 addresses[{len(variables) + 1}];", *(f"{head};" for head in heads.values())]
        sites, length = [Site()], 0
        for name, function in functions.items():
            flow = Flow(function, addresses, LineTracker(code, self.sources.own_file))
            body = FunctionWriter(flow, names, sites).body(is_kernel=name == kernel)
            text.append(f"{heads[name]} {{\n{body}\n}}")
            length += sum(map(len, flow.blocks.values()))

        level = "-O1" if length <= _MOST_OPTIMISED else "-O0"
        library = engine.compile_kernel("\n".join(text), [*_FLAGS, level, "-x", "c++"])
        table = (ctypes.c_uint64 * len(variables)).in_dll(library, "addresses")
        table[:] = [variable.address for variable in variables]
        entry = engine.address_in(library, names[kernel])
        return Runnable(entry, sites, list(shared.values()), variables)


def _parameter(declared: ptx.Variable) -> Parameter:
    letters = {"f32": "f", "f64": "d"}
    letter = letters.get(declared.type) or {1: "b", 2: "h", 4: "i", 8: "q"}.get(declared.bytes)
    return Parameter(declared.bytes, None if declared.is_array else letter)
