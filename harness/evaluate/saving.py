"""`eval --save`: the tensors of one call of each case, on their way from the host to the user."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.cases import format_spec
from harness.evaluate.codes import NOT_SAVED
from harness.evaluate.records import CaseResult
from harness.evaluate.session import CallFailed, Session
from harness.findings import Verdict

Saved = Callable[[int, str, bytes], None]
"""Given the index of a result, the name of one of its files, and the next piece of that."""

FILES = ("case.txt", "inputs.pt", "output.pt", "reference.pt")
_MOST_BYTES_IF_RIGHT = 256 << 20
_PIECE_BYTES = 8 << 20


def save_case(session: Session, index: int, result: CaseResult, saved: Saved) -> None:
    """Send the first wrong call of a case, or else its first call."""
    kept, session.kept_call = session.kept_call, None
    case, output_file = (kept.case, kept.output_file) if kept else (result.case, None)
    if result.verdict == Verdict.UNCHECKED and not kept:
        return  # It may be too large to make.
    folder = session.folder / "saved"
    folder.mkdir()
    try:
        is_wrong = result.verdict == Verdict.FAIL
        most_bytes = None if is_wrong else _MOST_BYTES_IF_RIGHT
        judgement = session.judge.save(case, output_file, folder, most_bytes)
        result.add(*judgement.findings)
        result.error_map = judgement.error_map if is_wrong else None
        (folder / "case.txt").write_text(format_spec(case) + "\n")
        for name in FILES:
            send_file(folder / name, partial(saved, index, name))
    except CallFailed as failure:
        result.add(NOT_SAVED(failure.finding.message))
    finally:
        shutil.rmtree(folder)


def send_file(file: Path, send: Callable[[bytes], None]) -> None:
    with suppress(FileNotFoundError), file.open("rb") as opened:
        while piece := opened.read(_PIECE_BYTES):
            send(piece)
