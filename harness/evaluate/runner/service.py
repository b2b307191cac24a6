"""The worker that runs submissions. It never sees the right answer."""

import contextlib
import gc
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from harness import offtarget, overtime, trace
from harness.cases import Case, shape_of
from harness.evaluate.codes import CHANGED_INPUTS, WRONG_FORM
from harness.evaluate.process.machine import describe_machine, local_device
from harness.evaluate.records import Call, Machine, Rehearsal, StopRule, Timing
from harness.evaluate.runner import timer
from harness.evaluate.runner.inputs import Inputs, checksums, generate
from harness.evaluate.runner.later_calls import in_a_copy, keeps_tensors
from harness.evaluate.runner.loader import finding_for, load_submission, watch_threads
from harness.evaluate.runner.torch_calls import TorchCalls
from harness.findings import Verdict, verdict_of
from harness.offtarget import native as hip
from harness.offtarget.aiter import builds
from harness.offtarget.torch import host_tensors
from harness.offtarget.triton.bounds import confirm_stray_reads
from harness.problems import find_problem
from harness.problems.base import BuiltInProblem

_REHEARSED_CALLS = 12
_REHEARSAL_S = 0.3


class Runner:
    def __init__(self, problem: str, gpu: str, aiter_builds: dict[str, int]) -> None:
        overtime.keep_in(Path.cwd())
        builds.seconds_by_module.update(aiter_builds)
        watch_threads()
        self._device = local_device()
        trace.mode.device, trace.mode.gpu = self._device, gpu
        offtarget.install()
        self._problem = find_problem(problem)
        self._problem.set_up(Path.cwd())
        if isinstance(self._problem, BuiltInProblem):
            for name in self._problem.board_imports:
                import_module(name)
            # As in the board's pool, where `multiprocessing` refuses to start a process.
            multiprocessing.current_process().daemon = True
        self._env_at_start = set(os.environ.items())
        self._modules: dict[str, ModuleType] = {}
        self._inputs = Inputs(None)
        self._case: Case = {}
        self._inputs_changed = False

    def device(self) -> str:
        return self._device

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def aiter_builds(self) -> dict[str, int]:
        return builds.seconds_by_module

    def load(self, path: str, execute: bool) -> Call:
        with _mode(execute=execute):
            try:
                self._modules[path] = load_submission(Path(path))
            except BaseException as error:
                return Call(_trace_of(path, is_import=True), finding_for(error, Path(path)))
        if not self._case:
            gc.freeze()  # a search loads hundreds of files, and each `refill` would walk them all
        return Call(_trace_of(path, is_import=True))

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
        if isinstance(self._problem, BuiltInProblem):
            host_tensors.mark(data, "gpu")
        watcher = TorchCalls(Path(path))
        with _mode(execute=execute):
            try:
                with watcher:
                    output = self._modules[path].custom_kernel(data)
                self.synchronise()
                if isinstance(self._problem, BuiltInProblem) and host_tensors.is_on_host(output):
                    trace.report(WRONG_FORM(f"the output {host_tensors.ADVICE}"))
                if output_file:
                    self._compare_inputs(before, checksums(data))
                    _save(output, output_file)
                    confirm_stray_reads(output, self._bound(path))
            except BaseException as error:
                return Call(_trace_of(path), finding_for(error, Path(path)), watcher.calls)
        env = dict(sorted(os.environ.items() - self._env_at_start))
        return Call(_trace_of(path), None, watcher.calls, env)

    def rehearse(self, path: str) -> Rehearsal:
        """Call again on the same tensors. A CPU skips the launches, and so does it in a copy."""
        on_cpu = self._device == "cpu"

        def work_of_calls() -> list[dict[str, int] | None]:
            calls: list[Call] = []
            deadline = time.monotonic() + _REHEARSAL_S
            while not calls or (len(calls) < _REHEARSED_CALLS and time.monotonic() < deadline):
                calls.append(self.call(path, execute=not on_cpu))
                if calls[-1].raised or verdict_of(calls[-1].trace.findings) != Verdict.PASS:
                    return [*(dict(call.work) for call in calls[:-1]), None]
            return [dict(call.work) for call in calls]

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of the fork
            work = in_a_copy(work_of_calls, limit_s=30) if on_cpu else work_of_calls()
        return Rehearsal(work or [None], keeps_tensors(self._modules[path]))

    def timed_call(self, path: str, output_file: str) -> Timing:
        """One sample of one call, as in the board's ranked stage."""
        stopwatch = timer.Stopwatch(self._bound(path), timer.MOST_PASSES)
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
        return partial(self._modules[path].custom_kernel, self._inputs.hand_out())

    def _compare_inputs(self, before: dict[str, int], after: dict[str, int]) -> None:
        changed = [name for name in before if before[name] != after.get(name)]
        self._inputs_changed = bool(changed)
        # Folder problems often pass the buffer that the result should be written into.
        if changed and isinstance(self._problem, BuiltInProblem):
            trace.report(CHANGED_INPUTS(f"the call changed {', '.join(changed)}."))


def _trace_of(path: str, is_import: bool = False) -> trace.Trace:
    hip.after_call(Path(path), is_import)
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
