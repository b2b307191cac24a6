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
