"""Triton launches: compiled for the target GPU, recorded, and run on whatever is here."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import triton
from triton.runtime import cache
from triton.runtime.jit import JITFunction

from harness import trace
from harness.files import content_hash
from harness.findings import Code, Severity
from harness.offtarget import compat, devices, launch
from harness.runners import image_of

UNTESTED = Code(
    "triton-untested",
    Severity.UNCHECKED,
    "This machine's Triton is a version that Kettle is not tested with, so no kernel of it ran.",
    "Install a torch that the message names, or let `make setup` build `.venv`.",
)


def install() -> None:
    if reason := compat.why_untested(triton):
        JITFunction.run = _refusing(reason)
        return
    # These reach into Triton, so on another version even their import may fail.
    from harness.emulate.tiles import memo
    from harness.offtarget.triton import autotune, hook, nvidia, older
    from harness.offtarget.triton.driver import AbsentGpu, do_bench

    if devices.on_cpu():
        triton.runtime.driver.set_active(AbsentGpu(devices.target()))
        triton.testing.do_bench = do_bench
        memo.enable()
    if devices.target().vendor == "amd":
        nvidia.install()
    hook.install()
    autotune.install()
    cache.triton_key = _remembered(cache.triton_key)
    older.install(image_of(trace.mode.gpu).triton)


def _refusing(reason: str) -> Callable[..., NoReturn]:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        launch.abandon(UNTESTED(reason))
        raise RuntimeError(reason)

    return refuse


def _remembered(hash_installation: Callable[[], str]) -> Callable[[], str]:
    """Keep Triton's hash of its own library on disk: it takes longer than a warm check."""

    @functools.cache
    def key() -> str:
        library = Path(compat.libtriton.__file__)
        identity = f"{library} {library.stat().st_size} {library.stat().st_ctime_ns}"
        entry = cache.get_cache_manager(content_hash(identity.encode()))
        return Path(entry.get_file("key") or entry.put(hash_installation(), "key")).read_text()

    return key
