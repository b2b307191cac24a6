"""What can go wrong with HIP and CUDA source. The faults of any kernel are in `faults`."""

from collections.abc import Sequence

from harness.emulate.checks.limits import CUDA_BAD_LAUNCH, HIP_BAD_LAUNCH
from harness.findings import Code, Finding, Place, Severity
from harness.offtarget import devices
from harness.offtarget.callers import running_place

HIP_NOT_RUN = Code(
    "hip-not-run",
    Severity.UNCHECKED,
    "HIP code needs something that this machine cannot build or run. If the call still gave a "
    "result, a fallback computed it.",
    "Do without what the message names, or evaluate on the target GPU.",
)
CUDA_NOT_RUN = Code(
    "cuda-not-run",
    Severity.UNCHECKED,
    "CUDA code needs something that this machine cannot build or run. If the call still gave a "
    "result, a fallback computed it.",
    "Do without what the message names, or evaluate on the target GPU.",
)
HIP_NOT_COMPILED = Code(
    "hip-not-compiled",
    Severity.UNCHECKED,
    "HIP source was not compiled for the target GPU, for want of a compiler or a header.",
    "Install clang 20 or later (`apt install clang-22`), or ROCm's hipcc with its headers.",
)
CUDA_NOT_COMPILED = Code(
    "cuda-not-compiled",
    Severity.UNCHECKED,
    "CUDA source was not compiled for the target GPU, for want of a compiler or a header.",
    "Run `kettle install-nvcc`, and install g++ and clang 20 or later.",
)
HIP_COMPILE_ERROR = Code(
    "hip-compile",
    Severity.ERROR,
    "HIP source does not compile or link for the target GPU, or asks for more LDS than it has.",
    "Fix the line that the message names.",
)
CUDA_COMPILE_ERROR = Code(
    "cuda-compile",
    Severity.ERROR,
    "CUDA source does not compile or link for the target GPU.",
    "Fix the line that the message names.",
)
HIP_BAD_MODULE = Code(
    "hip-module",
    Severity.WARNING,
    "HIP would not find a module's file or one of its kernels, and returns an error code.",
    'Check the path and the name. In hiprtc\'s source, declare a kernel `extern "C"`.',
)


class BuildError(RuntimeError):
    """A build that fails on the board, or that this machine cannot make."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


def language() -> str:
    return "HIP" if devices.target().vendor == "amd" else "CUDA"


def compile_error(message: str) -> BuildError:
    return BuildError((HIP_COMPILE_ERROR if language() == "HIP" else CUDA_COMPILE_ERROR)(message))


def not_compiled(message: str) -> BuildError:
    return BuildError((HIP_NOT_COMPILED if language() == "HIP" else CUDA_NOT_COMPILED)(message))


def bad_call(reason: str) -> Finding:
    """Return the finding for a call of the runtime that the GPU refuses."""
    code, place = HIP_BAD_LAUNCH if language() == "HIP" else CUDA_BAD_LAUNCH, running_place()
    return code(f"{place}: {reason}.", place)


def not_run(reason: str, kernels: Sequence[str] = (), place: Place | None = None) -> Finding:
    code = HIP_NOT_RUN if language() == "HIP" else CUDA_NOT_RUN
    subject = (
        f"The {language()} kernel {', '.join(kernels)}"
        if kernels
        else f"The file's {language()} code"
    )
    return code(f"{subject} did not run: {reason}.", place)
