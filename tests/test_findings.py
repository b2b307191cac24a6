from pathlib import Path

import pytest

from harness.findings import Finding, Place, Severity

SOURCE = Path("my work/v 2.py")


@pytest.mark.parametrize(
    ("places", "file", "line"),
    [
        ((Place("v 2.py", 12), Place("v 2.py", 9)), str(SOURCE), 12),
        ((Place("my variants/v.yaml", 4),), "my variants/v.yaml", 4),
        ((Place("other/v 2.py", 3),), "other/v 2.py", 3),
        ((), None, None),
    ],
)
def test_a_finding_gives_the_file_and_line_to_open(places, file, line):
    found = Finding("code", Severity.ERROR, "it is like v 2.py:5", places).to_json(SOURCE)
    assert (found["file"], found["line"], len(found["places"])) == (file, line, len(places))
