import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import cache

KIB = 1024
DAMAGES = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "emptied": lambda file: file.write_bytes(b""),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "removed": Path.unlink,
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KETTLE_CACHE_DIR", str(tmp_path / "cache"))


def built(key, made, content=b"code"):
    def fill(folder):
        made.append(key)
        (folder / "library.so").write_bytes(content)

    return cache.folder(cache.section("native"), key, fill)


@pytest.mark.parametrize("name", ["library.so", ".manifest"])
@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_build_is_made_again(name, damage):
    made = []
    assert built("key", made) == built("key", made)
    damage(built("key", made) / name)
    assert (built("key", made) / "library.so").read_bytes() == b"code"
    assert made == ["key", "key"]


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_triton_is_not_given_a_kernel_with_a_damaged_file(damage, monkeypatch):
    from harness.offtarget.triton_cache import CheckedCache

    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache.section("triton")))
    entry = CheckedCache("key")
    group = {name: entry.put(b"code", name) for name in ("kernel.cubin", "kernel.json")}
    entry.put_group("kernel.json", group)
    assert entry.get_group("kernel.json") == group
    damage(Path(group["kernel.cubin"]))
    assert entry.get_group("kernel.json") is None


def test_a_build_is_made_again_when_a_file_that_it_read_changes(tmp_path):
    header, made = tmp_path / "header.h", []

    def fill(folder):
        made.append(shutil.copy(header, folder))
        return [header]

    def build():
        return cache.folder_from_files(cache.section("native"), "key", fill)

    header.write_text("1")
    first = build()
    assert (build(), len(made)) == (first, 1)
    header.write_text("22")
    assert (build() / "header.h").read_text() == "22"
    assert build() != first  # what is linked from it goes by its path


def test_all_sections_share_one_bound_and_the_longest_unused_go(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1024 * KIB)
    launch, old, used = cache.section("launches") / "key", built("old", []), built("used", [])
    cache.write(launch, b"outcome")
    for entry in (launch, old, used):
        os.utime(entry, (1, 1))
    built("used", [])
    large = built("large", [], bytes(2048 * KIB))
    assert [x.exists() for x in (launch, old, used, large)] == [False, False, True, True]


def test_runs_at_once_build_once():
    made = []
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: built("key", made), range(8)))) == 1
    assert made == ["key"]


def test_a_home_that_cannot_be_written_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    for name in ("KETTLE_CACHE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "file/home"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file/triton"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    variables = cache.environment()
    assert built("key", []).is_relative_to(variables["KETTLE_CACHE_DIR"])
    assert Path(variables["HOME"]).is_dir()
    assert Path(variables["TRITON_CACHE_DIR"]).is_relative_to(cache.root())
    assert variables["XDG_DATA_HOME"] == str(tmp_path / "file/home/.local/share")
