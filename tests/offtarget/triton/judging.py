"""Judge a function that launches kernels as a case is judged, but in this process."""

import torch

from harness import trace
from harness.evaluate import alternatives
from harness.evaluate.codes import MISMATCH
from harness.findings import Verdict, verdict_of


def judged(call, expected):
    """The findings of `call` in every way that a GPU may run it, as {code: messages}."""

    def attempt(ways, traces):
        for trace.mode.alternative in ways:
            output = call()
            traces.append(seen := trace.collect())
            wanted = torch.as_tensor(expected, dtype=output.dtype)
            if not seen.skipped and not torch.allclose(output, wanted):
                seen.findings.append(MISMATCH("wrong"))
            if verdict_of(seen.findings) != Verdict.PASS:
                return alternatives.explained(seen.findings, traces, None)
        return []

    traces = []
    try:
        found = attempt([trace.Alternative()], traces) or alternatives.faults(traces, attempt)
    finally:
        trace.mode.alternative = trace.Alternative()
    codes = {one.code for one in found}
    return {code: " ".join(one.message for one in found if one.code == code) for code in codes}


def ints(count):
    return torch.zeros(count, dtype=torch.int32)
