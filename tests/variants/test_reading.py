import json
import time

import jsonschema
import pytest
import yaml

from harness.errors import UsageError
from harness.variants import load_variant, render_source
from harness.variants.model import SCHEMA_FILE
from harness.variants.schema import schema_text
from harness.workspace import BUNDLED

CLEAN = """problem: amd-mxfp4-mm
notes: Café
default:
  backend: triton-fused
  block_m: 32
shapes:
  - when: {m: [4, 8]}
    num_stages: 3
"""


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("defualt: {}", 2, "Did you mean 'default'?"),
        ("default:\n  blok_m: 16", 3, "Did you mean 'block_m'?"),
        ("default:\n  block_m: 16\n  block_m: 32", 4, "duplicate key 'block_m', first on line 3"),
        ("default:\n  block_n: 96", 3, "Nearest valid: 64, 128."),
        ("default:\n  block_m: true", 3, "block_m cannot be true"),
        ("default:\n  num_stages: 2.5", 3, "a whole number from 1 to 8"),
        ("default:\n  split_k: 0", 3, "a whole number from 1 to 1024 or max"),
        ("default:\n  split_k: 2", 3, "Nearest valid: 1, max."),
        ("default:\n  cache_modifier: .cs", 3, "cache_modifier cannot be .cs"),
        ("default:\n  b_layout: shuffled\n  block_k: 128", 4, "Nearest valid: 256."),
        ("default:\n  matrix_instr_nonkdim: 16\n  block_k: 64", 3, "Nearest valid: 32, 0."),
        ("default:\n  block_m:\u00a016\n  block_n: 64", 4, "no-break space"),
        ("default:\n  backend: triton-fsued", 3, "Did you mean 'triton-fused'?"),
        ("default:\n  backend: aiter-moe", 3, "no backend 'aiter-moe'"),
        ("default:\n  block_m:16", 2, "a space after each colon"),
        ("gpu: mi355x", 2, "Did you mean 'MI355X'?"),
        ("gpu: H100\ndefault: {backend: aiter-asm}", 3, "does not run on H100"),
        ("problem: amd-mxfp4", 1, "Did you mean 'amd-mxfp4-mm'?"),
        ("extends: base\nproblem: amd-moe-mxfp4", 2, "the parent base is for amd-mxfp4-mm"),
        ("problem: amd-mxfp4-mm", 1, "Set `backend` under `default`"),
        ("extends: bsae", 1, "Did you mean 'base'?"),
        ("notes: x\nextends: v", 2, "a cycle in `extends`: v -> v"),
        ("shapes:\n  - block_m: 16", 3, "a rule needs `when`"),
        ("shapes:\n  when: {m: 4}", 2, "takes a list"),
        ("shapes:\n  - when: {M: 4}", 3, "unknown key 'M'"),
        ("shapes:\n  - when: {seed: 15}", 3, "unknown key 'seed'"),
        ("shapes:\n  - when: {m: []}", 3, "can never match"),
        ("shapes:\n  - when: {m: '<1'}", 3, "can never match"),
        ("shapes:\n  - when: {k: '<64'}", 3, "can never match"),
        ("shapes:\n  - when: {k: 500}", 3, "k: 512, 1536, 2048, 7168"),
        ("shapes:\n  - when: {k: '=>512'}", 3, "one comparison"),
        ("shapes:\n  - when:\n      k: >=4096", 4, "Quote a comparison"),
        ("shapes:\n  - when: {m: 5}\n    blok_m: 4", 4, "Did you mean 'block_m'?"),
        ("shapes:\n  - when: {m: 4\n    block_m: 4\n", 3, "invalid YAML"),
        ("default:\n\tblock_m: 16", 3, "not tabs"),
        ("notes: |\n  fine\n  an upSTREAM fix", 4, "refuses any file that holds"),
        ("env:\n  A: 1\n  STREAM_K: 1", 4, "refuses any file that holds"),
        ("env:\n  A=B: 1", 3, "cannot name an environment variable"),
        ('env:\n  A: "x\\0"', 3, "control character"),
        ("env:\n  A: [1]", 3, "takes a single value"),
        ("notes: !!python/name:os.system", 2, "YAML tag"),
        ("notes: a\n---\nnotes: b", 4, "second `---` document"),
        ("notes: &a [*a]", 2, "no finished value"),
        ("tune:\n  block_n: [64, 100]", 3, "Nearest valid: 64, 128."),
        ("tune:\n  tile: [32x128]", 3, "no backend in use has a knob 'tile'"),
        ("tune:\n  block_n: []", 3, "needs values"),
        ("knobs: {block: 1}", 2, "the knobs of a `template`"),
    ],
)
def test_a_mistake_names_its_line_and_remedy(refusal, text, line, words):
    message = refusal(text)
    assert message.startswith(f"variants/v.yaml:{line}: ")
    assert words in message


def test_a_cycle_through_paths_is_found(write, refusal):
    write("extends: ../variants/v.yaml", "other")
    assert "v -> other -> v" in refusal("extends: other")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("32", '"32"').replace("[4, 8]", "['4', 08]").encode(),
        f"---\n{CLEAN}---\n".encode(),
        CLEAN.replace("  block_m: 32", "  <<: {block_m: 32, backend: aiter-asm}").encode(),
    ],
)
def test_a_file_as_saved_gives_the_clean_result(workspace, load, content):
    path = workspace.root / "mes variantes é.yaml"
    path.write_bytes(content)
    expected = render_source(load(CLEAN), workspace)
    assert render_source(load_variant(path, workspace), workspace) == expected


def test_another_encoding_is_named(workspace):
    (workspace.variants / "v.yaml").write_bytes(CLEAN.encode("cp1252"))
    with pytest.raises(UsageError, match=r"v\.yaml:2: .*UTF-8"):
        load_variant("v", workspace)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("#" * 300_000, "262,144 bytes", id="size"),
        pytest.param("notes: " + "[" * 200 + "]" * 200, "16 levels", id="depth"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
            "20,000 values",
            id="aliases",
        ),
        pytest.param(
            "shapes:\n"
            + "".join(f"- when: {{{k}: {64 * i}}}\n" for k in "mnk" for i in range(1, 30)),
            "more than 256 parts",
            id="overlaps",
        ),
    ],
)
def test_a_limit_refuses_at_once(refusal, text, words):
    start = time.process_time()
    assert words in refusal(text)
    assert time.process_time() - start < 2


def test_the_committed_schema_is_current():
    committed = (BUNDLED / "variants" / SCHEMA_FILE).read_text("utf-8")
    assert committed == schema_text(), "run: python -m harness.variants.schema"


def test_the_schema_takes_the_bundled_variants_and_refuses_mistakes():
    validator = jsonschema.Draft202012Validator(json.loads(schema_text()))
    for path in (BUNDLED / "variants").glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_bytes()))
    for mistake in (
        {"defualt": {}},
        {"default": {"block_n": 100}},
        {"shapes": [{"block_n": 64}]},
        {"tune": {"block_n": [100]}},
    ):
        assert not validator.is_valid(mistake)
