import ast
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import api
from harness.adopt import trying
from harness.evaluate.codes import CANNOT_RUN
from harness.evaluate.records import CaseResult
from harness.evaluate.session import Session
from harness.variants import load_variant, render_source
from harness.workspace import Workspace

BOARD = "amd-mxfp4-mm"


class Recorder:
    """Stands for a Triton kernel, and keeps its launches."""

    def __init__(self):
        self.launches = []

    def __getitem__(self, grid):
        return lambda *_, **keywords: self.launches.append({"grid": grid, **keywords})


def launches(source, shape):
    """What a file launches on a shape. It gets (m, n, k) as its data."""
    kernel = Recorder()
    names = {"kernel": kernel, "other_kernel": kernel, "cdiv": lambda a, b: -(-a // b)}
    exec(source, names)
    names["custom_kernel"]((shape["m"], shape["n"], shape["k"]))
    return kernel.launches


@pytest.fixture(autouse=True)
def in_process(tmp_path, monkeypatch):
    """Trace in this process, and start no process for KernelGuard."""

    def trace(session, path, case):
        try:
            launches(path.read_text(), case)
        except (NameError, ImportError) as error:
            return CaseResult(case, [CANNOT_RUN(str(error))])
        return CaseResult(case)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Session, "trace", trace)
    monkeypatch.setattr(trying, "PATIENCE_S", -1)
    monkeypatch.setattr("harness.preflight.upload.check_guard", lambda *_: [])


@pytest.fixture
def adopt():
    def adopted(text):
        text = textwrap.dedent(text).lstrip("\n")
        if "custom_kernel" not in text:
            text += "\ndef custom_kernel(data): pass\n"
        Path("mine.py").write_bytes(text.encode())
        result = api.adopt("mine.py", problem=BOARD)
        variant = load_variant(result.variant, Workspace())

        def render(*pins):
            return render_source(variant.with_pins(pins), Workspace())

        assert ast.dump(ast.parse(render())) == ast.dump(ast.parse(text))
        return SimpleNamespace(
            text=text,
            result=result,
            variant=variant,
            render=render,
            knobs={knob.name: knob for knob in result.knobs},
            left={(left.name, left.line) for left in result.left},
        )

    return adopted
