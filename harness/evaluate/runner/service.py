"""The worker that runs submissions. It never sees the right answer."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import sys
import tempfile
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
from harness.cases import Case, format_spec, shape_of
from harness.emulate.checks import sampling
from harness.evaluate.codes import CHANGED_INPUTS, MISMATCH, WRONG_FORM
from harness.evaluate.process import journal, outputs
from harness.evaluate.process.interfaces import JobState, RunnerCalls, SubmissionCalls
from harness.evaluate.process.machine import both_shares_of_cores, describe_machine, local_device
from harness.evaluate.process.setting import generate, set_up
from harness.evaluate.records import Breakdown, Call, Machine, Rehearsal, StopRule, Timed, Timing
from harness.evaluate.runner import breakdown, compile_time, local_files, local_modules, timing
from harness.evaluate.runner.batches import Batch
from harness.evaluate.runner.forks import in_a_copy
from harness.evaluate.runner.hot_hooks import HotHooks
from harness.evaluate.runner.inputs import Inputs, checksums, is_opaque
from harness.evaluate.runner.kept_memory import KeptMemory
from harness.evaluate.runner.loader import finding_for, load_submission, run_script, watch_threads
from harness.evaluate.runner.settings import Settings
from harness.evaluate.runner.state import kept_tensors, state_of
from harness.evaluate.runner.timed_inputs import Refused, TimedInputs
from harness.evaluate.runner.torch_calls import TorchCalls, blas_flags
from harness.findings import Verdict, verdict_of
from harness.offtarget import launch, native
from harness.offtarget.callers import Caller, claim
from harness.offtarget.compat import pytree
from harness.offtarget.native import on_card
from harness.offtarget.stray_reads import confirm_stray_reads
from harness.offtarget.torch import allocator, capture, hollow, poison
from harness.problems.base import Problem
from harness.problems.rules import has_known_cublas_bits
from harness.problems.timers import Timer
from harness.runners import image_of

_LIBC = ctypes.CDLL(None)


class Runner(RunnerCalls, SubmissionCalls):
    def __init__(self, problem: Problem, gpu: str, job_state: JobState) -> None:
        self._folder = Path.cwd()
        overtime.keep_in(self._folder)
        trace.listeners.append(partial(journal.note, self._folder))
        for name, kept in job_state.items():
            trace.job_state.setdefault(name, {}).update(kept)
        watch_threads()
        self._device = local_device()
        trace.mode = trace.HookSettings(self._device, gpu, observe=False)
        trace.mode.needs_exact_bits = has_known_cublas_bits(problem.rules, gpu)
        self._hot_hooks = HotHooks()
        offtarget.install()
        compile_time.install()
        job_folder = self._folder.parent
        claim(job_folder, Caller.SUBMISSION)
        local_files.install(job_folder)
        local_modules.install(image_of(gpu))
        self._hot_hooks.note_hooks()
        self._problem, self._rules = problem, problem.rules
        set_up(problem)
        for name in self._problem.board_imports:
            import_module(name)
        # In the board's pool, `multiprocessing` refuses to start a process.
        multiprocessing.current_process().daemon = self._rules.runs_in_pool
        os.environ.update(self._rules.environment)
        self._env_at_start = set(os.environ.items())
        self._settings = Settings()
        self._modules: dict[Path, ModuleType] = {}
        self._first_imports: dict[Path, ModuleType] = {}
        self._inputs = Inputs(None)
        self._case: Case = {}
        self._inputs_changed = False
        self._generation = 0
        self._draws = 0
        """Of inputs, since the last `release`."""
        self._batch = Batch(self._rules)

    def device(self) -> str:
        return self._device

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def job_state(self) -> JobState:
        return trace.job_state

    def load(self, path: Path, execute: bool) -> Call:
        if path not in self._modules:
            local_files.begin_job(path)
            self._settings.begin_file(path)
        with self._watching(path, execute, is_import=True) as call, _on_the_clock(call):
            self._modules[path] = load_submission(path)
        call.left_files, call.settings = local_files.has_left_files(), self._settings.describe()
        if not self._case:
            gc.freeze()  # a search loads hundreds of files, and each `refill` would walk them all
        return call

    def run_as_script(self, path: Path, execute: bool) -> None:
        def skip_the_work() -> None:
            # A main block mostly tests and times large cases, and nothing needs their results.
            trace.mode.execute = False
            stack.enter_context(_hollow_if(True))

        local_files.begin_job(path)
        with self._watching(path, execute, is_import=True), contextlib.ExitStack() as stack:
            run_script(path, skip_the_work)

    def prepare(self, case: Case, outline: bool = False) -> None:
        if outline or shape_of(case) != shape_of(self._case):
            self.release()
        self._case = {} if outline else case
        self._generation += 1
        self._draws += 1
        poison.begin_inputs(with_large_floats=self._draws == 2)
        self._inputs.refill(self._draw(case, outline))

    def _draw(self, case: Case, outline: bool = False) -> Any:
        # Watching poisons an input that is a buffer for the result.
        with launch.recording(not outline, observe=self._rules.passes_buffers), _hollow_if(outline):
            return generate(self._problem, case, self._device, outline)

    def release(self) -> None:
        self._inputs, self._case, self._batch = Inputs(None), {}, Batch(self._rules)
        self._draws = 0

    def call(self, path: Path, output_file: Path, in_graph: bool) -> Call:
        data, kernel = self._inputs.hand_out(), self._bound(path)
        before = checksums(data)
        with self._watching(path, execute=True) as call:
            output = self._output_of(
                partial(capture.replayed, kernel) if in_graph else kernel, call
            )
            allocator.note_returned(output)
            call.env = self._flags_set()
            self._compare_inputs(before, after := checksums(data))
            call.changed_inputs = self._inputs_changed or is_opaque(data)
            call.reuses_output = self._batch.overwrites_earlier(output, data, self._generation)
            call.stored_outputs = _stored_by_sample(output, call.trace)
            outputs.save(output, output_file)
            confirm_stray_reads(output, kernel)
            call.state = state_of(self._modules[path], data, self._generation)
        if not call.raised and self._inputs.is_huge:
            del data, kernel, output
            unchanged = {name for name, _ in before.items() & after.items()}
            self._inputs.set_aside(unchanged, partial(self._draw, self._case))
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

    def dry_run(self, path: Path) -> Call:
        with self._watching(path, execute=False) as call:
            output = self._output_of(self._bound(path), call)
            call.env, outline = self._flags_set(), self._result_outline()
            if outline is not None and (complaint := self._problem.wrong_form(output, outline)):
                trace.report(WRONG_FORM(complaint))
        return call

    def sample(self, path: Path) -> Call:
        trace.mode.only_samples = True
        with self._watching(path, execute=True) as call:
            self._output_of(self._bound(path), call)
        trace.mode.only_samples = False
        return call

    def rehearse(self, path: Path, calls: int, limit_s: float) -> Rehearsal:
        on_cpu = self._device == "cpu"
        clock = time.process_time if on_cpu else time.monotonic
        self._inputs.hand_out()  # Any that were set aside come back before the clock starts.

        def rehearsal() -> Rehearsal:
            seen, deadline = Rehearsal([]), clock() + limit_s
            kept = KeptMemory(kept_tensors(self._modules[path], self._inputs.hand_out()))
            while len(seen.signatures) < calls and (not seen.signatures or clock() < deadline):
                with self._watching(path, execute=not on_cpu) as call, kept:
                    self._output_of(self._bound(path), call)
                if call.raised or verdict_of(call.trace.findings) != Verdict.PASS:
                    return Rehearsal([*seen.signatures, None])
                seen = Rehearsal([*seen.signatures, call.signature], dict(call.work), kept.uses)
            return seen

        if not on_cpu:
            return rehearsal()
        # A CPU skips the launches to save time, which would spoil the file's state: hence a fork.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return in_a_copy(rehearsal, limit_s=30 + int(limit_s)) or Rehearsal([None])

    def as_left(self, output_file: Path, left_file: Path) -> str | None:
        rules = self._rules
        with launch.recording(), both_shares_of_cores(output_file):
            if rules.clones_inputs and (self._inputs_changed or rules.passes_buffers):
                data = generate(self._problem, self._case, self._device)
            else:
                data = self._inputs.hand_out()
            try:
                left = self._problem.as_left(data, partial(outputs.load, output_file))
            except Exception as error:
                return f"{type(error).__name__}: {error}"
        outputs.save(left, left_file)
        return None

    def time(self, path: Path, case: Case, timer: Timer, rule: StopRule) -> Timed:
        with self._hot_hooks.lifted():
            return _timed(lambda: [timing.time_calls(*self._lane(path, case, timer), timer, rule)])

    def race(self, paths: list[Path], case: Case, timer: Timer, rounds: int) -> Timed:
        lanes = [self._lane(path, case, timer) for path in paths]
        with self._hot_hooks.lifted():
            return _timed(lambda: timing.race(lanes, timer, rounds))

    def time_gpu_alone(self, path: Path, case: Case, timer: Timer) -> float | None:
        with _timing():
            return timing.gpu_alone_ns(*self._lane(path, case, timer))

    def profile(self, path: Path) -> str:
        with _timing(), torch.profiler.profile() as profiler:
            self._bound(path)()
            self.synchronise()
        return profiler.key_averages().table(sort_by="self_cuda_time_total", row_limit=20)

    def call_for_nsight(self, path: Path) -> None:
        """Call twice, and have a profiler that started this process record the second call."""
        with _timing():
            self._bound(path)()
            self.synchronise()
            with torch.cuda.profiler.profile():
                self._bound(path)()
                self.synchronise()

    def break_down(self, path: Path) -> Breakdown:
        with _timing():
            return breakdown.break_down(self._bound(path), self._inputs.hand_out())

    def synchronise(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()

    @contextlib.contextmanager
    def _watching(self, path: Path, execute: bool, is_import: bool = False) -> Iterator[Call]:
        """Give an account of a block that runs the submission's code. An error ends up in it."""
        with launch.recording(execute, observe=True) as seen:
            call = Call(seen)
            trace.reused_s, compiled_s = call.reused_s, compile_time.total_s()
            try:
                with on_card.watching(path, is_import):
                    yield call
            except BaseException as error:
                call.raised = finding_for(error, path)
            native.after_call(path, is_import, has_raised=bool(call.raised))
            _LIBC.fflush(None)  # C holds back what it prints into a pipe.
            call.compile_s = compile_time.total_s() - compiled_s

    def _output_of(self, kernel: Callable[[], Any], call: Call) -> Any:
        watcher = TorchCalls()
        call.torch_calls = watcher.calls
        with _on_the_clock(call), _hollow_if(not launch.runs_kernels()) as left_out, watcher:
            output = kernel()
            self.synchronise()
        if left_out:
            call.torch_bytes, call.torch_operations = left_out.peak_bytes, left_out.operations
        call.blas_flags = blas_flags()
        return output

    def _flags_set(self) -> dict[str, str]:
        changed = sorted(os.environ.items() - self._env_at_start)
        # torch notes its cache folders there, and they are new in every worker.
        return {name: value for name, value in changed if tempfile.gettempdir() not in value}

    def _result_outline(self) -> Any:
        # A reference may not get through tensors that hold nothing. The form is then unknown.
        with launch.recording(observe=False), _hollow_if(True), contextlib.suppress(Exception):
            return self._problem.result_outline(self._inputs.hand_out())

    def _bound(self, path: Path) -> Callable[[], Any]:
        return partial(self._modules[path].custom_kernel, self._inputs.hand_out())

    def _lane(self, path: Path, case: Case, timer: Timer) -> tuple[timing.Kernel, TimedInputs]:
        # The board does not seed the global generators again, and that would slow the next call.
        draw = partial(self._problem.generate, device=self._device)
        return self._modules[path].custom_kernel, TimedInputs(self._problem, draw, case, timer)

    def _compare_inputs(self, before: dict[str, int], after: dict[str, int]) -> None:
        changed = [name for name in before if before[name] != after.get(name)]
        self._inputs_changed = bool(changed)
        if changed and not self._rules.passes_buffers:
            trace.report(CHANGED_INPUTS(f"the call changed {', '.join(changed)}."))


def _stored_by_sample(output: Any, seen: trace.Trace) -> list[int]:
    """Return the output's leaves that lie in what the call's last launch, a sample, stored."""
    if not seen.sample or seen.sample.launches != len(seen.launches):
        return []
    intact = [x for x in seen.sample.stored if x.checksum == sampling.checksum(x.address, x.bytes)]
    return [
        index
        for index, leaf in enumerate(pytree.tree_leaves(output))
        if torch.is_tensor(leaf) and any(0 <= leaf.data_ptr() - x.address < x.bytes for x in intact)
    ]


def _timed(measure: Callable[[], list[Timing]]) -> Timed:
    try:
        with _timing():
            return Timed(measure())
    except Refused as refused:
        when = f"in the ranked run, on {format_spec(refused.case)},"
        return Timed([], MISMATCH(f"{when} the board's check refused it: {refused.complaint}"))


@contextlib.contextmanager
def _timing() -> Iterator[None]:
    with launch.recording() as seen:
        yield
    if seen.emulated or seen.skipped:
        raise RuntimeError("part of the work was emulated, so its time would mean nothing")


@contextlib.contextmanager
def _on_the_clock(call: Call) -> Iterator[None]:
    started = overtime.board_clock_s()
    yield
    call.own_s = overtime.board_clock_s() - started


def _hollow_if(wanted: bool) -> contextlib.AbstractContextManager:
    return hollow.skipping_large_work() if wanted else contextlib.nullcontext()
