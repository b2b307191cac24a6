"""The worker that runs submissions. It never sees the right answer."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from harness import offtarget, trace
from harness.cases import Case, shape_of
from harness.evaluate import timer
from harness.evaluate.codes import CHANGED_INPUTS
from harness.evaluate.inputs import Inputs, checksums, generate
from harness.evaluate.loader import finding_for, load_submission
from harness.evaluate.machine import describe_machine, local_device
from harness.evaluate.records import Call, Machine, StopRule, Timing
from harness.evaluate.torch_calls import TorchCalls
from harness.offtarget import hip
from harness.offtarget.triton.bounds import confirm_stray_reads
from harness.problems import find_problem
from harness.problems.base import BuiltInProblem


class Runner:
    def __init__(self, problem: str, gpu: str) -> None:
        self._device = local_device()
        trace.mode.device, trace.mode.gpu = self._device, gpu
        offtarget.install()
        self._problem = find_problem(problem)
        self._problem.set_up(Path.cwd())
        if isinstance(self._problem, BuiltInProblem):
            for name in self._problem.board_imports:
                import_module(name)
        self._env_at_start = set(os.environ.items())
        self._kernels: dict[str, Callable[[Any], Any]] = {}
        self._inputs = Inputs(None)
        self._case: Case = {}
        self._inputs_changed = False

    def device(self) -> str:
        return self._device

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def load(self, path: str, execute: bool) -> Call:
        with _mode(execute=execute):
            try:
                self._kernels[path] = load_submission(Path(path)).custom_kernel
            except BaseException as error:
                return Call(_trace_of(path), finding_for(error, Path(path)))
        if not self._case:
            gc.freeze()  # a search loads hundreds of files, and each `refill` would walk them all
        return Call(_trace_of(path))

    def prepare(self, case: Case, outline: bool = False) -> None:
        """Make the inputs of the calls that follow."""
        if outline or shape_of(case) != shape_of(self._case):
            self._inputs = Inputs(None)
        self._case = {} if outline else case
        # A folder problem's inputs may include a buffer for the result, which must be poisoned.
        with _mode(observe=not isinstance(self._problem, BuiltInProblem)):
            self._inputs.refill(generate(self._problem, case, self._device, outline))

    def release(self) -> None:
        self._inputs, self._case = Inputs(None), {}

    def call(self, path: str, execute: bool, output_file: str | None = None) -> Call:
        """Call the submission while watching it, and save its output for the judge."""
        data = self._inputs.hand_out()
        before = checksums(data) if output_file else {}
        watcher = TorchCalls(Path(path))
        with _mode(execute=execute):
            try:
                with watcher:
                    output = self._kernels[path](data)
                self.synchronise()
                if output_file:
                    self._compare_inputs(before, checksums(data))
                    _save(output, output_file)
                    confirm_stray_reads(output, partial(self._kernels[path], data))
            except BaseException as error:
                return Call(_trace_of(path), finding_for(error, Path(path)), watcher.calls)
        env = dict(sorted(os.environ.items() - self._env_at_start))
        return Call(_trace_of(path), None, watcher.calls, env)

    def timed_call(self, path: str, output_file: str) -> Timing:
        """One sample of one call, as in the board's ranked stage."""
        call = partial(self._kernels[path], self._inputs.hand_out())
        stopwatch = timer.Stopwatch(call, timer.MOST_PASSES)
        with _mode(observe=False):
            _save(stopwatch.sample(), output_file)
        return stopwatch.timing()

    def board_reference(self, output_file: str) -> str | None:
        """Run the board's reference in the state that the submission left; give its error."""
        assert isinstance(self._problem, BuiltInProblem)
        with _mode(observe=False):
            data = self._inputs.hand_out()
            if self._inputs_changed and self._problem.clones_inputs:
                data = generate(self._problem, self._case, self._device)
            try:
                _save(self._problem.board_reference(data), output_file)
            except Exception as error:
                return f"{type(error).__name__}: {error}"
        return None

    def time(self, path: str, rule: dict[str, Any]) -> Timing:
        with _timing():
            return timer.time_call(self._bound(path), StopRule(**rule))

    def race(self, paths: list[str], rounds: int) -> list[Timing]:
        with _timing():
            return timer.race([self._bound(path) for path in paths], rounds)

    def profile(self, path: str) -> str:
        with _timing(), torch.profiler.profile() as profiler:
            self._bound(path)()
            self.synchronise()
        return profiler.key_averages().table(sort_by="self_cuda_time_total", row_limit=20)

    def synchronise(self) -> None:
        """Raises for good once the GPU has faulted."""
        if self._device == "cuda":
            torch.cuda.synchronize()

    def _bound(self, path: str) -> Callable[[], Any]:
        return partial(self._kernels[path], self._inputs.hand_out())

    def _compare_inputs(self, before: dict[str, int], after: dict[str, int]) -> None:
        changed = [name for name in before if before[name] != after.get(name)]
        self._inputs_changed = bool(changed)
        # Folder problems often pass the buffer that the result should be written into.
        if changed and isinstance(self._problem, BuiltInProblem):
            trace.report(CHANGED_INPUTS(f"the call changed {', '.join(changed)}."))


def _trace_of(path: str) -> trace.Trace:
    hip.after_call(Path(path))
    return trace.collect()


@contextlib.contextmanager
def _mode(execute: bool = True, observe: bool = True) -> Iterator[None]:
    trace.collect()
    trace.mode.execute, trace.mode.observe = execute, observe
    try:
        yield
    finally:
        trace.mode.execute, trace.mode.observe = True, False


@contextlib.contextmanager
def _timing() -> Iterator[None]:
    with _mode(observe=False):
        yield
    if trace.current.emulated or trace.current.skipped:
        raise RuntimeError("part of the work was emulated, so its time would mean nothing")


def _save(output: Any, file: str) -> None:
    def plain(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().as_subclass(torch.Tensor).clone()

    torch.save(tree_map_only(torch.Tensor, plain, output), file)
