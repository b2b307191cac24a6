"""What can go wrong with HIP source."""

from collections.abc import Sequence

from harness.findings import Code, Finding, Severity
from harness.offtarget import devices

NOT_RUN = Code(
    "hip-not-run",
    Severity.UNCHECKED,
    "A HIP or CUDA kernel could not be built or run on this machine. If the call still gave a "
    "result, a fallback computed it.",
    "Build one source file with `hipcc -shared` and load it with ctypes, which Kettle can run "
    "anywhere, or evaluate on the target GPU.",
)
NOT_COMPILED = Code(
    "hip-not-compiled",
    Severity.UNCHECKED,
    "HIP source was not compiled for the target GPU, for want of a compiler or a header.",
    "Install clang 20 or later (`apt install clang-22`), or ROCm's hipcc with its headers.",
)
COMPILE_ERROR = Code(
    "hip-compile",
    Severity.ERROR,
    "HIP source does not compile for the target GPU, or asks for more LDS than it has.",
    "Fix the line that the message names.",
)
BAD_LAUNCH = Code(
    "hip-launch",
    Severity.ERROR,
    "The target GPU would refuse a HIP launch. That is silent unless the launcher checks.",
    "Use a grid that is not empty, at most 1,024 threads a block, and less dynamic LDS.",
)


def not_run(reason: str, kernels: Sequence[str] = ()) -> Finding:
    language = "HIP" if devices.target().vendor == "amd" else "CUDA"
    subject = (
        f"The {language} kernel {', '.join(kernels)}"
        if kernels
        else f"The file's {language} kernel"
    )
    return NOT_RUN(f"{subject} did not run: {reason}. Any result shown is that of its fallback.")
