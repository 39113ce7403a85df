import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spritz.runtime import cache

SIZE, ROOM = 1000, 16


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SPRITZ_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT", ROOM * SIZE)
    return tmp_path


def fetch(key, read=Path.read_text):
    """Returns whether the file had to be made."""
    made, text = [], str(key).ljust(SIZE)
    assert cache.cached([str(key)], ".so", lambda path: made.append(path.write_text(text)), read) == text
    return bool(made)


def let_time_pass(folder):
    for path in folder.iterdir():
        os.utime(path, (0, path.stat().st_mtime - 10))


def test_the_least_recently_used_make_room(folder):
    fetch("favourite")
    for key in range(3 * ROOM):
        let_time_pass(folder)
        assert not fetch("favourite")
        assert fetch(key)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= cache.LIMIT
    assert not any(fetch(key) for key in range(3 * ROOM - ROOM // 2, 3 * ROOM))
    assert fetch(0)


def test_only_its_own_files_and_abandoned_builds_are_removed(folder):
    files = [folder / name for name in ("tuning.sqlite", f"{'a' * 32}.zip", "spritz-notes.txt")]
    for path in files:
        path.write_bytes(bytes(2 * cache.LIMIT))
    abandoned, foreign, under_way = folders = [
        folder / name for name in ("spritz-building-1", "building-2", "spritz-building-3")
    ]
    for path in folders:
        path.mkdir()
    for path in (*files, abandoned, foreign):
        os.utime(path, (0, 0))
    for key in range(2 * ROOM):
        fetch(key)
    assert all(path.exists() for path in (*files, foreign, under_way))
    assert not abandoned.exists()


def test_a_file_that_is_trimmed_just_before_it_is_read_is_made_again():
    fetch("key")
    mishaps = [Path.unlink]

    def read(path):
        while mishaps:
            mishaps.pop()(path)
        return path.read_text()

    assert fetch("key", read)


def test_many_users_of_a_full_cache_each_get_their_own_file():
    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(fetch, [*range(ROOM + 2)] * 10)))


def test_hits_never_list_the_folder_and_small_builds_seldom_do(monkeypatch):
    trims = []
    monkeypatch.setattr(cache, "_trim", trims.append)
    monkeypatch.setattr(cache, "LIMIT", 2000 * SIZE)
    assert all(fetch(key) for key in range(100))
    assert 0 < len(trims) < 20
    trims.clear()
    assert not any(fetch(key) for key in range(100))
    assert not trims
