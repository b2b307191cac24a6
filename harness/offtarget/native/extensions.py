"""torch's C++ extensions build only on the vendor's own toolkit, so elsewhere they are named."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from harness import trace
from harness.offtarget import compat, devices
from harness.offtarget.native.codes import NOT_RUN

_MODULE = "torch.utils.cpp_extension"


def install() -> None:
    compat.replace("compile_cuda_kernel", _refusal("torch's NVRTC wrapper"))
    compat.on_import(_MODULE, _patch)


def _refusal(builder: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        message = (
            f"The kernels that {builder} builds did not run: they need a GPU and toolkit like "
            f"the {devices.target().name}'s. Any result shown is that of a fallback."
        )
        trace.report(NOT_RUN(message))
        raise RuntimeError(message)

    return refuse


def _patch(module: ModuleType) -> None:
    for name in ("load", "load_inline"):
        setattr(module, name, _refusal(f"{_MODULE}.{name}"))
