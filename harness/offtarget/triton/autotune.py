"""`@triton.autotune`: every config is compiled for the target; only a GPU can choose among them."""

import math
from collections.abc import Callable
from typing import Any

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner, Config
from triton.runtime.errors import OutOfResources, PTXASError

from harness import trace
from harness.findings import Code, Severity
from harness.offtarget import compat, devices, launch

AUTOTUNED = Code(
    "triton-autotune",
    Severity.WARNING,
    "An autotuned kernel ran with one of its configs. The leaderboard's GPU may choose another.",
    "Pin one config for each shape, which also keeps the search out of the job's time limit.",
)

_NEVER = [math.inf] * 3
_bench = compat.bench_config
_run = Autotuner.run


def install() -> None:
    compat.replace("bench_config", _try_config)
    Autotuner.run = _run_and_report


def _try_config(tuner: Autotuner, *args: Any, config: Config, **kwargs: Any) -> list[float]:
    # A config that Triton's search passes over is no fault, and trial launches are not the call's.
    try:
        with launch.recording(observe=True) as trial:
            tuner.fn.run(*args, grid=None, warmup=True, **_settings(kwargs, config))
        if trial.findings or not launch.runs_kernels():
            return [math.inf if trial.findings else 0.0] * 3
        with launch.recording(observe=False) as trial:
            if devices.on_cpu():
                return _run_first_config(tuner, args, config, kwargs)
            return _bench(tuner, *args, config=config, **kwargs)
    except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
        return _NEVER
    except Exception:
        trace.report(*trial.findings)
        raise


def _settings(kwargs: dict[str, Any], config: Config) -> dict[str, Any]:
    given = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
    return given | config.all_kwargs()


def _run_first_config(
    tuner: Autotuner, args: tuple, config: Config, kwargs: dict[str, Any]
) -> list[float]:
    """Try one config on the call's own tensors, which spoils a sum that lacks `reset_to_zero`."""
    if not tuner.tried_a_config:
        tuner.tried_a_config = True
        tuner.do_bench = _once
        _bench(tuner, *args, config=config, **kwargs)
    return [0.0] * 3


def _once(trial: Callable[[], None], quantiles: tuple[float, ...]) -> None:
    trial()


def _run_and_report(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
    tuner.tried_a_config = False
    chosen = tuner.cache
    if not launch.runs_kernels():
        tuner.cache = dict(chosen)  # a choice made without running must not outlast this call
    try:
        kernel = _run(tuner, *args, **kwargs)
    finally:
        tuner.cache = chosen
    if launch.is_watched() and launch.runs_kernels() and len(tuner.configs) > 1:
        trace.report(
            AUTOTUNED(
                f"{tuner.base_fn.__name__} has {len(tuner.configs)} autotune configs, and only this"
                f" one was checked for results: {tuner.best_config}."
            )
        )
    return kernel
