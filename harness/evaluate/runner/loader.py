"""Import a submission so that the errors which it catches are still seen."""

import ast
import re
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from subprocess import CalledProcessError
from types import ModuleType

from harness import offtarget, trace
from harness.evaluate.codes import (
    AFTER_SKIPPED_LAUNCH,
    CAUGHT_ERROR,
    EXCEPTION,
    IMPORTS_HARNESS,
    MISSING_MODULE,
    MISSING_PATH,
    NOT_UPLOADED,
)
from harness.evaluate.runner.local_modules import AbsentOnBoard
from harness.evaluate.script_run import main_blocks
from harness.evaluate.trouble import trouble_in
from harness.findings import Finding, Place, Severity
from harness.offtarget import languages, launch

_HOOK = "__kettle_caught__"
_LONGEST_MESSAGE = 1500
_ON_THE_BOARD = re.compile(
    r"^(/home/runner|/opt/(rocm|cutlass|mathdx)|/usr/local/cuda|/dev/(kfd|nvidia))|/stand_in/"
    r"|/\.triton|^(/usr/bin/)?(rocm|amd-smi|hipconfig|nvidia-smi|cuobjdump|nvdisasm|ptxas)[\w-]*$"
    r"|^lib(cu|nv|hip|roc|amd|nccl|rccl)[\w-]*\.so|^(CUDA|NVIDIA|ROCM|HIP)_[A-Z_]+$"
)
"""The paths, programs, libraries and variables that a runner may have, and this machine not."""
_NO_SUCH_COMMAND = 127


def load_submission(path: Path) -> ModuleType:
    tree = ast.parse(source := path.read_bytes(), str(path))
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.ExceptHandler):
            node.body.insert(0, _call_of_hook(node, [node.type]))
        elif isinstance(node, ast.With) and (kinds := _suppressed_by(node)):
            _watch_suppressed(node, kinds)
    module = ModuleType("submission")
    vars(module).update({"__file__": str(path), _HOOK: _report_caught})
    sys.modules["submission"] = module
    if b"breakpoint(" in source or b"set_trace(" in source:
        from harness.evaluate.runner import debugger  # pdb is slow to import

        debugger.install(module)
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    if not callable(getattr(module, "custom_kernel", None)):
        raise AttributeError("the file defines no custom_kernel(data)")
    return module


def run_script(path: Path, enter_main_block: Callable[[], None]) -> None:
    """Run the file as `__main__`, with a call of our own at the top of its main block."""
    tree = ast.parse(path.read_bytes(), str(path))
    for block in main_blocks(tree):
        block.body.insert(0, _statement_at(block, f"{_HOOK}()"))
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update({"__file__": str(path), _HOOK: enter_main_block})
    sys.argv = [path.name]
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))


def watch_threads() -> None:
    """Report an error that ends a thread as a caught one, since the call goes on."""

    def report(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_value and (file := getattr(sys.modules.get("submission"), "__file__", None)):
            _report_swallowed(failure.exc_value, Path(file), "it ended a thread")
        threading.__excepthook__(failure)

    threading.excepthook = report


def finding_for(error: BaseException, path: Path) -> Finding:
    """Return what an error means, at the innermost line of the file that it passed through."""
    finding, place = _cause_of(error, _describe(error, path)), _place_of(error, path)
    return replace(finding, places=tuple(filter(None, [place, *finding.places])))


def _cause_of(error: BaseException, text: str) -> Finding:
    if isinstance(error, AbsentOnBoard):
        code = IMPORTS_HARNESS if str(error.name).partition(".")[0] == "harness" else NOT_UPLOADED
        return code(f"{text}. The board does not have it, and only this one file is uploaded.")
    if advice := languages.install_advice(error):
        return MISSING_MODULE(f"{text}. {advice}")
    if isinstance(error, ModuleNotFoundError):
        if offtarget.is_missing_on_the_board(error.name or ""):
            return EXCEPTION(text)
        return replace(MISSING_MODULE(text), sought=(error.name or "").partition(".")[0])
    if trouble := trouble_in(f"{type(error).__name__}: {error}", text):
        return trouble
    if _ON_THE_BOARD.search(_missed_by(error)):
        return MISSING_PATH(text)
    return offtarget.gap_behind(error, text) or EXCEPTION(text)


def _missed_by(error: BaseException) -> str:
    """Return the name of the file, program, library or variable that an error did not find."""
    match error:
        case OSError():  # ctypes names the library only in its text
            return str(error.filename or str(error).partition(":")[0])
        case CalledProcessError(cmd=str(line)) if error.returncode == _NO_SUCH_COMMAND:
            return line.strip().partition(" ")[0]
        case KeyError(args=[str(name)]):
            frames = traceback.extract_tb(error.__traceback__)[-1:]
            return name if any(frame.filename == "<frozen os>" for frame in frames) else ""
    return ""


def _place_of(error: BaseException, path: Path) -> Place | None:
    if isinstance(error, SyntaxError) and error.filename == str(path) and error.lineno:
        return Place(str(path), error.lineno)
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return Place(str(path), lines[-1] or 1) if lines else None


def _describe(error: BaseException, path: Path) -> str:
    text = str(error).strip()
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    kind = ModuleNotFoundError if isinstance(error, AbsentOnBoard) else type(error)
    return f"{_place_of(error, path) or path}: {kind.__name__}: {text}"


def _suppressed_by(block: ast.With) -> list[ast.expr]:
    calls = [item.context_expr for item in block.items if isinstance(item.context_expr, ast.Call)]
    return [
        kind for call in calls if ast.unparse(call.func).endswith("suppress") for kind in call.args
    ]


def _watch_suppressed(block: ast.With, kinds: list[ast.expr]) -> None:
    handler = ast.ExceptHandler(body=[_call_of_hook(block, kinds), ast.Raise()])
    watched = ast.Try(block.body, [handler], [], [])
    block.body = [ast.fix_missing_locations(ast.copy_location(watched, block))]


def _call_of_hook(handler: ast.AST, kinds: Sequence[ast.expr | None]) -> ast.stmt:
    catches_all = any(kind is None or ast.unparse(kind).endswith("Exception") for kind in kinds)
    return _statement_at(handler, f"{_HOOK}({catches_all})")


def _statement_at(place: ast.AST, text: str) -> ast.stmt:
    statement = ast.parse(text).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


def _report_caught(catches_all: bool) -> None:
    error = sys.exception()
    if not launch.is_watched() or error is None or error.__traceback__ is None:
        return
    path = Path(error.__traceback__.tb_frame.f_code.co_filename)
    # `except KeyError` around a dictionary lookup is ordinary control flow.
    is_a_lookup = isinstance(error, LookupError) and error.__traceback__.tb_next is None
    if catches_all or not is_a_lookup:
        _report_swallowed(error, path, "caught")


def _report_swallowed(error: BaseException, path: Path, how: str) -> None:
    finding, text = finding_for(error, path), f"{_describe(error, path)} ({how})"
    launch.forgive(error)
    if finding.severity == Severity.UNCHECKED:
        trace.report(replace(finding, sought=""))  # On the board too it goes on without.
    elif launch.was_skipped() and not launch.runs_kernels():
        trace.report(AFTER_SKIPPED_LAUNCH(text, *finding.places))
    if not isinstance(error, ModuleNotFoundError):
        trace.report(CAUGHT_ERROR(text, *finding.places))
