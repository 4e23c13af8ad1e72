"""Machine code on disk."""

import os

import pytest

import autobatch
from autobatch.engines.native import disk_cache, jit
from benchmarks.workloads import scalar


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOBATCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disk_cache, "_LEAST_SECONDS", 0)
    return tmp_path / "cache"


def test_a_program_is_compiled_once_and_a_changed_one_again(folder, monkeypatch):
    def scaled(factor):
        return autobatch.batch(lambda n: scalar.collatz(n) * factor)([6, 7]).tolist()

    assert scaled(3) == [24, 48]
    made, make = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda *args: made.append(args) or make(*args))
    assert scaled(3) == [24, 48] and not made
    assert scaled(5) == [40, 80] and made
    assert {x.stat().st_mode & 0o077 for x in (folder, *folder.iterdir())} == {0}


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"old", b"odd")),
        lambda path: path.chmod(0o666),
    ],
)
def test_a_damaged_or_unprotected_file_is_replaced(folder, spoil):
    disk_cache.cached("recipe", lambda: b"old code")
    spoil(*folder.iterdir())
    assert disk_cache.cached("recipe", lambda: b"new code") == b"new code"
    assert disk_cache.cached("recipe", lambda: b"unused") == b"new code"


def test_the_oldest_files_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_BYTES", 2500)
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(9000))
    for recipe in "abcd":
        disk_cache.cached(recipe, lambda: bytes(1000))
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert len([*folder.iterdir()]) == 3 and (folder / "notes.txt").exists()
    assert [len(disk_cache.cached(x, lambda: b"new")) for x in "dcb"] == [1000, 1000, 3]


def test_a_folder_that_cannot_be_made_is_harmless(folder):
    folder.write_text("a file is in the way")
    assert disk_cache.cached("recipe", lambda: b"code") == b"code"
