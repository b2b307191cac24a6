"""All that lets code for a board's GPU run on another machine. Only a worker installs it.

The functions here import what they need, so that the command's process stays free of torch.
"""

from collections.abc import Mapping

from harness.findings import Finding

_STEERING = (
    *("AITER_", "TRITON_INTERPRET", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"),
    *("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "HIPCC_COMPILE_FLAGS_APPEND"),
    *("TRITON_F32_DEFAULT", "TRITON_DEFAULT_FP_FUSION", "TORCH_BLAS_PREFER_CUBLASLT"),
    *("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"),
)


def install() -> None:
    """Patch torch and Triton for `trace.mode`. Call it once, before a submission is imported.

    `mode.device` and `mode.gpu` must stay as they are; `execute` and `observe` may change.
    """
    from harness.offtarget import (
        inductor,
        languages,
        missed_paths,
        native,
        torch,
        triton,
        triton_cache,
    )

    triton_cache.install()
    torch.install()
    triton.install()
    inductor.install()
    _install_libraries()
    native.install()
    languages.install()
    missed_paths.install()


def install_for_reference() -> None:
    """Patch only what a board's reference needs, in a process that runs no submission."""
    from harness.offtarget import torch, triton_cache

    triton_cache.install()
    torch.install_absent_gpu()
    _install_libraries()


def _install_libraries() -> None:
    """Put stand-ins in place of the board's libraries that this machine cannot run."""
    from harness.offtarget.aiter import hook

    hook.install()


def has_boards_libraries() -> bool:
    """Whether a reference that goes through the board's libraries gets the real ones."""
    from harness.offtarget.aiter import hook

    return not hook.is_stand_in()


def gap_behind(error: BaseException, description: str) -> Finding | None:
    """Return an `unchecked` finding if the error comes from what stands in for the board."""
    from harness.offtarget.library_versions import doubt_about
    from harness.offtarget.torch.absent_cuda import NEEDS_GPU, is_for_want_of_a_gpu

    if is_for_want_of_a_gpu(error):
        return NEEDS_GPU(description)
    return doubt_about(error, description)


def is_missing_on_the_board(module: str) -> bool:
    """Whether this names a part of one of the board's libraries that it does not have."""
    from harness.offtarget.aiter import hook

    return hook.is_missing_on_the_board(module)


def without_library_flags(environment: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables that steer libraries and builds: the board's runner starts with none."""
    return {
        name: value
        for name, value in environment.items()
        if name == "AITER_JIT_DIR" or not name.startswith(_STEERING)
    }
