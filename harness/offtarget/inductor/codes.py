"""What `torch.compile` can lead to."""

from harness.findings import Code, Severity

TORCH_COMPILE = Code(
    "torch-compile",
    Severity.UNCHECKED,
    "The submission calls `torch.compile`, and Inductor's kernels for it could not be built here.",
    "Evaluate it on a GPU of the board's vendor, or spend a test run on it.",
)
GRAPH_BREAK = Code(
    "graph-break",
    Severity.ERROR,
    "A function is compiled with `fullgraph=True`, but Dynamo cannot trace it as one graph.",
    "Move the line named out of the function, or leave out `fullgraph`.",
)
NOT_TUNED = Code(
    "inductor-not-tuned",
    Severity.NOTE,
    "With `max-autotune` the board may pick a Triton kernel for a product. Here cuBLAS's stood in.",
    "Nothing, unless the result is at the very edge of the tolerance.",
)


def why_not_compiled(error: Exception) -> str:
    """Return one line on why a compile failed. A backend's error is wrapped in Dynamo's."""
    inner = getattr(error, "inner_exception", error)
    line = str(inner).strip().partition("\n")[0][:200].rstrip(".")
    return line if inner is error else f"{type(inner).__name__}: {line}"
