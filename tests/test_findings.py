from pathlib import Path

import pytest

from harness.findings import Finding, Severity

SOURCE = Path("my work/v 2.py")


@pytest.mark.parametrize(
    ("message", "file", "line"),
    [
        ("v 2.py:12: it races with v 2.py:9", str(SOURCE), 12),
        ("KeyError: 4 (my work/v 2.py:7)", str(SOURCE), 7),
        ("my variants/v.yaml:4: no shape has m = 5.", "my variants/v.yaml", 4),
        ("lib/kernel.py:80: it reads too far", "lib/kernel.py", 80),
        ("it is like other/v 2.py:3", None, None),
        ("m: 4; n: 64 is wrong", None, None),
    ],
)
def test_a_finding_gives_the_file_and_line_to_open(message, file, line):
    found = Finding("code", Severity.ERROR, message).to_json(SOURCE)
    assert (found["file"], found["line"], found["message"]) == (file, line, message)
