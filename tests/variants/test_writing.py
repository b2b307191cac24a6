import subprocess
import sys

from tests.paths import ROOT

# A limit on the size of files fails a write as a full disk does, once the file exists.
ON_A_FULL_DISK = """
import resource, sys
sys.path.insert(0, {root!r})
from pathlib import Path
from harness.starter import create_workspace
from harness.variants import load_variant, write_variant
from harness.workspace import Workspace

base = load_variant("base", Workspace())
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
for write in (
    lambda: write_variant(Path("variants/new.yaml"), base, "x", [], workspace=Workspace()),
    lambda: create_workspace(Workspace()),
):
    try:
        write()
    except OSError as error:
        print(error.filename)
"""


def test_a_full_disk_leaves_no_empty_file_and_names_the_one_that_it_could_not_write(
    write, tmp_path
):
    script = ON_A_FULL_DISK.format(root=str(ROOT))
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["variants/new.yaml", "Makefile"], done.stderr
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["base.yaml"]
