import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.cases import format_spec, parse_spec
from harness.errors import UsageError

WORDS = st.from_regex(r"[a-z_][a-z0-9_]{0,5}", fullmatch=True).filter(
    lambda word: word not in ("true", "false")
)
SCALARS = st.integers() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | WORDS


@given(st.dictionaries(WORDS, SCALARS | st.lists(SCALARS, max_size=3), min_size=1, max_size=4))
def test_a_case_is_read_back_from_kettles_spelling_and_the_boards(case):
    boards = "; ".join(f"{key}: {value}" for key, value in case.items())
    assert repr(parse_spec(format_spec(case))) == repr(parse_spec(boards)) == repr(case)


def test_a_tuple_is_a_list():
    assert parse_spec("m: (1,2); n: (3,)") == {"m": [1, 2], "n": [3]}


@pytest.mark.parametrize(
    "spec", ["", "m: 4;", "m: 4, n: 8", "m: [1, 2", "m: [1,, 2]", "m: [[1]]", "m: 1e999", "m:"]
)
def test_what_is_no_case_is_refused(spec):
    with pytest.raises(UsageError, match="cannot read"):
        parse_spec(spec)
