import pytest

from harness.preflight.syntax import LOCAL, check_syntax

TYPE_DEFAULT = b"class Tile[T = int]: pass"  # new in Python 3.13
EXCEPTION_GROUP = b"try: pass\nexcept* OSError: pass"  # new in Python 3.11


@pytest.mark.parametrize(
    ("source", "runner", "code"),
    [
        (TYPE_DEFAULT, (3, 13), "newer-syntax" if LOCAL < (3, 13) else None),
        (TYPE_DEFAULT, (3, 12), "syntax-error"),
        (EXCEPTION_GROUP, (3, 13), None),
        (EXCEPTION_GROUP, (3, 10), "syntax-error"),
        (b"def f(:", (3, 13), "syntax-error"),
        (b"return 1", (3, 13), "syntax-error"),
    ],
)
def test_syntax_is_judged_by_the_runners_python(source, runner, code):
    finding = check_syntax("mine.py", source, runner)
    assert (finding and finding.code) == code
