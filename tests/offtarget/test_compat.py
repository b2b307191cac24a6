import re
import sys

import pytest
import torch
import triton

from harness.evaluate.session import Session
from harness.offtarget import compat
from harness.problems import find_problem
from tests.paths import ROOT, ROW_NORM

PRIVATE = re.compile(
    r"\b(torch|triton|tl)(\.\w+)*\._[a-zA-Z]|from (torch|triton)\S* import .*\b_\w"
)


@pytest.mark.parametrize("name", compat.PRIVATE_NAMES)
def test_each_private_name_exists_in_these_versions(name):
    assert getattr(compat, name) is not None


def test_no_other_module_uses_a_private_name():
    lines = [
        f"{path.name}: {line}"
        for path in (ROOT / "harness").rglob("*.py")
        for line in path.read_text().splitlines()
        if path.name not in ("compat.py", "internals.py")
        and PRIVATE.search(line)
        and "aiter.ops" not in line
    ]
    assert lines == []


@pytest.mark.parametrize(
    ("library", "version", "is_tested"),
    [(torch, "2.12.1+cu130", True), (torch, "2.1.0", False), (triton, "3.60.0", False)],
)
def test_versions_are_told_apart(monkeypatch, library, version, is_tested):
    monkeypatch.setattr(library, "__version__", version)
    assert (compat.why_untested(library) is None) == is_tested


def test_an_untested_triton_is_refused_only_where_it_is_used(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import triton\ntriton.__version__ = '3.9.0'")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}")
    problem = find_problem(str(ROW_NORM))
    in_torch = "def custom_kernel(x): return x * x.square().mean(1, keepdim=True).rsqrt()"
    in_triton = "import triton\n@triton.jit\ndef k(): pass\ndef custom_kernel(x): k[1,]()"
    with Session(problem, "H100") as session:
        right, refused = (
            session.verify(session.snapshot(text.encode()), problem.tests[0])
            for text in (in_torch, in_triton)
        )
    assert (right.verdict, refused.verdict) == ("pass", "unchecked")
    assert "triton 3.9.0, and Kettle is tested only with 3.6 to 3.8" in refused.findings[0].message


def test_a_module_is_patched_when_it_is_imported_and_not_before(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("value = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    compat.on_import("slow_to_import", lambda module: seen.append(module.value))
    assert seen == []
    __import__("slow_to_import")
    assert seen == [1]
