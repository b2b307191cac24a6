"""HIP's device code for the engine: the GPU's optimised IR, compiled once more for the CPU."""

import ctypes
import re
from functools import cached_property

from harness.code import llvm_ir
from harness.code.llvm_ir import SYMBOL, take_type
from harness.emulate.threads import engine
from harness.emulate.threads.amdgpu.function import DECLARATIONS, IrRewriter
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
from harness.emulate.threads.reports import LAUNCH_RECORD

# The IR is optimised already, and more of that could only change which accesses there are.
_FLAGS = ("-O1", "-Xclang", "-disable-llvm-passes", "-x", "ir")
_VARIABLE = re.compile(
    rf"^({SYMBOL}) = [^\n]*?(?:addrspace\((\d)\) )?"
    r"(?:externally_initialized )?\b(global|constant) (.*)",
    re.M,
)
_LETTERS = {"float": "f", "double": "d", "i1": "b", "i8": "b", "i16": "h", "i32": "i", "i64": "q"}
_GPU_ONLY = re.compile(
    r",? addrspace\(\d+\)(?!cast)| inreg\b| byref\([^)]*\)| immarg\b"
    r"|\bamdgpu_kernel |\b(hidden|protected) "
)
_RESULT = re.compile(
    r"(void|ptr|i\d+|half|bfloat|float|double|[<{\[].*[>}\]])( addrspace\(\d\))? $"
)


class AmdgpuModule(DeviceModule):
    def __init__(self, text: str, sources: SourceMap) -> None:
        super().__init__(sources)
        self._module = llvm_ir.IrModule(text, sources.own_file)
        self._sites = [Site()]
        self._shared: dict[str, dict[str, DeviceVariable]] = {}
        found = _VARIABLE.findall(text)
        self._declared = {x[0]: x[1:] for x in found if not x[0].startswith("@llvm.")}

    def parameters(self, kernel: str) -> list[Parameter]:
        parameters = []
        for text in self._module.functions[f"@{kernel}"].parameters:
            by_reference = re.search(r"byref\(([^)]*)\)", text)
            type = by_reference[1] if by_reference else take_type(text)[0]
            letter = "q" if type.startswith("ptr") else _LETTERS.get(type)
            parameters.append(Parameter(self._module.layout(type)[0], letter))
        return parameters

    def _translate(self, kernel: str) -> Runnable:
        entry = engine.address_in(self._library, f"kettle.start.{kernel}")
        shared = list(self._shared[f"@{kernel}"].values())
        return Runnable(entry, self._sites, shared, [*self._variables.values(), _launch_record()])

    def variable(self, symbol: str) -> DeviceVariable:
        if not (name := same_symbol(symbol, list(self._variables))):
            raise Unmodelled(f"the variable {symbol}, which no kernel uses")
        return self._variables[name]

    @cached_property
    def _variables(self) -> dict[str, DeviceVariable]:
        kept = self._sizes(of_shared=False)
        addresses = (ctypes.c_uint64 * len(kept)).in_dll(self._library, "kettle.variables")
        return {
            name[1:]: DeviceVariable(name[1:], address, size, self._declared[name][0] == "4")
            for (name, size), address in zip(kept.items(), addresses, strict=True)
        }

    @cached_property
    def _library(self) -> ctypes.CDLL:
        text = self._module.text
        kept = self._sizes(of_shared=False)
        parts = [*re.findall(r"^%.* = type .*", text, re.M), DECLARATIONS]
        for name in kept:
            value = llvm_ir.split(self._declared[name][2])[0].partition(" #")[0]
            parts.append(f"{name} = internal global {value}, align 256")
        table = ", ".join(f"ptr {name}" for name in kept)
        parts.append(f"@kettle.variables = global [{len(kept)} x ptr] [{table}]")
        parts += self._functions()
        declarations = re.findall(r"^declare .*", text, re.M)
        parts += dict.fromkeys(part for line in declarations for part in self._definition_of(line))
        plain = _GPU_ONLY.sub("", "\n".join(parts).replace("addrspacecast", "bitcast"))
        return engine.compile_kernel(plain.replace("@llvm.amdgcn.", "@amdgcn."), _FLAGS)

    def _sizes(self, of_shared: bool) -> dict[str, int]:
        return {
            name: self._module.layout(take_type(rest)[0])[0]
            for name, (space, _, rest) in self._declared.items()
            if (space == "3") == of_shared
        }

    def _functions(self) -> list[str]:
        text, functions = self._module.text, self._module.functions
        groups = re.findall(r"^attributes (#\d+) = .*\bconvergent\b", text, re.M)
        declared = re.findall(rf"^declare .*?({SYMBOL})\(.* (#\d+)$", text, re.M)
        convergent = {symbol for symbol, group in declared if group in groups}
        convergent |= {symbol for symbol, _ in declared if re.search("swizzle|dpp", symbol)}
        sizes = self._sizes(of_shared=True)
        helpers = "".join(x.body for x in functions.values() if "amdgpu_kernel" not in x.prefix)

        def arrays_in(body: str) -> dict[str, int | None]:
            return {
                name[1:]: sizes[name] or None for name in re.findall(SYMBOL, body) if name in sizes
            }

        # A helper's arrays come first in every kernel, so that it finds them at one address.
        written = []
        for symbol, function in functions.items():
            arrays = arrays_in(helpers + function.body).items()
            shared = self._shared[symbol] = lay_out_shared([(*x, 16) for x in arrays], 0)
            writer = IrRewriter(self._module, self._sites, self._is_modelled, convergent)
            body = writer.body(function)
            for name, array in shared.items():
                body = re.sub(
                    rf"@{re.escape(name)}(?![\w.$])", f"inttoptr (i64 {array.address} to ptr)", body
                )
            is_kernel = "amdgpu_kernel" in function.prefix
            if not is_kernel and None in arrays_in(function.body).values():
                raise Unmodelled("dynamic LDS in a function that is not inlined")
            written.append(
                f"define {function.prefix}{symbol}({', '.join(function.parameters)}) {{\n{body}\n}}"
            )
            written += [_starter(function)] if is_kernel else []
        return written

    def _is_modelled(self, symbol: str) -> bool:
        if symbol.startswith("@llvm.amdgcn."):
            return bool(_model_of(symbol))
        return symbol.startswith("@llvm.") or symbol in self._module.functions

    def _definition_of(self, declaration: str) -> list[str]:
        """Return a function that passes an AMD intrinsic to the engine. LLVM declares its own."""
        symbol, parameters = llvm_ir.call_parts(declaration) or ("", [])
        if not (symbol.startswith("@llvm.amdgcn.") and (model := _model_of(symbol))):
            return []
        result = _RESULT.findall(declaration[: declaration.index(symbol)])[0][0]
        types = [take_type(parameter)[0] for parameter in parameters]
        places = ([] if result == "void" else [("%out", result)]) + [
            (f"%place{i}", x) for i, x in enumerate(types)
        ]
        lines = [f"{place} = alloca {type}" for place, type in places]
        lines += [
            f"store {type} %value{index}, ptr %place{index}" for index, type in enumerate(types)
        ]
        lines.append(f"call void @{model}({', '.join(f'ptr {place}' for place, _ in places)})")
        lines += (
            ["ret void"]
            if result == "void"
            else [f"%result = load {result}, ptr %out", f"ret {result} %result"]
        )
        values = ", ".join(f"{type} %value{index}" for index, type in enumerate(types))
        head = f"define internal {result} {symbol}({values}) {{"
        return ["\n".join([head, *lines, "}"]), f"declare void @{model}()"]


def _launch_record() -> DeviceVariable:
    """Return the memory from which a kernel reads the sizes of its launch."""
    start = engine.address_in(engine.library(), "kettle_amdgcn_records")
    size = ctypes.c_uint64.in_dll(engine.library(), "kettle_amdgcn_record_bytes").value
    return DeviceVariable(LAUNCH_RECORD, start, size, is_constant=True)


def _model_of(symbol: str) -> str | None:
    """Return the engine's function for an intrinsic. Only vector types may be left off its name."""
    name = re.sub(r"(\.v\d+i32)+$", "", symbol.removeprefix("@llvm.")).replace(".", "_")
    return name if hasattr(engine.library(), name) else None


def _starter(kernel: llvm_ir.IrFunction) -> str:
    """Return the engine's way into a kernel, which takes a pointer to each argument."""
    lines, values = [], []
    for index, parameter in enumerate(kernel.parameters):
        type = take_type(parameter)[0]
        lines.append(f"%slot{index} = getelementptr ptr, ptr %arguments, i64 {index}")
        lines.append(f"%place{index} = load ptr, ptr %slot{index}")
        lines.append(f"%value{index} = load {type}, ptr %place{index}, align 1")
        extension = "".join(re.findall(" signext| zeroext", parameter))
        values.append(f"{type}{extension} %{'place' if 'byref(' in parameter else 'value'}{index}")
    head = f"define void @kettle.start.{kernel.symbol[1:]}(ptr %arguments) {{"
    return "\n".join(
        [head, *lines, f"call void {kernel.symbol}({', '.join(values)})", "ret void", "}"]
    )
