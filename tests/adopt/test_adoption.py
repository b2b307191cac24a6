"""The files that adopt writes, its proof, and the commands."""

import random
from pathlib import Path

import pytest

from harness import api
from harness.adopt.template import _as_text
from harness.variants.templating import environment
from harness.workspace import Workspace
from tests.adopt.conftest import BOARD
from tests.in_process import run_command

PLAIN = "BLOCK = 64\n\ndef custom_kernel(data):\n    return data\n"


def written():
    return sorted(str(path) for path in Path().glob("[stv]*/*") if path.suffix != ".json")


def test_any_text_stays_text_around_slots():
    pieces = ["{", "}", "%", "#", "-", "+", " ", "\n", "\t", "x", "{{", "{% endraw %}", "{% raw %}"]
    chance, jinja = random.Random(0), environment(Workspace())
    for _ in range(400):
        texts = ["".join(chance.choices(pieces, k=chance.randrange(7))) for _ in range(3)]
        assert jinja.from_string("{{ 1 }}".join(map(_as_text, texts))).render() == "1".join(texts)


@pytest.mark.parametrize("text", ["a: b", "{{ 1 }}", "null", "~", "no", "#x", "[", "é\"'\\", ""])
def test_a_text_knob_stays_text(adopt, text):
    adopted = adopt(f"T = {{(4, 2880, 512): dict(how={text!r}), (32, 4096, 512): dict(how='x')}}")
    assert sorted(adopted.knobs["how"].range) == sorted([text, "x"])
    names = {}
    exec(adopted.render(({"m": 32}, {"how": text})), names)
    assert list(names["T"].values()) == [{"how": text}] * 2


def test_text_that_a_variant_would_read_as_a_number_is_no_knob(adopt):
    assert not adopt("T = {(4, 2880, 512): dict(a='10', b='true', c='None', d=' x')}").knobs


def test_a_file_as_windows_saves_it_is_adopted_and_lines_in_its_strings_stay():
    text = (
        '#!POPCORN leaderboard amd-mxfp4-mm\n"""µs"""\nfrom __future__ import (\n annotations)\n'
        'NOTE = "µ"; TILE = 0x40\n'
        'INNER = """\n#!POPCORN x\nfrom __future__ import nothing\n"""\n'
    )
    Path("my file (1).py").write_bytes((text + PLAIN).replace("\n", "\r\n").encode("utf-8-sig"))
    result = api.adopt("my file (1).py", problem=BOARD)
    assert (result.variant.name, result.proof) == ("my-file-1.yaml", "syntax")
    names = {}
    exec(Path("submissions/my-file-1.py").read_text(), names)
    assert names["TILE"] == 64
    assert names["INNER"] == "\n#!POPCORN x\nfrom __future__ import nothing\n"


def test_adopting_again_reuses_the_variant_until_the_file_changes():
    Path("mine.py").write_text(PLAIN)
    assert len(api.adopt("mine.py", problem=BOARD).files) == 4
    again = api.adopt("mine.py", problem=BOARD)
    assert (again.variant.stem, again.files) == ("mine", [])
    Path("mine.py").write_text(PLAIN.replace("64", "32"))
    assert api.adopt("mine.py", problem=BOARD).variant.stem == "mine-2"
    with pytest.raises(api.UsageError, match="already exists"):
        api.adopt("mine.py", problem=BOARD, name="mine")


@pytest.mark.parametrize("path", ["submissions/mine.py", "table.py"])
def test_the_name_never_covers_the_file_or_a_packaged_template(path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(PLAIN)
    assert api.adopt(path, problem=BOARD).variant.stem == f"{Path(path).stem}-2"
    assert Path(path).read_text() == PLAIN


def test_a_long_sum_of_strings_and_a_name_that_the_board_refuses_are_no_obstacle():
    Path("damn.py").write_text(PLAIN + "SOURCE = " + " + ".join(["'x'"] * 900))
    assert api.adopt("damn.py", problem=BOARD).variant.stem == "adopted"


def test_a_template_that_gives_other_code_is_not_kept(monkeypatch):
    monkeypatch.setattr(
        "harness.adopt.plan.template_text", lambda text, *_: text.replace("64", "64.0")
    )
    Path("mine.py").write_text(PLAIN)
    with pytest.raises(api.UsageError, match="would not give the same code"):
        api.adopt("mine.py", problem=BOARD)
    assert written() == []


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b"def custom_kernel(:\n", ["--problem", BOARD], "mine.py:1: invalid Python"),
        (b"\n# \xe9\n", ["--problem", BOARD], "mine.py:2: save the file as UTF-8"),
        (b"BLOCK = 1\n", ["--problem", BOARD], "no `custom_kernel`"),
        (PLAIN.encode(), [], "does not name its problem"),
        (PLAIN.encode(), ["--problem", BOARD, "--name", "../x"], "cannot name a variant"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(capsys, content, arguments, message):
    Path("mine.py").write_bytes(content)
    result = run_command(capsys, "adopt", "mine.py", *arguments)
    assert result.status == 2 and message in result.stderr
    assert written() == []


def test_the_command_says_what_it_took_and_left(capsys):
    Path("mine.py").write_text(PLAIN + "    kernel[1](num_warps=4)\n")
    said = run_command(capsys, "adopt", "mine.py", "--problem", BOARD).stdout
    for text in ("16, 32, 64, 128, 256", "num_warps (line 5)", "own text", "kettle tune mine"):
        assert text in said
    report = run_command(capsys, "adopt", "mine.py", "--problem", BOARD, "--name", "b", "--json")
    assert report.json["knobs"][0]["name"] == "block"
    assert report.json["left"][0]["line"] == 5
