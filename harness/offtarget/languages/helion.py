"""Helion writes Triton for the target, and that is launched and checked like any other Triton."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import wraps
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.findings import Code, Finding, Severity
from harness.offtarget import devices, launch
from harness.offtarget.torch.tracing import AsIfOnGpu, tracing

HELION_SEARCH = Code(
    "helion-search",
    Severity.UNCHECKED,
    "A Helion kernel has no single config, so the board would search. Only one config was run.",
    "Pin one with `@helion.kernel(config=...)`. A search may also outlast the board's time limit.",
)
HELION_GAP = Code(
    "helion-gap",
    Severity.UNCHECKED,
    "A Helion kernel needs something of the board's runner, such as TileIR or a tuning file.",
    "Use Helion's Triton backend with no `advanced_controls_file`, or spend a test run on it.",
)


def patch(helion: ModuleType) -> None:
    bound = import_module("helion.runtime.kernel").BoundKernel
    bound.__init__ = _generating(_binding(bound.__init__), helion.exc)
    bound.to_code = _generating(bound.to_code, helion.exc)
    bound.compile_config = _compiling(bound.compile_config, helion.Config)
    bound.autotune = _choose_without_search


def _generating(step: Callable, errors: ModuleType) -> Callable:
    """Run a step of Helion's compiler. Its error is the file's only if the machine had no part."""

    @wraps(step)
    def generate(*args: Any, **kwargs: Any) -> Any:
        try:
            with tracing(), AsIfOnGpu() if devices.on_cpu() else nullcontext():
                return step(*args, **kwargs)
        except Exception as error:
            if not devices.has_target_arch() and not _is_plain_mistake(error, errors):
                cause = f"{type(error).__name__}: {error}".partition("\n")[0]
                launch.abandon(HELION_GAP(f"Helion could not write its Triton here: {cause}"))
            raise

    return generate


def _is_plain_mistake(error: Exception, errors: ModuleType) -> bool:
    if isinstance(error, errors.InvalidConfig):
        return devices.on_cpu()  # With a card, Helion judges a config by that and not the target.
    return isinstance(error, errors.BaseError) and not isinstance(error, errors.InternalError)


def _binding(bind: Callable) -> Callable:
    def bind_to_triton(bound: Any, kernel: Any, *args: Any, **kwargs: Any) -> None:
        if (backend := kernel.settings.backend) != "triton":
            raise NotImplementedError(f"{kernel.name} uses its {backend} backend")
        bind(bound, kernel, *args, **kwargs)

    return bind_to_triton


def _compiling(compile_config: Callable, config_type: type) -> Callable:
    def compile_with_what_is_here(bound: Any, config: Any = None, **options: Any) -> Callable:
        settings = dict(config or {})
        file = settings.pop("advanced_controls_file", None)
        if not file or Path(file).is_file():
            return compile_config(bound, config, **options)
        gap = f"{bound.kernel.name} ran without {file}, which only the board's runner can have."
        return _reporting(
            compile_config(bound, config_type(**settings), **options), HELION_GAP(gap)
        )

    return compile_with_what_is_here


def _choose_without_search(bound: Any, args: Any, *, force: bool = True, **_options: Any) -> Any:
    """Stands in for a search, which takes minutes and could end at any config."""
    name, listed = bound.kernel.name, [] if force else bound.kernel.configs
    if listed:
        config, what = listed[0], f"{name} ran with only the first of its {len(listed)} configs."
    else:
        bound.settings.check_autotuning_disabled()
        config, what = (
            bound.config_spec.default_config(),
            f"{name} ran with Helion's default config.",
        )
    finding = HELION_SEARCH(f"{what} The board would search, and another may win.")
    launch.substitute(finding)
    bound.set_config(config)
    bound._run = _reporting(bound._run, finding)
    return config


def _reporting(run: Callable, finding: Finding) -> Callable:
    @wraps(run)
    def report_and_run(*args: Any, **kwargs: Any) -> Any:
        launch.substitute(finding)
        return run(*args, **kwargs)

    return report_and_run
