"""The compiler's front end, made to take branches and run loops instead of emitting them."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import MethodType
from typing import Any

import triton.language as tl
from triton.compiler.code_generator import BoundJITMethod, CodeGenerator
from triton.language.core import is_builtin
from triton.runtime.jit import JITFunction, get_jit_fn_file_line

from harness.offtarget import compat
from harness.offtarget.compat import (
    apply_binary_method,
    apply_to_tuple_values,
    binary_methods,
    boolean_methods,
    unwrap_if_constexpr,
)
from harness.offtarget.triton import assembly
from harness.offtarget.triton.errors import is_library
from harness.offtarget.triton.interpreter.replay import Replayer, holding
from harness.offtarget.triton.interpreter.semantic import Semantic
from harness.offtarget.triton.interpreter.waiting import Loop
from harness.offtarget.triton.lines import Line

_RETURNS_CONSTANTS = compat.returns_constants()
_RESHAPES = (tl.reshape, tl.tensor.reshape)


@dataclass
class _Source:
    """A Triton function, parsed."""

    function: JITFunction
    body: list[ast.stmt]
    globals: dict[str, Any]
    file: str
    lines_before: int
    is_own: bool
    """False for Triton's and Kettle's helpers, whose lines would not help the author."""
    barriers: set[ast.AST] = field(default_factory=set)
    """The statements at which the compiled code has all warps meet."""

    def lines_of(self, statement: ast.stmt) -> set[Line]:
        """Return a statement's lines, without those of its body."""
        body = getattr(statement, "body", None)
        end = body[0].lineno - 1 if body else statement.end_lineno or 0
        numbers = range(statement.lineno, max(statement.lineno, end) + 1)
        return {(self.file, self.lines_before + number) for number in numbers}


@dataclass(slots=True)
class _Frame:
    source: _Source
    locals: dict[str, Any]
    statement: Any = None
    line: int = 1
    returned: bool = False
    result: Any = None


class Walker(CodeGenerator):
    """Runs one program. The kernel has compiled, so none of the front end's checks is repeated."""

    def __init__(self, semantic: Semantic, barrier_lines: set[Line]) -> None:
        self._barrier_lines = barrier_lines
        self.semantic = semantic
        self.builder = semantic.builder
        self.replayer = Replayer(semantic)
        self.frames: list[_Frame] = []
        self._sources: dict[int, _Source] = {}
        self._literals: dict[ast.AST, Any] = {}
        self._visitors = {
            kind: getattr(self, f"visit_{name}")
            for name, kind in vars(ast).items()
            if hasattr(self, f"visit_{name}")
        }

    def where(self) -> str:
        """The innermost line of the submission that is running."""
        own = [frame for frame in self.frames if frame.source.is_own] or self.frames
        return "".join(f"{x.source.file}:{x.source.lines_before + x.line}" for x in own[-1:])

    def is_at_any(self, lines: set[Line]) -> bool:
        frame = self.frames[-1]
        return not lines.isdisjoint(frame.source.lines_of(frame.statement))

    def visit(self, node: ast.AST | None) -> Any:
        return None if node is None else self._visitors[type(node)](node)

    def visit_compound_statement(self, statements: list[ast.stmt]) -> None:
        frame = self.frames[-1]
        for statement in statements:
            self._enter(frame, statement)
            self.visit(statement)
            if frame.returned:
                break

    def _enter(self, frame: _Frame, statement: ast.stmt) -> None:
        frame.statement, frame.line = statement, statement.lineno
        if statement in frame.source.barriers:
            self.builder.create_barrier()

    # Names

    def visit_Constant(self, node: ast.Constant) -> tl.constexpr:
        if node not in self._literals:
            self._literals[node] = tl.constexpr(node.value)
        return self._literals[node]

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        """Index a value. Constant indices are kept: `[:, None]` is common and slow to build."""
        value = self.visit(node.value)
        if (index := self._literals.get(node.slice)) is None:
            index = self.visit(node.slice)
            if not any(isinstance(part, ast.Name) for part in ast.walk(node.slice)):
                self._literals[node.slice] = index
        if isinstance(value, tl.core.base_value):
            return self.call_Method(node, value.__getitem__, value, [index], {})
        return value[index]

    def visit_Name(self, node: ast.Name) -> Any:
        if type(node.ctx) is ast.Store:
            return node.id
        frame = self.frames[-1]
        return frame.locals[node.id] if node.id in frame.locals else frame.source.globals[node.id]

    def set_value(self, name: str, value: Any) -> None:
        self.frames[-1].locals[name] = value

    def visit_Assign(self, node: ast.Assign) -> None:
        self.assignTarget(node.targets[0], self._as_variable(self.visit(node.value)))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        constant = self.visit(node.annotation) is tl.constexpr
        value = self.visit(node.value)
        self.assignTarget(
            node.target, tl.constexpr(value) if constant else self._as_variable(value)
        )

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        name = self.visit(node.target)
        method = binary_methods[type(node.op)]
        old = self.visit_Name(ast.Name(name, ast.Load()))
        new = self.apply_operator(node, method, old, self.visit(node.value))
        self.set_value(name, self._as_variable(new))

    def _as_variable(self, value: Any) -> Any:
        """Turn a number into a tensor, as Triton does with one that is assigned or returned."""
        if type(value) is tl.tensor:
            return value
        if isinstance(value, tl.tuple):
            return apply_to_tuple_values(value, self._as_variable)
        value = unwrap_if_constexpr(value)
        if isinstance(value, int | float):
            return self.replayer.call(tl.core.to_tensor, [value], {})
        return value

    # Control flow

    def _holds(self, value: Any) -> bool:
        if isinstance(value, tl.condition):
            value = value.condition
        if not isinstance(value, tl.tensor):
            return bool(unwrap_if_constexpr(value))
        lanes = self.semantic.cast(value, tl.int1).handle.data
        if lanes.size > 1:
            raise NotImplementedError("a branch in the combining function of a reduction or scan")
        return bool(lanes.item())

    def visit_If(self, node: ast.If) -> None:
        taken = self._holds(self.visit(node.test))
        self.visit_compound_statement(node.body if taken else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        test = self.visit(node.test)
        value = self.visit(node.body if self._holds(test) else node.orelse)
        return self._as_variable(value) if isinstance(test, tl.tensor) else value

    def visit_While(self, node: ast.While) -> None:
        frame, loop = self.frames[-1], Loop(self.builder.memory, self.builder.pause)
        while self._holds(self.visit(node.test)):
            self.visit_compound_statement(node.body)
            self._enter(frame, node)
            loop.end_round(frame.locals)
        loop.end()

    def visit_For(self, node: Any) -> None:
        kind = self.visit(node.iter.func)
        args = [self.visit(arg) for arg in node.iter.args]
        kwargs = dict(map(self.visit, node.iter.keywords))
        loop = (tl.range if kind is range else kind)(*args, **kwargs)
        bounds = [unwrap_if_constexpr(bound) for bound in (loop.start, loop.end, loop.step)]
        start, end, step = map(self._integer, bounds)
        if step < 0 and isinstance(bounds[2], tl.tensor):
            raise NotImplementedError("a loop whose step is negative but not a constant")
        first, *rest = map(self._as_variable, bounds)
        for bound in rest:
            first = self.semantic.cast(
                first, self.semantic.integer_promote_impl(first.dtype, bound.dtype)
            )
        for index in range(start, end, step):
            if kind is tl.static_range:
                counter = tl.constexpr(index)
            else:
                counter = holding(first, self.builder.constant(index, first.handle.dtype))
            self.set_value(node.target.id, counter)
            self.visit_compound_statement(node.body)
            if self.frames[-1].returned:
                break
            self._enter(self.frames[-1], node)

    def _integer(self, value: Any) -> int:
        if isinstance(value, tl.tensor):
            return int(self.semantic.cast(value, tl.int64).handle.data.item())
        return int(value)

    def visit_Return(self, node: ast.Return) -> None:
        frame = self.frames[-1]
        value = self.visit(node.value)
        frame.result = value if _RETURNS_CONSTANTS else self._as_variable(value)
        frame.returned = True

    # Calls

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Call(self, node: ast.Call) -> Any:
        function = unwrap_if_constexpr(self.visit(node.func))
        if function is tl.static_assert or function is tl.static_print:
            return None
        args: list[Any] = []
        for arg in node.args:
            args += self.visit(arg.value) if isinstance(arg, ast.Starred) else [self.visit(arg)]
        kwargs = dict(map(self.visit, node.keywords))
        frame = self.frames[-1]
        frame.line, statement = node.lineno, frame.statement
        self.builder.result_is_used = type(statement) is not ast.Expr or statement.value is not node
        return self.call_Function(node, function, args, kwargs)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        """Apply `and` or `or` lane by lane. Only a constant cuts it short."""
        tensors = []
        for operand in node.values:
            value = self.visit(operand)
            if isinstance(value, tl.tensor):
                tensors.append(value)
            elif bool(value) == isinstance(node.op, ast.Or):
                return value
        combine = getattr(tl.tensor, boolean_methods[type(node.op)])
        while len(tensors) > 1:
            tensors[-2:] = [self.replayer.call(combine, tensors[-2:], {})]
        return tensors[0] if tensors else value

    def apply_operator(self, node: ast.AST, method: str, lhs: Any, rhs: Any) -> Any:
        if type(lhs) is tl.tensor:
            return self.replayer.call(getattr(tl.tensor, method), [lhs, rhs], {})
        if type(rhs) is tl.tensor:
            return self.replayer.call(getattr(tl.tensor, f"__r{method[2:]}"), [rhs, lhs], {})
        return apply_binary_method(self, node, method, lhs, rhs)

    def call_Function(self, node: ast.AST, function: Any, args: list, kwargs: dict) -> Any:
        # Some methods, such as `floor`, are not marked as the builtins that they are.
        of_tensor = isinstance(function, MethodType) and type(function.__self__) is tl.tensor
        builtin = of_tensor or is_builtin(function)
        if of_tensor or isinstance(function, BoundJITMethod):
            function, args = function.__func__, [function.__self__, *args]
        if isinstance(function, JITFunction):
            return self.call_JitFunction(function, args, kwargs)
        if function is tl.inline_asm_elementwise:
            return assembly.emulate(self, args, kwargs)
        if function is tl.map_elementwise:
            raise NotImplementedError("tl.map_elementwise")
        wants = _parameters(getattr(function, "__func__", function)) if builtin else ()
        # `reshape` needs the front end only to make a scalar.
        reshapes = builtin and function in _RESHAPES and args and args[0].numel.value > 1
        if "_generator" in wants and not reshapes:
            result = function(*args, **kwargs, _semantic=self.semantic, _generator=self)
        elif "_semantic" in wants and not isinstance(function, MethodType):
            result = self.replayer.call(function, args, kwargs)
        elif isinstance(function, MethodType) and type(function.__self__) is tl.constexpr:
            result = function(*args, **kwargs)
        else:
            self.jit_fn = self.frames[-1].source.function
            return super().call_Function(node, function, args, kwargs)
        return tl.tuple(result) if isinstance(result, tuple) else result

    def call_JitFunction(self, fn: JITFunction, args: Any, kwargs: dict[str, Any]) -> Any:
        if id(fn) not in self._sources:
            self._sources[id(fn)] = self._parse(fn)
        source = self._sources[id(fn)]
        given = dict(zip(fn.arg_names, args, strict=False)) | kwargs
        frame = _Frame(source, {})
        for parameter in fn.params:
            value = given.get(parameter.name, parameter.default)
            is_value = isinstance(value, tl.core.base_value)
            frame.locals[parameter.name] = value if is_value else tl.constexpr(value)
        # A frame stays on the stack if it raises, so that `where` can still name its line.
        self.frames.append(frame)
        self.visit_compound_statement(source.body)
        self.frames.pop()
        return frame.result

    def _parse(self, function: JITFunction) -> _Source:
        definition, (path, first) = function.parse().body[0], get_jit_fn_file_line(function)
        scope, is_own = self._scope_of(function), not is_library(path)
        source = _Source(function, definition.body, scope, Path(path).name, first - 1, is_own)
        source.barriers = {
            node
            for node in ast.walk(definition)
            if isinstance(node, ast.stmt) and source.lines_of(node) & self._barrier_lines
        }
        return source

    def _scope_of(self, function: JITFunction) -> dict[str, Any]:
        scope = self.builtin_namespace | function.get_capture_scope()
        for name, value in scope.items():
            # `from triton.language.extra.libdevice import exp` means the backend's own `exp`.
            if backend_module := self.builder.module_map.get(getattr(value, "__module__", "")):
                scope[name] = getattr(backend_module, value.__name__)
        return scope


compat.replace("apply_binary_method", Walker.apply_operator, owner=Walker)


@cache
def _parameters(builtin: Callable) -> frozenset[str]:
    return frozenset(inspect.signature(builtin).parameters)
