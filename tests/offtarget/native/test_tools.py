import pytest

from harness.code.tools import find_clang


@pytest.mark.parametrize(("macro", "is_taken"), [("__gfx950__", True), ("__AMDGCN__", False)])
def test_a_clang_that_does_not_know_gfx950_is_passed_over(tmp_path, monkeypatch, macro, is_taken):
    clang = tmp_path / "clang++-18"
    clang.write_text(f"#!/bin/sh\necho '#define {macro} 1'")
    clang.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_clang() == (clang if is_taken else None)
