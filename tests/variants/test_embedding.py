import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness import api
from harness.errors import UsageError
from harness.evaluate.upload_rules import check_upload
from harness.findings import Place
from harness.targets import resolve_target
from harness.variants import load_variant, render_source
from tests.boards import make_board

KNOBS = "knobs: {block: {default: 64, range: [32, 64]}, kind: half, fast: true}\n"


@pytest.fixture
def project(workspace):
    """Write a template, the files that it embeds, and the variant `v`."""
    make_board(Path("board"))

    def write(template, files, knobs=KNOBS):
        variant = f"problem: ../board\ntemplate: v.py.j2\n{knobs}"
        texts = {"templates/v.py.j2": template, "variants/v.yaml": variant, **files}
        for name, text in texts.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            content = text if isinstance(text, bytes) else textwrap.dedent(text).encode()
            Path(name).write_bytes(content)

    return write


@pytest.fixture
def run(project, workspace):
    def names_of(template, files, knobs=KNOBS):
        project(template, files, knobs)
        names = {"__name__": "__main__"}
        exec(render_source(load_variant("v", workspace), workspace), names)
        return names

    return names_of


@pytest.fixture
def cuda(run):
    return lambda files, **more: run('CUDA = {{ embed("src/k.cu") }}\n', files, **more)["CUDA"]


def preprocessed(text, *flags):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    command = ["g++", "-E", "-P", "-Werror", "-x", "c++", *flags, "-"]
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


PIECES = [
    '"',
    "'",
    '"""',
    "'''",
    "\\",
    "\\n",
    "{{",
    "{%0,%1}",
    "{#",
    "é",
    "\u2028",
    "\f",
    "\n",
    " ",
]


@settings(derandomize=True, max_examples=60, suppress_health_check=list(HealthCheck), deadline=None)
@given(st.lists(st.sampled_from([*PIECES, "\n#!POPCORN gpu x\n", "x"]), max_size=12))
def test_text_arrives_unchanged(cuda, pieces):
    text = "".join(pieces) + "\n"
    assert cuda({"src/k.cu": text.encode()}) == text


def test_a_file_from_windows_gives_the_same_text(cuda):
    files = {
        "src/k.cu": b'\xef\xbb\xbf#include "a.h"\r\nint b;',
        "src/a.h": b"\xef\xbb\xbfint a;\r\n",
    }
    assert cuda(files) == "int a;\nint b;\n"


@pytest.mark.parametrize("flags", [[], ["-DFIRST"]])
def test_headers_are_inlined_as_the_compiler_would(cuda, flags):
    files = {
        "src/k.cu": """\
            /* #include "gone.h" */
            #ifdef FIRST
            #include "lib/once.h"
            #else
            #  include "guarded.h" /* a comment
                that goes on */
            #endif
            #include "lib/once.h"  // again
            #include "guarded.h"
            #define X 1
            #include "twice.inc"
            #undef X
            #define X 2
            #include "twice.inc"
            const char* text = R"(
            #include "gone.h"
            )";
            """,
        "src/lib/once.h": '#pragma once\n#include "../guarded.h"\nint once;\n',
        "src/guarded.h": '#ifndef G\n#define G\n#include "lib/once.h"\nint guarded;\n#endif\n',
        "src/twice.inc": "int twice = X;\n",
    }
    inlined = cuda(files)
    wanted = preprocessed(Path("src/k.cu").read_text(), "-Isrc", *flags)
    assert preprocessed(inlined, *flags).split() == wanted.split()


def test_the_headers_of_libraries_stay(run):
    text = '#include <cuda.h>\n#include "cutlass/cutlass.h"\n#include "cuda_fp16.h"\n'
    files = {"src/k.cu": f"{text}#include <mine/a.h>\n", "inc/mine/a.h": "int a;\n"}
    names = run('CUDA = {{ embed("src/k.cu", include="inc") }}', files)
    assert names["CUDA"] == f"{text}int a;\n"


def test_knobs_arrive_as_macros(cuda):
    text = "#include <cub/cub.cuh>\n// FAST\nKIND x[BLOCK];\n"
    defined = "#define BLOCK 64\n#define KIND half\n"
    assert cuda({"src/k.cu": text}) == text.replace("// FAST", f"{defined}// FAST")
    own = "#define BLOCK (4 * 8) // why\nconstexpr bool FAST = false;\ntemplate <int KIND> f();\n"
    assert cuda({"src/k.cu": own}) == own.replace("(4 * 8)", "64").replace("false", "true")


def test_a_macro_has_one_value_unless_the_template_gives_it(project, run, workspace):
    by_shape = f"{KNOBS}shapes: [{{when: {{size: 8}}, block: 32}}]"
    project('CUDA = {{ embed("src/k.cu") }}', {"src/k.cu": "int x[BLOCK];\n"}, by_shape)
    with pytest.raises(UsageError, match=r"v.yaml:4: .* src/k.cu gets one value of it, as BLOCK"):
        load_variant("v", workspace)
    template = 'A = [{% for _, k in shapes %}{{ embed("src/k.cu", BLOCK=k.block) }},{% endfor %}]'
    sources = run(template, {}, by_shape)["A"]
    assert [source.split("\n")[0] for source in sources] == ["#define BLOCK 32", "#define BLOCK 64"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"src/kk.cu": ""}, r"v.py.j2:1: there is no file src/k.cu to embed. Did you mean 'kk.cu'"),
        (
            {"src/k.cu": '\n#include "a.h"', "src/a.h": '\n\n#include "b.h"'},
            r'^src/a.h:3: there is no header "b.h"',
        ),
        (
            {
                "src/k.cu": '#include "a.h"',
                "src/a.h": '#include "b.h"',
                "src/b.h": '\n#include "a.h"',
            },
            r"^src/b.h:2: a circular include: src/a.h -> src/b.h -> src/a.h",
        ),
        ({"src/k.cu": b"int a;\n// caf\xe9\n"}, r"^src/k.cu:2: this is not UTF-8"),
        ({"src/k.cu": "int a;\n".encode("utf-16")}, r"^src/k.cu:1: this is not UTF-8"),
        (
            {"src/k.cu": '#include "a.h"\n' * 200, "src/a.h": "x" * 10_000},
            r"^src/a.h:1: this makes more than 1,000,000 bytes",
        ),
    ],
)
def test_mistakes_name_the_file_and_line(cuda, files, message):
    with pytest.raises(UsageError, match=message):
        cuda(files)


def test_a_path_must_be_a_literal(run):
    with pytest.raises(UsageError, match=r"v.py.j2:2: embed takes one path in quotes"):
        run('\n{{ embed("src/" ~ kind) }}', {})


def test_an_edit_to_a_header_makes_the_submission_stale(project, workspace):
    project('{% include "part.j2" %}', {"templates/part.j2": 'A = {{ embed("src/k.cu") }}'})
    project('{% include "part.j2" %}', {"src/k.cu": '#include "a.h"', "src/a.h": "int a;"})
    api.render("v")
    before = load_variant("v", workspace).template.digest
    Path("src/a.h").write_text("int b;")
    assert list(api.render("v", check=True).files.values()) == ["stale"]
    assert load_variant("v", workspace).template.digest != before


def test_each_rendered_line_knows_its_origin(project, workspace):
    template = """\
        {# A comment
           of two lines. #}
        from __future__ import annotations
        {% for number in range(2) %}
        looped = {{ number }}
        {% endfor %}
        {{ table() }}
        CUDA = {{ embed("src/k.cu") }}
        {{ embed("src/host.py") }}
        last = 1
        """
    files = {
        "src/k.cu": 'int first[BLOCK];\n#include "a.h"\nint after;\n',
        "src/a.h": "#pragma once\n\n// upstream\n",
        "src/host.py": "from helper import (\n    helped,\n)\nhosted = helped\n",
        "src/helper.py": "\n\nhelped = 1\n",
    }
    project(template, files, f"{KNOBS}env: {{A: 1}}")
    target = resolve_target("v", workspace)
    lines = target.source.decode().split("\n")

    def origin(start):
        number = next(n for n, line in enumerate(lines, 1) if line.startswith(start))
        return str(target.origin_of(Place(str(target.path), number)))

    assert {start: origin(start) for start in ("looped = 1", "SETTINGS", "last")} == {
        "looped = 1": "templates/v.py.j2:5",
        "SETTINGS": "templates/v.py.j2:7",
        "last": "templates/v.py.j2:10",
    }
    starts = ("int first", "int after", "helped", "hosted", "#!POPCORN leaderboard")
    assert list(map(origin, starts)) == [
        *("src/k.cu:1", "src/k.cu:3", "src/helper.py:3", "src/host.py:4", "submissions/v.py:1")
    ]
    [banned] = check_upload(target)
    assert banned.places == (Place("src/a.h", 3),)
    assert banned.message.startswith("src/a.h:3: 'upstream' holds the banned word")
    number = lines.index("hosted = helped") + 1
    printed = f'File "submissions/v.py", line {number}, in f\nother/v.py:{number}'
    assert (
        target.relocated_text(printed) == f'File "src/host.py", line 4, in f\nother/v.py:{number}'
    )


MODULES = {
    "src/main.py": """\
        import os, shapes
        import lib.maths as maths
        from lib import *
        from counting import count, bump as step
        from kernels import custom_kernel, SCALE as FACTOR

        SCALE = 100

        def _helper(area):
            return shapes.area(area) + FACTOR

        def lazy():
            from shapes import area
            import counting
            return area(2), counting.count

        try:
            from shapes import _helper as borrowed
        except ImportError:
            borrowed = None

        step()
        RESULT = [
            _helper(3), custom_kernel(2), maths.sum([1]), sum([1, 2]), lazy(), count, borrowed(),
            public(), SCALE, os.sep, shapes.Tile.SCALE, shapes.TEXT, maths.sqrt(4),
        ]
        """,
    "src/shapes.py": '''\
        from __future__ import annotations
        from cmath import sqrt
        SCALE, r, n = 3, 1, 2
        def _helper(): return f"{SCALE!r:>{n}}\\n", r"é", sqrt(-1)
        def area(side, SCALE=SCALE): return side * side * SCALE
        class Tile:
            SCALE = SCALE + 1
        TEXT = f"""SCALE
            {[SCALE for SCALE in range(SCALE)]} é {[last := x for x in (r, n)]}
            {SCALE + last}"""
        if __name__ == "__main__":
            raise SystemExit("a self-test")
        ''',
    "src/kernels.py": """\
        SCALE = r = n = last = 7
        def _helper(x): return dict(SCALE=SCALE * x)
        def custom_kernel(data): return _helper(data)
        """,
    "src/counting.py": "count = 0\ndef bump():\n    global count\n    count += 1\n",
    "src/lib/__init__.py": "from . import maths\nfrom .maths import public\n__all__ = ['public']\n",
    "src/lib/maths.py": "from math import sqrt\ndef sum(x): return 5\ndef public(): return sum(0)",
}


def test_inlined_modules_do_what_python_does_with_them(run, workspace):
    names = run('{{ embed("src/main.py") }}\nSEEN = RESULT, custom_kernel(1)', MODULES)
    command = [sys.executable, "-B", "-c", "import main; print(ascii(main.RESULT))"]
    environment = os.environ | {"PYTHONPATH": "src"}
    wanted = subprocess.run(command, env=environment, text=True, capture_output=True, check=True)
    assert ascii(names["SEEN"][0]) == wanted.stdout.strip()
    assert names["SEEN"][1] == {"SCALE": 7}


def test_knobs_reach_a_module_and_a_shared_module_runs_once(run):
    files = {
        "src/a.py": "from log import CALLS\nBLOCK = -1  # a default\nA = BLOCK, KIND, TEXT",
        "src/b.py": "import log\nB = log.CALLS",
        "src/log.py": "import sys\nCALLS = [object()]",
    }
    template = 'TEXT = 1\n{{ embed("src/a.py") }}\nFIRST = CALLS\n{{ embed("src/b.py") }}\nA, B'
    names = run(template, files)
    assert names["A"] == (64, "half", 1)
    assert names["FIRST"] is names["B"]


def test_the_boards_modules_stay_imports(project, workspace):
    files = {
        "src/a.py": "from task import input_t\nimport triton",
        "task.py": "",
        "src/triton.py": "",
    }
    project('{{ embed("src/a.py") }}', files)
    assert render_source(load_variant("v", workspace), workspace).endswith(files["src/a.py"] + "\n")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            "import b",
            "\nimport a",
            r"^src/b.py:2: a circular import: src/a.py -> src/b.py -> src/a",
        ),
        ("\nfrom b import pda", "pad = 1", r"^src/a.py:2: src/b.py defines no 'pda'. Did you mean"),
        ("from .c import x", "", r"^src/a.py:1: there is no module \.c"),
        ("import b\nprint(b)", "", r"^src/a.py:2: 'b' is inlined"),
        ("import b\nb.x = 2", "x = 1", r"^src/a.py:2: 'b' is inlined"),
        ("import b", "\n\ndef f(:", r"^src/b.py:3: SyntaxError"),
        ("custom_kernel = 1", "\ncustom_kernel = 2", r"^src/b.py:2: src/a.py:1 defines 'custom_k"),
    ],
)
def test_mistakes_in_modules_name_the_file_and_line(run, first, second, message):
    with pytest.raises(UsageError, match=message):
        run(
            '{{ embed("src/a.py") }}\n{{ embed("src/b.py") }}',
            {"src/a.py": first, "src/b.py": second},
        )
