"""The worker that runs submissions. It never sees the right answer."""

import contextlib
import gc
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from harness import offtarget, overtime, trace
from harness.cases import Case, shape_of
from harness.evaluate.codes import CHANGED_INPUTS, WRONG_FORM
from harness.evaluate.process.interfaces import JobState, RunnerCalls, SubmissionCalls
from harness.evaluate.process.machine import describe_machine, local_device
from harness.evaluate.records import Call, Machine, Rehearsal, StopRule, Timing
from harness.evaluate.runner import timer
from harness.evaluate.runner.inputs import Inputs, checksums, generate
from harness.evaluate.runner.later_calls import in_a_copy, keeps_tensors
from harness.evaluate.runner.loader import finding_for, load_submission, watch_threads
from harness.evaluate.runner.torch_calls import TorchCalls
from harness.findings import Verdict, verdict_of
from harness.offtarget import launch
from harness.offtarget.compat import pytree
from harness.offtarget.native import rocm_probes
from harness.offtarget.torch import host_tensors
from harness.offtarget.triton.bounds import confirm_stray_reads
from harness.problems import find_problem

_REHEARSED_CALLS = 12
_REHEARSAL_S = 0.3


class Runner(RunnerCalls, SubmissionCalls):
    def __init__(self, problem: str, gpu: str, job_state: JobState) -> None:
        overtime.keep_in(Path.cwd())
        for name, kept in job_state.items():
            trace.job_state.setdefault(name, {}).update(kept)
        watch_threads()
        self._device = local_device()
        trace.mode = trace.HookSettings(self._device, gpu, observe=False)
        offtarget.install()
        self._problem = find_problem(problem)
        self._rules = self._problem.rules
        self._problem.set_up(Path.cwd())
        for name in self._problem.board_imports:
            import_module(name)
        # In the board's pool, `multiprocessing` refuses to start a process.
        multiprocessing.current_process().daemon = self._rules.runs_in_pool
        self._env_at_start = set(os.environ.items())
        self._modules: dict[Path, ModuleType] = {}
        self._first_imports: dict[Path, ModuleType] = {}
        self._inputs = Inputs(None)
        self._case: Case = {}
        self._inputs_changed = False

    def device(self) -> str:
        return self._device

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def job_state(self) -> JobState:
        return trace.job_state

    def load(self, path: Path, execute: bool) -> Call:
        with launch.recording(execute, observe=True) as seen:
            call = Call(seen)
            try:
                self._modules[path] = load_submission(path)
            except BaseException as error:
                call.raised = finding_for(error, path)
            rocm_probes.after_call(path, is_import=True)
        if not self._case:
            gc.freeze()  # a search loads hundreds of files, and each `refill` would walk them all
        return call

    def prepare(self, case: Case, outline: bool = False) -> None:
        if outline or shape_of(case) != shape_of(self._case):
            self._inputs = Inputs(None)
        self._case = {} if outline else case
        # Watching poisons an input that is a buffer for the result.
        with launch.recording(observe=self._rules.passes_buffers):
            self._inputs.refill(generate(self._problem, case, self._device, outline))

    def release(self) -> None:
        self._inputs, self._case = Inputs(None), {}

    def call(self, path: Path, execute: bool, output_file: Path | None = None) -> Call:
        data = self._inputs.hand_out()
        before = checksums(data) if output_file else {}
        if self._rules.inputs_on_gpu:
            host_tensors.mark(data, "gpu")
        watcher = TorchCalls()
        with launch.recording(execute, observe=True) as seen:
            call = Call(seen, torch_calls=watcher.calls)
            try:
                with watcher:
                    output = self._modules[path].custom_kernel(data)
                self.synchronise()
                if self._rules.inputs_on_gpu and host_tensors.is_on_host(output):
                    trace.report(WRONG_FORM(f"the output {host_tensors.ADVICE}"))
                if output_file:
                    self._compare_inputs(before, checksums(data))
                    _save(output, output_file)
                    confirm_stray_reads(output, self._bound(path))
                call.env = dict(sorted(os.environ.items() - self._env_at_start))
            except BaseException as error:
                call.raised = finding_for(error, path)
            rocm_probes.after_call(path, is_import=False)
        return call

    def vary(self, path: Path, alternative: trace.Alternative, afresh: bool) -> None:
        trace.mode.alternative = alternative
        if afresh:
            self._first_imports.setdefault(path, self._modules[path])
            self.load(path, execute=True)  # a file that can be imported only once stays as it is

    def restore(self, path: Path) -> None:
        trace.mode.alternative = trace.Alternative()
        if module := self._first_imports.pop(path, None):
            self._modules[path] = sys.modules["submission"] = module

    def rehearse(self, path: Path) -> Rehearsal:
        # A CPU skips the launches to save time, which would spoil the file's state: hence a fork.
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

    def timed_call(self, path: Path, output_file: Path) -> Timing:
        stopwatch = timer.Stopwatch(self._bound(path), timer.MOST_PASSES)
        with launch.recording():
            _save(stopwatch.sample(), output_file)
        return stopwatch.timing()

    def board_reference(self, output_file: Path) -> str | None:
        with launch.recording():
            data = self._inputs.hand_out()
            if self._inputs_changed and self._rules.clones_inputs:
                data = generate(self._problem, self._case, self._device)
            try:
                _save(self._problem.board_reference(data), output_file)
            except Exception as error:
                return f"{type(error).__name__}: {error}"
        return None

    def time(self, path: Path, rule: StopRule) -> Timing:
        with _timing():
            return timer.time_call(self._bound(path), rule)

    def race(self, paths: list[Path], rounds: int) -> list[Timing]:
        with _timing():
            return timer.race([self._bound(path) for path in paths], rounds)

    def profile(self, path: Path) -> str:
        with _timing(), torch.profiler.profile() as profiler:
            self._bound(path)()
            self.synchronise()
        return profiler.key_averages().table(sort_by="self_cuda_time_total", row_limit=20)

    def synchronise(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()

    def _bound(self, path: Path) -> Callable[[], Any]:
        return partial(self._modules[path].custom_kernel, self._inputs.hand_out())

    def _compare_inputs(self, before: dict[str, int], after: dict[str, int]) -> None:
        changed = [name for name in before if before[name] != after.get(name)]
        self._inputs_changed = bool(changed)
        if changed and not self._rules.passes_buffers:
            trace.report(CHANGED_INPUTS(f"the call changed {', '.join(changed)}."))


@contextlib.contextmanager
def _timing() -> Iterator[None]:
    with launch.recording() as seen:
        yield
    if seen.emulated or seen.skipped:
        raise RuntimeError("part of the work was emulated, so its time would mean nothing")


def _save(output: Any, file: Path) -> None:
    def plain(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().as_subclass(torch.Tensor).clone()

    torch.save(pytree.tree_map_only(torch.Tensor, plain, output), file)
