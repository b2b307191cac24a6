"""The walkthrough in docs/own-file.md, with real workers."""

import re
import shutil
from pathlib import Path

import pytest

from harness import api
from tests.paths import ROOT, ROW_NORM


@pytest.fixture
def in_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_walkthrough_gives_what_it_shows():
    blocks = re.findall(
        r"```(?:python|yaml|jinja)\n(.*?)```", (ROOT / "docs/own-file.md").read_text(), re.S
    )
    source, variant, template, child = blocks
    shutil.copytree(ROW_NORM, "row-norm")
    Path("mine.py").write_text(source)
    assert api.adopt("mine.py", problem="row-norm").proof == "text"
    assert variant in Path("variants/mine.yaml").read_text()
    assert template in Path("templates/mine.py.j2").read_text()
    Path("variants/wider.yaml").write_text(child)
    api.render("wider")
    assert "(64, 8192): (4096, 2, 8)," in Path("submissions/wider.py").read_text()


TIED = """\
import torch, triton, triton.language as tl

@triton.jit
def scale(x, factors, out, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.program_id(1) * (2 * 2) + tl.arange(0, BLOCK).reshape(2, 2)
    values = tl.load(x + row * columns + at, at < columns)
    tl.store(out + row * columns + at, values * tl.load(factors + row), at < columns)

def custom_kernel(data):
    out, (rows, columns) = torch.empty_like(data), data.shape
    factors = data.square().mean(1).rsqrt()
    scale[rows, (columns + 3) >> 2](data, factors, out, columns, BLOCK=4, num_warps=4)
    return out
"""


def test_a_knob_that_cannot_change_alone_is_kept_out_of_the_search():
    shutil.copytree(ROW_NORM, "row-norm")
    Path("mine.py").write_text(TIED)
    result = api.adopt("mine.py", problem="row-norm")
    assert (list(result.stuck), result.untried) == (["block"], [])
    assert "/tmp" not in result.stuck["block"]
    assert list(api.explain("mine").variant.ranges) == ["num_warps"]
