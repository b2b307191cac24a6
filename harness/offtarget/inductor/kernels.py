"""Launch Inductor's Triton kernels as a file launches its own, so that they get the same checks."""

from math import prod
from typing import Any

from triton.runtime.autotuner import Autotuner, Config

from harness.emulate.threads.device import DEVICE
from harness.offtarget import compat

_OPTIONS = ("enable_fp_fusion", "launch_cooperative_grid", "launch_pdl")
_WIDE_TYPES = ("i64", "fp64")


def install() -> None:
    compat.replace("choose_gpu_driver", lambda: None)
    compat.replace("precompile_kernel", lambda *_args, **_kwargs: None)
    compat.replace("run_kernel", _run)


def _run(kernel: Any, *args: Any, stream: int, benchmark_run: bool = False, **kwargs: Any) -> None:
    if "launchable" not in vars(kernel):
        kernel.launchable = _launchable(kernel)
    facts, tuned = kernel.triton_meta, kernel.configs[0].kwargs
    extra = kernel.inductor_meta.get("extra_launcher_args", ())
    names = [one.name for one in kernel.fn.params if not one.is_constexpr]
    given = dict(zip([*names, *extra], args, strict=True))
    fixed = {name: x for name, x in facts["constants"].items() if name not in tuned}
    arguments = fixed | {name: given[name] for name in names} | kwargs
    options = {name: facts[name] for name in _OPTIONS if facts.get(name) is not None}
    if not options.get("launch_pdl"):  # AMD's compiler knows no such option.
        options.pop("launch_pdl", None)

    def grid(meta: dict[str, Any]) -> tuple[int, ...]:
        config = next(x for x in kernel.configs if x.kwargs.items() <= meta.items())
        return compat.GridExpr.from_meta(kernel.inductor_meta, config).eval_slow(given)

    with DEVICE.using(DEVICE.stream_at(stream)):
        kernel.launchable[grid](**arguments, **options)


def _launchable(kernel: Any) -> Autotuner:
    """Inductor's own configs differ only in the order of a sum. Any of a file's may win."""
    function, signature = kernel.fn, kernel.triton_meta["signature"]
    for parameter in function.params:
        if signature.get(parameter.name) in _WIDE_TYPES:
            vars(parameter).update(
                dict.fromkeys(("annotation", "annotation_type"), signature[parameter.name])
            )
    configs = kernel.configs if kernel.custom_kernel else [max(kernel.configs, key=_tile)]
    return Autotuner(function, function.arg_names, configs, [], None, kernel.mutated_arg_names)


def _tile(config: Config) -> int:
    """Return how many elements a program takes. With more, the interpreter has fewer to run."""
    return prod(size for name, size in config.kwargs.items() if name.endswith("BLOCK"))
