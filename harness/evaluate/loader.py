"""Import a submission so that the errors which it catches are still seen."""

import ast
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

import torch

from harness import trace
from harness.evaluate.codes import (
    CAUGHT_ERROR,
    EXCEPTION,
    IMPORTS_HARNESS,
    MISSING_MODULE,
    OUT_OF_MEMORY,
)
from harness.findings import Finding
from harness.offtarget import aiter_hook
from harness.offtarget.aiter_support.calls import UNCOVERED

_HOOK = "__kettle_caught__"
_LONGEST_MESSAGE = 1500


def load_submission(path: Path) -> ModuleType:
    tree = ast.parse(path.read_bytes(), str(path))
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ExceptHandler):
            node.body.insert(0, _call_of_hook(node))
        elif "harness" in _imported_packages(node):
            trace.report(IMPORTS_HARNESS(f"{path}:{getattr(node, 'lineno', 1)} imports harness."))
    module = ModuleType("submission")
    vars(module).update({"__file__": str(path), _HOOK: _report_caught})
    sys.modules["submission"] = module
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    if not callable(getattr(module, "custom_kernel", None)):
        raise AttributeError("the file defines no custom_kernel(data)")
    return module


def finding_for(error: BaseException, path: Path) -> Finding:
    text = _describe(error, path)
    if isinstance(error, ModuleNotFoundError):
        return MISSING_MODULE(text)
    if _may_be_aiters(error, path):
        return UNCOVERED(f"{text}. It may be a name of aiter's that the stand-in does not cover.")
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return OUT_OF_MEMORY(text)
    return EXCEPTION(text)


def _may_be_aiters(error: BaseException, path: Path) -> bool:
    return (
        isinstance(error, NameError)
        and aiter_hook.is_stand_in()
        and bool(re.search(rb"from aiter[\w.]* import \*", path.read_bytes()))
    )


def _describe(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    place = f"{path}:{lines[-1]}" if lines else str(path)
    text = str(error).strip()
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    return f"{place}: {type(error).__name__}: {text}"


def _imported_packages(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [(node.module or "").partition(".")[0]]
    return []


def _call_of_hook(handler: ast.ExceptHandler) -> ast.stmt:
    catches_all = handler.type is None or ast.unparse(handler.type).endswith("Exception")
    call = ast.parse(f"{_HOOK}({catches_all})").body[0]
    for node in ast.walk(call):
        ast.copy_location(node, handler)
    return call


def _report_caught(catches_all: bool) -> None:
    error = sys.exception()
    if not trace.mode.observe or error is None or error.__traceback__ is None:
        return
    path = Path(sys._getframe(1).f_code.co_filename)
    # `except KeyError` around a dictionary lookup is ordinary control flow.
    is_a_lookup = isinstance(error, LookupError) and error.__traceback__.tb_next is None
    if isinstance(error, ModuleNotFoundError) or _may_be_aiters(error, path):
        trace.report(finding_for(error, path))
    elif catches_all or not is_a_lookup:
        trace.report(CAUGHT_ERROR(f"{_describe(error, path)} (caught)"))
