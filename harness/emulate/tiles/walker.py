"""The compiler's front end, made to take branches and run loops instead of emitting them."""

import ast
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from types import MethodType
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.code_generator import BoundJITMethod, CodeGenerator
from triton.language.core import is_builtin
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.runtime.jit import JITFunction

from harness.emulate.tiles import assembly
from harness.emulate.tiles.floats import Handle
from harness.emulate.tiles.internals import (
    RETURNS_CONSTANTS,
    apply_binary_method,
    apply_to_tuple_values,
    binary_methods,
    boolean_methods,
    unwrap_if_constexpr,
)
from harness.emulate.tiles.replay import (
    NotReplayable,
    Replay,
    holding,
    key_of,
    with_own_handles,
)
from harness.emulate.tiles.semantic import Semantic
from harness.emulate.tiles.source import (
    Run,
    Site,
    Source,
    has_loop,
    names_read_by,
    pieces_of,
)
from harness.emulate.tiles.waiting import Loop
from harness.findings import Place

_REPEATED = (Run, ast.Assign, ast.AugAssign, ast.If, ast.Call, ast.BinOp, ast.BoolOp, ast.Compare)


@dataclass(slots=True)
class _Frame:
    source: Source
    locals: dict[str, Any]
    called_from: Place | None
    """Where a library's function was called. None for the submission's own."""
    statement: Any = None
    returned: bool = False
    result: Any = None


@dataclass(slots=True)
class _Replays:
    """Of one piece of code, by the types and constants of the variables that it reads."""

    names: list[str]
    known: dict[Any, Replay | None] = field(default_factory=dict)


class Walker(CodeGenerator):
    """Runs one program. The kernel has compiled, so none of the front end's checks is repeated."""

    uses_replays = True
    """A debugger turns this off, since a frame that is being recorded holds only what it reads."""

    def __init__(self, semantic: Semantic, barrier_lines: set[Place]) -> None:
        self._barrier_lines = barrier_lines
        self.semantic = semantic
        self.builder = semantic.builder
        self.recorder = semantic.recorder
        self.frames: list[_Frame] = []
        self._sources: dict[int, Source] = {}
        self._pieces: dict[int, list[Any]] = {}
        self._replays: dict[ast.AST, _Replays | None] = {}
        self._visitors: dict[type, Callable[[Any], Any]] = {
            kind: getattr(self, f"visit_{name}")
            for name, kind in vars(ast).items()
            if hasattr(self, f"visit_{name}")
        } | {Run: self._visit_run}

    def visit(self, node: ast.AST | None) -> Any:
        if node is None:
            return None
        if type(node) not in _REPEATED or self.recorder.is_recording or not self.uses_replays:
            return self._visitors[type(node)](node)
        if node not in self._replays:
            self._replays[node] = None if has_loop(node) else _Replays(names_read_by(node))
        replays = self._replays[node]
        return self._replay(node, replays) if replays else self._visitors[type(node)](node)

    def _replay(self, node: ast.AST, replays: _Replays) -> Any:
        """Repeat what the node did with variables like these, or walk it and record that."""
        frame, handles = self.frames[-1], list[Any]()
        names = [name for name in replays.names if name in frame.locals]
        try:
            key = frame.called_from, *names, *[key_of(frame.locals[x], handles) for x in names]
        except NotReplayable:
            return self._visitors[type(node)](node)
        if key not in replays.known:
            outcome, replays.known[key] = self._record(node, names)
        elif replay := replays.known[key]:
            outcome = replay(handles)
        else:
            return self._visitors[type(node)](node)
        value, assigned, values, frame.returned, frame.result = outcome
        frame.locals.update(zip(assigned, values, strict=True))
        return value

    def _record(self, node: ast.AST, names: list[str]) -> tuple[Any, Replay | None]:
        frame, handles = self.frames[-1], list[Any]()
        outer = frame.locals
        given = {name: with_own_handles(outer[name]) for name in names}
        key_of(list(given.values()), handles)

        def walk() -> Any:
            frame.locals = dict(given)
            value = self._visitors[type(node)](node)
            new = {name: x for name, x in frame.locals.items() if x is not given.get(name, given)}
            frame.locals = outer
            return value, list(new), list(new.values()), frame.returned, frame.result

        return self.recorder.record(walk, handles)

    def visit_compound_statement(self, statements: list[ast.stmt]) -> None:
        if id(statements) not in self._pieces:
            self._pieces[id(statements)] = pieces_of(statements)
        self._visit_each(self._pieces[id(statements)])

    def _visit_run(self, run: Run) -> None:
        self._visit_each(run.body)

    def _visit_each(self, pieces: list[Any]) -> None:
        frame = self.frames[-1]
        for piece in pieces:
            if type(piece) is not Run:
                self._enter(frame, piece)
            self.visit(piece)
            if frame.returned:
                break

    def _enter(self, frame: _Frame, statement: ast.stmt) -> None:
        frame.statement = statement
        self._move_to(frame, statement.lineno)
        if statement in frame.source.barriers:
            self.semantic.builder.create_barrier()

    def _move_to(self, frame: _Frame, line: int, result_is_used: bool = True) -> None:
        source = frame.source
        where = frame.called_from or source.places[line]
        self.builder.site = Site(where, source, frame.statement, result_is_used)

    # Names

    def visit_Constant(self, node: ast.Constant) -> tl.constexpr:
        return tl.constexpr(node.value)

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        value, index = self.visit(node.value), self.visit(node.slice)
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
        new = apply_binary_method(self, node, method, old, self.visit(node.value))
        self.set_value(name, self._as_variable(new))

    def _as_variable(self, value: Any) -> Any:
        """Turn a number into a tensor, as Triton does with one that is assigned or returned."""
        if type(value) is tl.tensor:
            return value
        if isinstance(value, tl.tuple):
            return apply_to_tuple_values(value, self._as_variable)
        value = unwrap_if_constexpr(value)
        if isinstance(value, int | float):
            return self.semantic.to_tensor(value)
        return value

    # Control flow

    def _holds(self, value: Any) -> bool:
        if isinstance(value, tl.condition):
            value = value.condition
        if not isinstance(value, tl.tensor):
            return bool(unwrap_if_constexpr(value))
        self.recorder.give_up()
        return bool(self._agreed(self.semantic.cast(value, tl.int1).handle.data))

    def _agreed(self, lanes: np.ndarray) -> Any:
        """Return the one value that decides a branch."""
        if lanes.size > 1:
            raise NotImplementedError("a branch in the combining function of a reduction or scan")
        return lanes.item()

    def visit_If(self, node: ast.If) -> None:
        taken = self._holds(self.visit(node.test))
        self.visit_compound_statement(node.body if taken else node.orelse)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        test = self.visit(node.test)
        value = self.visit(node.body if self._holds(test) else node.orelse)
        return self._as_variable(value) if isinstance(test, tl.tensor) else value

    def visit_While(self, node: ast.While) -> None:
        self.recorder.give_up()
        frame, loop = self.frames[-1], Loop(self.builder.memory, self.builder.pause)
        while self._holds(self.visit(node.test)):
            self.visit_compound_statement(node.body)
            self._enter(frame, node)
            loop.end_round(frame.locals)
        loop.end()

    def visit_For(self, node: Any) -> None:
        self.recorder.give_up()
        kind = self.visit(node.iter.func)
        args = [self.visit(arg) for arg in node.iter.args]
        kwargs = dict(map(self.visit, node.iter.keywords))
        loop = (tl.range if kind is range else kind)(*args, **kwargs)
        bounds = [unwrap_if_constexpr(bound) for bound in (loop.start, loop.end, loop.step)]
        indices = self._indices(*bounds)
        first, *rest = map(self._as_variable, bounds)
        for bound in rest:
            first = self.semantic.cast(
                first, self.semantic.integer_promote_impl(first.dtype, bound.dtype)
            )
        for index in indices:
            if kind is tl.static_range:
                counter = tl.constexpr(index)
            else:
                counter = holding(first, partial(self._constant_like, index))
            self.set_value(node.target.id, counter)
            self.visit_compound_statement(node.body)
            if self.frames[-1].returned:
                break
            self._enter(self.frames[-1], node)

    def _indices(self, start: Any, end: Any, step: Any) -> Iterable[Any]:
        first, last, stride = (self._integers(bound).item() for bound in (start, end, step))
        if stride < 0 and isinstance(step, tl.tensor):
            raise NotImplementedError("a loop whose step is negative but not a constant")
        return range(first, last, stride)

    def _constant_like(self, value: Any, handle: Handle) -> Handle:
        return self.builder.constant(value, handle.dtype)

    def _integers(self, value: Any) -> np.ndarray:
        if isinstance(value, tl.tensor):
            return self.semantic.cast(value, tl.int64).handle.data
        return np.array([int(value)])

    def visit_Return(self, node: ast.Return) -> None:
        frame = self.frames[-1]
        value = self.visit(node.value)
        frame.result = value if RETURNS_CONSTANTS else self._as_variable(value)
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
        is_discarded = type(frame.statement) is ast.Expr and frame.statement.value is node
        self._move_to(frame, node.lineno, not is_discarded)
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
            tensors[-2:] = [combine(*tensors[-2:], _semantic=self.semantic)]
        return tensors[0] if tensors else value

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
        if function is gdc_wait:
            return self.semantic.builder.create_launch_barrier()
        if function is gdc_launch_dependents:
            return None
        if function is tl.map_elementwise:
            raise NotImplementedError("tl.map_elementwise")
        wants = _parameters(getattr(function, "__func__", function)) if builtin else ()
        if "_generator" in wants:
            result = function(*args, **kwargs, _semantic=self.semantic, _generator=self)
        elif "_semantic" in wants and not isinstance(function, MethodType):
            result = function(*args, **kwargs, _semantic=self.semantic)
        elif isinstance(function, MethodType) and type(function.__self__) is tl.constexpr:
            result = function(*args, **kwargs)
        else:
            self.jit_fn = self.frames[-1].source.function
            return super().call_Function(node, function, args, kwargs)
        return tl.tuple(result) if isinstance(result, tuple) else result

    def source_of(self, fn: JITFunction) -> Source:
        """Return a function's text and globals as they were when it was first asked for."""
        if id(fn) not in self._sources:
            self._sources[id(fn)] = Source(fn, self._scope_of(fn), self._barrier_lines)
        return self._sources[id(fn)]

    def call_JitFunction(self, fn: JITFunction, args: Any, kwargs: dict[str, Any]) -> Any:
        source = self.source_of(fn)
        given = dict(zip(fn.arg_names, args, strict=False)) | kwargs
        is_called_helper = self.frames and not source.is_own
        frame = _Frame(source, {}, self.builder.site.where if is_called_helper else None)
        for parameter in fn.params:
            value = given.get(parameter.name, parameter.default)
            is_value = isinstance(value, tl.core.base_value)
            frame.locals[parameter.name] = value if is_value else tl.constexpr(value)
        self.frames.append(frame)
        self.visit_compound_statement(source.body)
        self.frames.pop()
        return frame.result

    def _scope_of(self, function: JITFunction) -> dict[str, Any]:
        scope = self.builtin_namespace | function.get_capture_scope()
        for name, value in scope.items():
            # `from triton.language.extra.libdevice import exp` means the backend's own `exp`.
            if backend_module := self.builder.module_map.get(getattr(value, "__module__", "")):
                scope[name] = getattr(backend_module, value.__name__)
        return scope


@cache
def _parameters(builtin: Callable) -> frozenset[str]:
    return frozenset(inspect.signature(builtin).parameters)
