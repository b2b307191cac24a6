import ast
import itertools
import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from harness.cli import main
from harness.errors import UsageError
from harness.preflight.guard import check_guard
from harness.targets import resolve_target
from harness.variants import render_source
from harness.variants.loading import Loader, variant_files
from harness.variants.submissions import prepare_submissions
from harness.workspace import BUNDLED, Workspace


def status_of(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(arguments))
    return stopped.value.code


def test_every_committed_submission_is_current():
    workspace = Workspace(BUNDLED)
    variants = map(Loader(workspace).load, variant_files(workspace.variants))
    states = {one.path.name: one.state for one in prepare_submissions(variants, workspace)}
    assert states["v68.py"] == "current"
    assert set(states.values()) == {"current"}, f"run `kettle render`: {states}"


def test_env_and_notes_stay_text_and_come_before_torch(workspace, load):
    variant = load(r"""
        notes: |
          ''' \" {{ 1 + 1 }} {% raw %} é \
          #!POPCORN gpu H100
          import sys
        env:
          SWITCH: on
          MASK: 010
          RATIO: 1.50
          ODD: 'a"b\n{{ c }}'''
          LINES: "1\n2"
    """)
    source = render_source(variant, workspace)
    head = source.partition("import torch")[0].replace("import os", "")
    fake_os = type("os", (), {"environ": {}})
    exec(head, {"os": fake_os})
    assert fake_os.environ == {
        "SWITCH": "on",
        "MASK": "010",
        "RATIO": "1.50",
        "ODD": "a\"b\\n{{ c }}'",
        "LINES": "1\n2",
    }
    assert all(f"\n# {line}\n" in head for line in variant.notes.splitlines())
    assert "\nimport sys" not in source


def test_every_mix_of_structure_is_lean_and_accepted(workspace, load):
    options = ["quant: hardware", "quant: separate", "b_layout: shuffled", "buffers: reuse"]
    options += ["split_k: max"]
    texts = [f"default: {{{option}}}" for option in options]
    texts += [f"shapes: [{{when: {{m: 4}}, {option}}}]" for option in options]
    texts += [f"default: {{{', '.join(options[1:])}}}", ""]
    every_kind = f"{{when: {{m: 4}}, {', '.join(options[1:])}}}, {{when: {{m: 8}}, {options[0]}}}"
    texts += [f"shapes: [{every_kind}]"]
    for number, text in enumerate(texts):
        source = render_source(load(text), workspace)
        Path(f"mix{number}.py").write_text(source)
        tree = ast.parse(source)
        defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        assert defined - used == {"custom_kernel"}
    # KernelGuard is slow, and is most likely to object to reused buffers.
    for number in (3, 8, 10):
        assert check_guard(Path(f"mix{number}.py").read_text(), "mix.py") == []
    ruff = [sys.executable, "-m", "ruff"]
    subprocess.run(
        [*ruff, "check", "--select", "F,ARG,I,E501", "--line-length", "100", "."], check=True
    )
    subprocess.run([*ruff, "format", "--diff", "--line-length", "100", "."], check=True)


def test_shared_settings_are_written_once_and_reach_no_shape_that_lacks_them(workspace, load):
    variant = load("""
        default: {waves_per_eu: 2, group_m: 4}
        shapes:
          - {when: {m: 4}, group_m: null, num_warps: 8}
    """)
    source = render_source(variant, workspace)
    assert source.count("waves_per_eu=2") == source.count("num_warps=4") == 1
    names = {"partial": partial, "triton_fused": dict}
    exec(source[source.index("COMMON = ") :], names)
    usual = {"block_m": 16, "block_n": 128, "block_k": 512, "num_stages": 2, "waves_per_eu": 2}
    assert names["settings_for"](4, 2880, 512)() == usual | {"num_warps": 8}
    assert names["settings_for"](5, 64, 64)() == usual | {"num_warps": 4, "group_m": 4}


def test_rendering_never_imports_torch(write, kettle):
    result = kettle("render", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout.split() == ["wrote", "submissions/base.py"]
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "jinja2" in imported
    assert not imported & {"torch", "triton", "numpy"}


def test_check_tells_missing_current_and_stale_and_writes_nothing(workspace, write):
    write("")
    assert (status_of("render", "--check"), workspace.submissions.exists()) == (1, False)
    assert (status_of("render"), status_of("render", "--check")) == (0, 0)
    before = Path("submissions/v.py").read_bytes()
    write("default: {block_m: 32}")
    assert (status_of("render", "--check"), Path("submissions/v.py").read_bytes()) == (1, before)
    assert (status_of("render"), status_of("render", "--check")) == (0, 0)


def test_one_invalid_variant_touches_no_file(workspace, write, capsys):
    write("default: {block_m: 17}", "z")
    assert status_of("render") == 2
    assert "variants/z.yaml:2" in capsys.readouterr().err
    assert not workspace.submissions.exists()


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + b"# mine\n",
        lambda text: text.replace(b"MI355X", b"MI300"),
        lambda text: b"print('written by hand')\n",
        lambda text: b"",
    ],
)
def test_a_hand_edit_is_never_overwritten(workspace, write, edit):
    write("")
    path = resolve_target("v", workspace).path
    path.write_bytes(edited := edit(path.read_bytes()))
    assert status_of("render") == 2
    with pytest.raises(UsageError, match="edited by hand"):
        resolve_target("v", workspace)
    assert (list(workspace.submissions.iterdir()), path.read_bytes()) == ([path], edited)


def test_a_checkout_with_crlf_is_no_edit(workspace, write):
    write("")
    path = resolve_target("v", workspace).path
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert status_of("render", "v", "--check") == 0
    assert resolve_target("v", workspace).source == path.read_bytes()
    write("notes: changed")
    assert b"# changed\n" in resolve_target("v", workspace).source


def test_two_variants_of_one_name_never_share_a_file(workspace, write):
    Path("v.yaml").write_text(write("").read_text() + "notes: other\n")
    with pytest.raises(UsageError, match="both named 'v'"):
        resolve_target("v.yaml", workspace)
    assert status_of("render", "v", "v.yaml", "--out", "out") == 2
    assert status_of("render", "v", "variants/v.yaml") == 0
    assert resolve_target("v", workspace).variant.notes == ""
    Path("variants/v.yml").touch()
    with pytest.raises(UsageError, match="is both"):
        resolve_target("v", workspace)


def test_a_long_chain_renders_quickly(write):
    shapes = itertools.cycle(["{m: 4}", "{k: '>=2048'}", "{m: 64, n: 7168, k: 2048}"])
    for number in range(1000):
        rule = f"{{when: {next(shapes)}, num_stages: {number % 4 + 1}}}"
        write(
            f"extends: {f'c{number + 1}' if number < 999 else 'base'}\nshapes: [{rule}]",
            f"c{number}",
        )
    start = time.process_time()
    assert status_of("render") == 0
    assert time.process_time() - start < 10
    assert len(list(Path("submissions").iterdir())) == 1001


def test_explain_gives_each_value_and_its_line(write, capsys):
    write("shapes:\n  - when: {k: '>=4096'}\n    split_k: max")
    assert status_of("explain", "v", "--json", "--case", "m: 3; n: 16; k: 8192") == 0
    [case] = json.loads(capsys.readouterr().out)["cases"]
    assert (case["policy"]["split_k"], case["origins"]["split_k"]) == ("max", "variants/v.yaml:4")
    assert (case["stages"], case["origins"]["block_m"]) == ([], None)
    assert status_of("explain", "v", "--all") == 0
    assert capsys.readouterr().out.count("variants/v.yaml:4") == 2


def test_explain_shows_what_differs_from_the_parent_unless_asked_for_all(write, capsys):
    write("shapes:\n  - {when: {m: 4}, block_n: 32}")
    Path("variants/child.yaml").write_text(
        "extends: v\nshapes:\n  - {when: {m: 4}, block_n: 16}\n  - {when: {m: 32}, num_warps: 8}"
    )
    assert status_of("explain", "child") == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["block_n", "16", "32", "variants/child.yaml:3"] in lines
    assert len(lines) < 16 and not any("group_m" in line for line in lines)
    assert status_of("explain", "child", "--all") == 0
    assert capsys.readouterr().out.count("group_m") == 10
    assert status_of("explain", "child", "--json", "--case", "m: 4; n: 64; k: 512") == 0
    [case] = json.loads(capsys.readouterr().out)["cases"]
    assert case["changed"] == {"block_n": 32} and "group_m" in case["policy"]


@pytest.mark.parametrize(
    ("source", "problem", "gpu"),
    [
        (b"#!POPCORN leaderboard amd-mxfp4-mm\n", None, "MI355X"),
        (b"\xef\xbb\xbf#!POPCORN leaderboard amd-mxfp4-mm\r\n#!POPCORN gpu H100\r\n", None, "H100"),
        (b"#!POPCORN leaderboard amd-mxfp4-mm\n#!POPCORN gpu MI355X\n# caf\xe9", None, "MI355X"),
        (b"", "amd-mxfp4-mm", "MI355X"),
    ],
)
def test_a_python_file_resolves_even_if_the_upload_will_not(workspace, source, problem, gpu):
    Path("mine.py").write_bytes(source)
    target = resolve_target("mine.py", workspace, problem)
    assert (target.problem.name, target.gpu, target.source) == ("amd-mxfp4-mm", gpu, source)
    assert target.local_only == (gpu == "H100")


def test_a_python_file_must_name_its_problem(workspace):
    Path("mine.py").write_text("import torch\n")
    with pytest.raises(UsageError, match="Pass --problem"):
        resolve_target("mine.py", workspace)
