from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from harness.cli.tables import table_lines


def lay_out(headers, rows, width=80):
    cells = [list(map(Text, row)) for row in rows]
    return [line.plain for line in table_lines(headers, cells, width)]


def test_a_table_that_fits_has_a_line_a_row_and_numbers_to_the_right():
    lines = lay_out(["case", "mean µs"], [["n: 1", "9.50"], ["n: 20", "110.25"]])
    assert lines == ["case   mean µs", "─" * 14, "n: 1      9.50", "n: 20   110.25"]


def test_keys_become_headers_before_a_row_takes_two_lines():
    rows = [["m: 8; n: 2112", "gemm", "76"], ["", "reduce", "58"], ["m: 256; n: 64", "gemm", "9"]]
    lines = lay_out(["case", "kernel", "regs"], rows, width=24)
    assert lines[0] == "  m     n  kernel  regs"
    assert lines[2:] == [
        "  8  2112  gemm      76",
        "           reduce    58",
        "256    64  gemm       9",
    ]


def test_only_what_is_true_of_every_row_is_said_once():
    device = "NVIDIA H100 80GB HBM3"
    lines = lay_out(["run", "device"], [["a" * 40, device], ["b" * 40, device]], width=50)
    assert lines[-1] == f"device in every row: {device}"
    lines = lay_out(["run", "device"], [["a" * 40, device], ["b" * 40, ""]], width=50)
    assert "every row" not in "".join(lines)


def test_a_group_is_named_where_it_changes():
    rows = [[Text(name)] for name in "abc"]
    lines = table_lines(["run"], rows, 80, groups=["on CPU", "on CPU", "on H100"])
    assert [line.plain for line in lines[2:]] == ["on CPU", "a", "b", "on H100", "c"]


WORDS = st.lists(st.text("abc_[]", min_size=1, max_size=40), max_size=6).map(" ".join)


@given(st.lists(st.lists(WORDS, min_size=4, max_size=4), min_size=1, max_size=4))
def test_any_table_fits_80_columns_with_every_word_whole(rows):
    lines = lay_out(["case", "verdict", "what differs", "ran"], rows)
    assert max(map(len, lines)) <= 80
    assert {word for row in rows for cell in row for word in cell.split()} <= set(
        " ".join(lines).split()
    )


def test_a_row_that_is_no_case_stands_under_the_first_key():
    lines = lay_out(["shape", "verdict"], [["m: 256; n: 3072", "a" * 14], ["geomean", "b"]], 30)
    assert [line.split() for line in lines[2:]] == [["256", "3072", "a" * 14], ["geomean", "b"]]


def test_two_shapes_in_a_cell_are_not_taken_for_one():
    lines = lay_out(["shape", "timed"], [["m: 11; n: 12 and m: 13; n: 14", "9"]], width=34)
    assert "m: 11; n: 12" in "\n".join(lines)
