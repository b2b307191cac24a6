"""Have the outputs of one case judged, and put what the judge finds into the case's result."""

import contextlib
import math
import shutil
from dataclasses import replace

from harness.cases import Case
from harness.emulate.checks.sampling import SAMPLED
from harness.evaluate import codes
from harness.evaluate.process.workers import CallFailed, Workers
from harness.evaluate.records import Call, CaseResult, KeptCall, TorchCall
from harness.evaluate.trouble import trouble_in
from harness.findings import Finding, Severity, Verdict
from harness.gpus import nearest_gpu
from harness.problems.judgement import Judgement
from harness.problems.rules import has_known_cublas_bits
from harness.trace import TensorType

_REFERENCE_S = 600
_TF32 = codes.LIKELY_CAUSE(
    "torch multiplied fp32 values in TF32, which keeps 10 bits. That is cuDNN's default: set "
    "torch.backends.cudnn.allow_tf32, and torch.backends.cuda.matmul.allow_tf32, to False."
)
_LARGE_FILLING = codes.LIKELY_CAUSE(
    "a tensor that is used before it is set. In this call `torch.empty` and the board's output "
    "buffers held large numbers, and in the first NaN, which a maximum drops."
)
_HUGE_ERROR = 1e12
_SAME_FORMULA = {"torch-compile", "helion-search", "workspace-not-sized", "slow-build"}
"""With these gaps the file's own formula ran, and the board's kernels only round differently."""


class Judging:
    def __init__(self, workers: Workers, result: CaseResult) -> None:
        self._workers, self._result = workers, result
        self.output_file = workers.folder / "output.pt"
        """Where the runner saves each output."""
        self.calls = 0
        """How many have been judged."""

    def judge(self, case: Case, call: Call, on_same_tensors: bool) -> None:
        """Judge the output that the runner saved last."""
        judge = self._workers.judge
        judgement = judge.judge(case, self.output_file)
        if not self.calls or judgement.findings:
            judgement = self._as_left(case)
        try:
            is_near = judgement.is_near and not _sums_in_another_type(call)
            if (is_near or not judgement.findings) and self._needs_cublas_bits(call):
                judgement = self._by_cublas_bits(case, call)
        finally:
            self._keep(case, is_wrong=bool(judgement.findings))
        if any(finding.code == codes.MISMATCH.name for finding in judgement.findings):
            with contextlib.suppress(CallFailed):  # the mismatch stands with no explanation
                judgement.findings += judge.explain(case, self.output_file).findings
            is_huge = _HUGE_ERROR < (judgement.max_error or 0) < math.inf
            if all(found.code == codes.MISMATCH.name for found in judgement.findings):
                guesses = [_LARGE_FILLING] * (self.calls == 1 and is_huge) + [
                    _TF32
                ] * call.trace.used_tf32
                judgement.findings += guesses[:1]
        result = self._result
        result.mismatched, result.total = judgement.mismatched, judgement.total
        if judgement.max_error is not None:
            result.max_error = max(judgement.max_error, result.max_error or 0)
        if judgement.tolerance_used is not None:
            result.tolerance_used = max(judgement.tolerance_used, result.tolerance_used or 0)
        result.add(*self._in_context(judgement, on_same_tensors))
        self.calls += 1

    def judge_stored(self, case: Case, call: Call) -> None:
        """Judge what a sample of the last launch has stored, if all before it did run."""
        gaps = {one.code for one in self._result.findings if one.severity == Severity.UNCHECKED}
        if gaps != {SAMPLED.name}:
            return
        judgement = self._workers.judge.judge_stored(case, self.output_file, call.stored_outputs)
        if judgement.is_far or not self._workers.problem.rules.needs_cublas_bits:
            self._result.add(*judgement.findings)

    def calls_so_far(self, on_same_tensors: bool) -> str:
        """Begin a sentence about a fault in a call after the first."""
        right = "the first call was" if self.calls == 1 else f"the first {self.calls} calls were"
        inputs = "the same tensors again" if on_same_tensors else "new inputs of the same shape"
        return f"{right} right, but on {inputs}"

    def _keep(self, case: Case, is_wrong: bool) -> None:
        """Keep the first wrong output of a case to be saved, and until then its first output."""
        workers, kept = self._workers, self._workers.kept_call
        if workers.keeps_calls and (not kept or is_wrong > kept.is_wrong):
            file = shutil.copyfile(self.output_file, workers.folder / "kept.pt")
            workers.kept_call = KeptCall(case, file, is_wrong)

    def _as_left(self, case: Case) -> Judgement:
        """Judge once more, as the board does: in the process and the state that the call left."""
        left_file = self._workers.folder / "left.pt"
        error = self._workers.submission(_REFERENCE_S).as_left(self.output_file, left_file)
        if trouble := error and trouble_in(error, f"the board's reference raised {error}"):
            raise CallFailed(trouble)
        return self._workers.judge.judge_as_left(case, self.output_file, left_file, error)

    def _needs_cublas_bits(self, call: Call) -> bool:
        """Whether the board wants cuBLAS's bits, and neither cuBLAS nor its GPU gave these."""
        workers = self._workers
        if not workers.problem.rules.needs_cublas_bits or _is_the_references_product(call):
            return False
        return nearest_gpu(workers.gpu).name not in workers.machine.device

    def _by_cublas_bits(self, case: Case, call: Call) -> Judgement:
        """Settle an output that is right but for rounding, if a CPU has the bits of both sides."""
        workers = self._workers
        is_exact = workers.on_cpu and not call.trace.summed_in_own_order
        is_known = is_exact and has_known_cublas_bits(workers.problem.rules, workers.gpu)
        if is_known and (judgement := workers.judge.judge_by_cublas_bits(case, self.output_file)):
            return judgement
        doubt = f"only the {workers.gpu} can tell whether it has cuBLAS's very bits"
        raise CallFailed(codes.CANNOT_SETTLE(f"it is right but for rounding, and {doubt}."))

    def _in_context(self, judgement: Judgement, on_same_tensors: bool) -> list[Finding]:
        """Say which call the findings are about, and that a fallback's result proves nothing."""
        findings = judgement.findings
        if findings and self.calls:
            lead = f"{self.calls_so_far(on_same_tensors)} "
            findings = [replace(findings[0], message=lead + findings[0].message), *findings[1:]]
        if self._result.verdict != Verdict.UNCHECKED:
            return findings
        gaps = {one.code for one in self._result.findings if one.severity == Severity.UNCHECKED}
        is_malformed = any(one.code == codes.WRONG_FORM.name for one in findings)
        if gaps <= _SAME_FORMULA and (judgement.is_far or is_malformed):
            return findings
        outcome = f"was wrong: {findings[0].message}" if findings else "matched the reference."
        return [codes.PARTLY_CHECKED(f"what did run, such as a fallback, {outcome}")]


def _sums_in_another_type(call: Call) -> bool:
    """Whether only one of the call and the reference sums in fp16. No order makes up for that."""
    products = filter(_is_fp16_product, call.torch_calls)
    return any(one.blas_flags[0] != call.blas_flags[0] for one in products)


def _is_the_references_product(call: Call) -> bool:
    """Whether the call's only work is one fp16 product, under the flags that the reference gets."""
    work = [one for one in call.torch_calls if one.name not in ("copy", "setitem")]
    if call.trace.launches or len(work) != 1:
        return False
    return _is_fp16_product(work[0]) and work[0].blas_flags == call.blas_flags


def _is_fp16_product(one: TorchCall) -> bool:
    return one.name in ("matmul", "mm") and all(
        isinstance(x, TensorType) and x.dtype == "float16" and len(x.shape) == 2
        for x in one.arguments
    )
