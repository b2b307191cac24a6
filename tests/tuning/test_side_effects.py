import pytest

from harness.tuning.tunable_variant import TunableVariant
from harness.variants import load_variant
from harness.workspace import Workspace
from tests.fake_gpu import write_template


@pytest.mark.parametrize(
    ("code", "needs_own_process"),
    [
        ("import os\nos.environ['A'] = '1'\ncache = dict()\ncache[1] = open('x', 'rb')", False),
        ("open('configs.json', 'w')", True),
        ("from pathlib import Path\nPath('a.json').open(mode='wb')", True),
        ("SOURCE = 'TORCH_LIBRARY(mine, m)'", True),
        ("import aiter.fused_moe as moe\nmoe.table[1] = 2", True),
    ],
)
def test_a_file_that_alters_a_library_gets_a_process_each(tmp_path, code, needs_own_process):
    write_template(tmp_path, "", {"block": 1}, body=code)
    workspace = Workspace(tmp_path)
    tunable = TunableVariant(load_variant("start", workspace), workspace)
    assert tunable.changes_process == needs_own_process
