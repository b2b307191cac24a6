import os
from pathlib import Path

import pytest

from harness.errors import UsageError
from harness.variants import load_variant, render_source, write_variant

VARIANT = """\
problem: ../board
template: mine.py.j2
knobs:
  block: {default: 64, range: [32, 64, 128]}
  fast: {default: false, range: [false, true]}
  mode: 'a"b'
"""


@pytest.fixture
def template(workspace):
    Path("board").mkdir()
    Path("board/reference.py").touch()
    Path("board/task.yml").write_text(
        "files: [{name: reference.py, source: reference.py}]\n"
        "tests: [{size: 8, kind: flat, parts: [1]}, {size: 8, kind: peak, parts: [1]}]\n"
        "benchmarks: [{size: 1024, kind: flat, parts: [1, 2], seed: 2}]\n"
    )
    Path("templates").mkdir()
    return lambda text: Path("templates/mine.py.j2").write_bytes(text.encode())


def run(variant, workspace):
    names = {}
    exec(render_source(variant, workspace), names)
    return names


def test_knobs_reach_the_template_by_name(workspace, template, load, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    template(
        "\ufeff#!POPCORN leaderboard other\r\nfrom __future__ import annotations\r\n"
        "VALUES = {{ block }}, {{ fast }}, {{ mode | literal }}\r\n"
    )
    variant = load(VARIANT + "default: {block: '128', fast: true}\nenv: {A: 1}")
    assert run(variant, workspace)["VALUES"] == (128, True, 'a"b')
    assert os.environ == {"A": "1"}
    assert render_source(variant, workspace).count("#!POPCORN leaderboard") == 1
    assert variant.ranges == {"block": [32, 64, 128], "fast": [False, True]}
    with pytest.raises(UsageError, match="differs between shapes"):
        variant.with_pins([({"size": 8}, {"block": 32})])


def test_the_table_gives_knobs_by_shape(workspace, template, load):
    template('{{ table("size") }}\n')
    variant = load(VARIANT + "shapes: [{when: {size: '>=512'}, block: 128}]")
    pins = [(variant.problem.benchmarks[0], {"fast": True})]
    write_variant(Path("variants/tuned.yaml"), variant, "", pins, workspace=workspace)
    for tuned in (variant.with_pins(pins), load_variant("tuned", workspace)):
        settings_for = run(tuned, workspace)["settings_for"]
        found = [settings_for(size) for size in (8, 9, 600, 1024)]
        assert [(one["block"], one["fast"]) for one in found] == [
            (64, False),
            (64, False),
            (128, False),
            (128, True),
        ]


def test_a_table_that_cannot_honour_a_pin_is_refused(workspace, template, load):
    template('\n{{ table("size") }}\n')
    variant = load(VARIANT + "shapes: [{when: {kind: peak}, block: 32}]")
    with pytest.raises(UsageError, match=r"mine\.py\.j2:2: .*cannot tell them apart"):
        render_source(variant, workspace)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{{ blok }}", "'blok' is undefined"),
        ("{{ blok | literal }}", "'blok' is undefined"),
        ("{% if %}", "Expected an expression"),
        ("{{ block | nosuch }}", "No filter named"),
        ("{{ block // 0 }}", "ZeroDivisionError"),
        ("{% include 'gone.j2' %}", "gone.j2"),
        ("{{ table('sise') }}", "Did you mean 'size'?"),
        ("def f(:", "invalid Python"),
    ],
)
def test_a_template_mistake_names_its_line(workspace, template, load, text, words):
    template(f"import os\n{text}\nlast = 1\n")
    with pytest.raises(UsageError, match=r"templates/mine\.py\.j2:2: ") as caught:
        render_source(load(VARIANT), workspace)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (VARIANT + "  table: 1", "v.yaml:7: a knob cannot be named 'table'"),
        (VARIANT + "  warps: [4, 8]", "v.yaml:7: the knob 'warps' needs one default"),
        (VARIANT + "default: {block: big}", "v.yaml:7: block cannot be big"),
        (VARIANT.replace("mine", "mien"), "Did you mean 'mine.py.j2'?"),
        ("problem: ../board", "v.yaml:1: board has no built-in backend"),
    ],
)
def test_a_declaration_mistake_names_its_line(template, refusal, text, words):
    template("")
    assert words in refusal(text)


def test_workspace_templates_come_before_the_packaged_ones(workspace, template, load):
    Path("templates/pieces").mkdir()
    Path("templates/pieces/quantise.py.j2").write_text("def quantise_tile(mine): ...\n")
    assert "def quantise_tile(mine)" in render_source(load(""), workspace)


@pytest.mark.parametrize("code", ['"int a[1][1] = {{1; 2}};"', 'f"{{name}}"', '"{#1"', '"{%d}"'])
def test_code_with_braces_is_told_how_to_write_them(workspace, template, load, code):
    template(f"TEXT = {code}\n")
    with pytest.raises(UsageError, match=r"mine\.py\.j2:1: .*between `{% raw %}` and"):
        render_source(load(VARIANT), workspace)
    template(f"TEXT = {{% raw %}}{code}{{% endraw %}}\n")
    assert render_source(load(VARIANT), workspace).endswith(f"TEXT = {code}\n")


def test_tune_names_the_only_knobs_to_search(template, write, load):
    template("{{ table() }}")
    write(VARIANT + "tune: {fast: null}", "adopted")
    assert load("extends: adopted").ranges == {"block": [32, 64, 128]}
    write("extends: adopted\ntune: {fast: [true]}", "narrow")
    assert load("extends: narrow").ranges == {"fast": [True]}
    wider = load("extends: narrow\nknobs: {block: {default: 8, range: [8, 16]}}")
    assert wider.ranges == {"fast": [True], "block": [8, 16]}
