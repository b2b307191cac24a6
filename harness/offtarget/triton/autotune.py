"""`@triton.autotune`: every config that could win is compiled for the target, and can be made to.

A call reports the configs that it did not run with. The judge then sees a call with each.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner, Config
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import JITFunction

from harness import overtime, trace
from harness.emulate.threads.device import DEVICE
from harness.emulate.tiles import lines, watchlist_of
from harness.files import content_hash
from harness.findings import Severity
from harness.offtarget import compat, devices, launch
from harness.offtarget.torch import poison

_TRIAL_S = 0.125
"""How long Triton warms up and times each config on a GPU."""
_NEVER = [math.inf] * 3
_bench = compat.bench_config
_prune = Autotuner.prune_configs
_run = Autotuner.run


class _Winners(dict[tuple, Config]):
    """Stands in for an autotuner's cache, to learn the key of each launch."""

    def __init__(self, known: dict, forced: dict[str, str] | None = None) -> None:
        super().__init__(known)
        self.forced = forced
        self.key: Any = None
        self.contenders: dict[Any, dict[str, Any]] = {}
        """For each key, the configs that could win, each with what sets it apart here."""
        self.code: dict[Any, set[str]] = {}
        """For each key, the code and grid of each of those configs."""

    def __contains__(self, key: object) -> bool:
        self.key = key
        return super().__contains__(key)


@dataclass
class _Search:
    """One launch of an autotuned kernel, which searches unless its key has a winner."""

    tuner: Autotuner
    args: tuple
    kwargs: dict[str, Any]
    winner: Config | None = None
    """Chosen without timing. None where a GPU searches as usual."""
    trials: list[Config] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.tuner.base_fn.__name__} with the key {self.tuner.cache.key}"

    def shortlist(self, configs: list[Config]) -> list[Config]:
        """Return the configs for Triton to try, and choose the winner unless a GPU will."""
        wanted = launch.alternative().configs.get(self.name)
        # A key can cover several shapes, so its winner may be one that this shape would prune.
        forced = [config for config in (*configs, *self.tuner.configs) if str(config) == wanted]
        traits = {config: self._compile(config) for config in configs + forced[:1]}
        valid = [config for config, trait in traits.items() if trait is not None]
        cache = self.tuner.cache
        cache.contenders[cache.key] = {str(config): traits[config] for config in valid}
        if valid and not forced and not devices.on_cpu() and launch.runs_kernels():
            return valid
        self.winner = ([config for config in forced if config in valid] or valid or configs)[0]
        if len(valid) > 1 and devices.on_cpu() and launch.runs_kernels():
            DEVICE.synchronise("autotuning")
        if not launch.alternative().configs and launch.runs_kernels():
            overtime.owe(_TRIAL_S * len(valid))
        if valid and launch.runs_kernels() and self._trial_leaves_a_mark():
            self.trials = [valid[valid.index(self.winner) - 1]]
        return [*self.trials, self.winner]

    def _compile(self, config: Config) -> Any:
        """Return what sets the config apart on this machine. None if Triton passes over it."""
        settings = self.kwargs | config.all_kwargs() | {"warmup": False}
        try:
            with launch.recording(execute=False, observe=True) as dry_run, DEVICE.aside():
                kernel = self.tuner.fn.run(*self.args, **settings)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            return None
        except Exception:
            trace.report(*(found for found in dry_run.findings if found.severity == Severity.ERROR))
            raise
        self.tuner.cache.code.setdefault(self.tuner.cache.key, set()).update(
            f"{call.compiled.code_hash} {call.grid}" for call in dry_run.launches if call.compiled
        )
        if not devices.on_cpu() or "ttir" not in kernel.asm:
            return str(config)
        # Warps and stages reach the interpreter only through the barriers that they lead to.
        (call,) = dry_run.launches
        barriers = lines.barrier_lines(kernel)
        one_warp = config.num_warps == 1
        return config.kwargs, config.pre_hook, call.grid, kernel.asm["ttir"], barriers, one_warp

    def _trial_leaves_a_mark(self) -> bool:
        """False if the kernel is known to write only fresh tensors, so a trial can do no harm."""
        function = self.tuner.fn
        while not isinstance(function, JITFunction):
            function = function.fn
        arguments = self.tuner.nargs | self.kwargs
        written = [arguments.get(name) for name in watchlist_of(function).writes]
        return not written or not all(map(_is_fresh, written))

    def time(self, config: Config) -> list[float]:
        """Try a config on the call's own tensors, which spoils a sum that lacks `reset_to_zero`."""
        if self.winner is None:
            return self._try(config)
        if config in self.trials:
            self.trials.remove(config)
            self.tuner.do_bench = _once
            try:
                self._try(config)
            finally:
                del self.tuner.do_bench
        return [0.0] * 3 if config is self.winner else _NEVER

    def _try(self, config: Config) -> list[float]:
        trace.current.ran_trials = True
        # Trial launches are not the call's. Each config's faults show when it is made to win.
        with launch.recording(observe=False):
            try:
                return _bench(self.tuner, *self.args, config=config, **self.kwargs)
            except Exception:
                if devices.is_on_target():
                    raise
                return _NEVER

    def cover_rivals(self) -> None:
        """Make the launch's hash stand for all configs: the board may choose any of them."""
        rivals = sorted(self.tuner.cache.code.get(self.tuner.cache.key, ()))
        launches = trace.current.launches
        if len(rivals) > 1 and launches and (compiled := launches[-1].compiled):
            code_hash = content_hash(repr([compiled.code_hash, rivals]).encode())
            launches[-1] = replace(launches[-1], compiled=replace(compiled, code_hash=code_hash))

    def report_untried(self) -> None:
        contenders = self.tuner.cache.contenders.get(self.tuner.cache.key, {})
        tried = [contenders.get(str(self.tuner.best_config))]
        for config, traits in contenders.items():
            if traits not in tried:
                tried.append(traits)
                searches = trace.current.untried_configs.setdefault(self.tuner.base_fn.__name__, {})
                untried = searches.setdefault(self.name, [])
                untried += [config] * (config not in untried)


def install() -> None:
    compat.replace("bench_config", _time_config)
    Autotuner.prune_configs = _shortlist
    Autotuner.run = _run_and_report


def _shortlist(tuner: Autotuner, kwargs: dict[str, Any]) -> list[Config]:
    configs = list(_prune(tuner, kwargs))
    return tuner.search.shortlist(configs) if getattr(tuner, "search", None) else configs


def _time_config(tuner: Autotuner, *args: Any, config: Config, **kwargs: Any) -> list[float]:
    return (getattr(tuner, "search", None) or _Search(tuner, args, kwargs)).time(config)


def _run_and_report(tuner: Autotuner, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(tuner.cache, _Winners):
        tuner.cache = _Winners(tuner.cache)
        tuner.cache_results = False  # the board's disk starts empty
    mode = trace.mode  # read directly, since the host's time here counts in a score
    if not mode.observe and mode.execute and mode.device != "cpu" and not mode.alternative.configs:
        return _run(tuner, *args, **kwargs)
    usual = tuner.cache
    tuner.cache, tuner.search = _cache_for_this_call(tuner), _Search(tuner, args, kwargs)
    try:
        kernel = _run(tuner, *args, **kwargs)
        if launch.is_watched():
            tuner.search.report_untried()
            if not kwargs.get("warmup"):
                tuner.search.cover_rivals()
    finally:
        tuner.cache, tuner.search = usual, None
    return kernel


def _cache_for_this_call(tuner: Autotuner) -> _Winners:
    """A winner that was forced, or chosen without running, must not reach ordinary calls."""
    forced, cache = launch.alternative().configs, tuner.cache
    if forced:
        if getattr(tuner, "forced_cache", cache).forced != forced:
            pinned = {key: x for key, x in cache.items() if key not in cache.contenders}
            tuner.forced_cache = _Winners(pinned, forced)
        cache = tuner.forced_cache
    return cache if launch.runs_kernels() else _Winners(cache)


def _once(trial: Callable[[], None], quantiles: tuple[float, ...]) -> None:
    trial()


def _is_fresh(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(poison.unset_bytes(value).all())
