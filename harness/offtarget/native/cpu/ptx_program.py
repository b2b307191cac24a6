"""CUDA's device code for the engine. A kernel is translated when it is first launched."""

import ctypes

from harness.offtarget.native import ptx
from harness.offtarget.native.build.units import DeviceCode
from harness.offtarget.native.cpu.program import (
    Parameter,
    Program,
    Runnable,
    Site,
    Unmodelled,
    Variable,
    address_in,
    compile_and_load,
    lay_out_shared,
    same_symbol,
)
from harness.offtarget.native.cpu.ptx_function import FunctionWriter, constant_bits

_FLAGS = ("-std=c++20", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=off")
_MOST_OPTIMISED = 4000
"""Instructions. A longer kernel, such as cub's sort, would take longer to optimise than to run."""
_ALIGNMENT = 256


class PtxProgram(Program):
    def __init__(self, code: DeviceCode) -> None:
        super().__init__(code)
        self._module = ptx.Module(code.text)
        self._variables: dict[str, Variable] = {}
        self._buffers: list[ctypes.Array] = []
        self._runnables: dict[str, Runnable] = {}

    def parameters(self, kernel: str) -> list[Parameter]:
        return [_parameter(one) for one in self._module.functions[kernel].parameters]

    def runnable(self, kernel: str) -> Runnable:
        if kernel not in self._runnables:
            self._runnables[kernel] = self._translate(kernel)
        return self._runnables[kernel]

    def variable(self, symbol: str) -> Variable:
        if not (name := same_symbol(symbol, list(self._module.variables))):
            raise Unmodelled(f"the variable {symbol}, which no kernel uses")
        if name not in self._variables:
            self._variables[name] = self._allocate(self._module.variables[name])
        return self._variables[name]

    def _allocate(self, declared: ptx.Variable) -> Variable:
        size = declared.element_bytes
        values = [constant_bits(value, declared.type) % 256**size for value in declared.values]
        self._buffers.append(ctypes.create_string_buffer(declared.bytes + 2 * _ALIGNMENT))
        address = -(-ctypes.addressof(self._buffers[-1]) // _ALIGNMENT) * _ALIGNMENT
        content = b"".join(value.to_bytes(size, "little") for value in values)
        ctypes.memmove(address, content, len(content))
        return Variable(declared.name, address, declared.bytes, declared.space == "const")

    def _translate(self, kernel: str) -> Runnable:
        module = self._module
        reached = module.reached_from(kernel)
        functions = {name: module.functions[name] for name in reached if name in module.functions}
        declared = [module.variables[name] for name in reached if name in module.variables]
        for function in functions.values():
            inner = [text for text in function.statements() if text.startswith(".shared")]
            declared += map(ptx.Variable.parse, inner)
        shared = lay_out_shared(
            {x.name: x.count and x.bytes for x in declared if x.space == "shared"}
        )
        variables = [self.variable(x.name) for x in declared if x.space != "shared"]

        symbols = {name: f"function{index}" for index, name in enumerate(functions)}
        symbols |= {name: f"{array.address}ul" for name, array in shared.items()}
        symbols |= {x.symbol: f"addresses[{index}]" for index, x in enumerate(variables)}
        heads = {
            name: f'extern "C" void {symbols[name]}(void* const* arguments)' for name in functions
        }
        sites = [Site(None, "")]
        text = ['#include "ptx.h"', "using namespace ptx;", f"u64 addresses[{len(variables) + 1}];"]
        text += [f"{head};" for head in heads.values()]
        for name, function in functions.items():
            lines = ptx.LineTracker(self.code.unit, module.files)
            writer = FunctionWriter(function, lines, symbols, sites, is_kernel=name == kernel)
            text.append(f"{heads[name]} {{\n{writer.body()}\n}}")

        level = "-O1" if len(sites) <= _MOST_OPTIMISED else "-O0"
        library = compile_and_load("\n".join(text), [*_FLAGS, level, "-x", "c++"])
        addresses = (ctypes.c_uint64 * len(variables)).in_dll(library, "addresses")
        addresses[:] = [variable.address for variable in variables]
        return Runnable(
            address_in(library, symbols[kernel]), sites, list(shared.values()), variables
        )


def _parameter(declared: ptx.Variable) -> Parameter:
    letters = {"f32": "f", "f64": "d"}
    letter = letters.get(declared.type) or {1: "b", 2: "h", 4: "i", 8: "q"}.get(declared.bytes)
    return Parameter(declared.bytes, None if declared.is_array else letter)
