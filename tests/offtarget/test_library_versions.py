import sys
from dataclasses import replace
from types import ModuleType

import pytest

from harness import trace
from harness.offtarget import library_versions
from harness.runners import image_of


def doubt(monkeypatch, statement, gpu, **ours):
    library = ModuleType("cutlass")
    exec("def convert(mode): raise ValueError(mode)", vars(library))
    monkeypatch.setitem(sys.modules, "cutlass", library)
    monkeypatch.setattr(library_versions, "_version", ours.get)
    monkeypatch.setattr(trace, "mode", replace(trace.mode, gpu=gpu))
    with pytest.raises(Exception) as raised:
        exec(f"import torch, cutlass\n{statement}", {})
    return library_versions.doubt_about(raised.value, "it raised")


def test_an_error_inside_a_library_counts_only_in_the_boards_version(monkeypatch):
    statement, version = "cutlass.convert('rn')", image_of("B200").versions["cutlass"]
    assert doubt(monkeypatch, statement, "B200", cutlass=version) is None
    assert "not known" in doubt(monkeypatch, statement, "NVIDIA", cutlass=version).message
    assert doubt(monkeypatch, "1 / 0", "NVIDIA", cutlass=version) is None


@pytest.mark.parametrize(
    ("statement", "is_doubted"),
    [
        ("torch.nn.functional.newest_attention", True),
        ("torch.float6_e3m2", True),
        ("from torch.nn import NewestNorm", True),
        ("torch.emtpy(1)", False),
        ("torch.nn.Linear(2, 2)(torch.ones(3))", False),
    ],
)
def test_another_torch_may_have_a_name_but_refuses_the_same(monkeypatch, statement, is_doubted):
    assert bool(doubt(monkeypatch, statement, "H100", torch="2.10.0")) == is_doubted
    assert doubt(monkeypatch, statement, "H100", torch="2.12.0+cu130") is None
