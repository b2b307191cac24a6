import textwrap

import pytest

from harness.errors import UsageError
from harness.variants import load_variant
from harness.workspace import Workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "variants").mkdir()
    return Workspace()


@pytest.fixture
def write(workspace):
    """Save a variant. Unless it says otherwise, it extends `base`, on its first line."""

    def save(text, name="v"):
        text = textwrap.dedent(text).lstrip("\n")
        if "problem:" not in text and "extends:" not in text:
            text = f"extends: base\n{text}"
        path = workspace.variants / f"{name}.yaml"
        path.write_bytes(text.encode())
        return path

    save("problem: amd-mxfp4-mm\ndefault: {backend: triton-fused, block_k: 512}\n", "base")
    return save


@pytest.fixture
def load(workspace, write):
    return lambda text, name="v": load_variant(write(text, name), workspace)


@pytest.fixture
def refusal(load):
    def message(text):
        with pytest.raises(UsageError) as caught:
            load(text)
        return str(caught.value)

    return message
