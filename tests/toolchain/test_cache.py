import os
import random
import subprocess
import sys

import pytest

from regfit.toolchain import cache

KEY = cache.key("a")

WRITER = """
import random
from regfit.toolchain import cache
data = random.Random(0).randbytes(200_000)
for turn in range(10**9):
    cache.store(cache.key("a"), data)
    assert cache.load(cache.key("a")) == data
    if turn == 5:
        print("busy", flush=True)
"""


@pytest.fixture(autouse=True)
def _empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("REGFIT_CACHE_DIR", str(tmp_path / "é cache"))


def test_keys_keep_their_parts_apart():
    assert len({cache.key("ab", "c"), cache.key("a", "bc"), cache.key("abc"), cache.key("abc", "")}) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-5],
        lambda data: bytes(len(data)),
        lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:],
    ],
    ids=["empty", "truncated", "zeroed", "one bit"],
)
def test_a_damaged_entry_is_a_miss_and_heals(damage):
    data = random.Random(0).randbytes(1000)
    cache.store(KEY, data)
    path = cache.directory() / KEY
    path.write_bytes(damage(path.read_bytes()))
    assert cache.load(KEY) is None
    cache.store(KEY, data)
    assert cache.load(KEY) == data


def test_an_entry_under_another_name_is_a_miss():
    cache.store(KEY, b"data")
    (cache.directory() / KEY).rename(cache.directory() / cache.key("b"))
    assert cache.load(cache.key("b")) is None


def test_an_unusable_folder_is_a_miss(tmp_path):
    (tmp_path / "é cache").write_text("a file, so that not even root can write below it")
    cache.store(KEY, b"data")
    assert cache.load(KEY) is None


def test_turning_it_off_stops_reads_and_writes(monkeypatch):
    cache.store(KEY, b"old")
    monkeypatch.setenv("REGFIT_NO_CACHE", "1")
    cache.store(KEY, b"new")
    assert cache.load(KEY) is None
    monkeypatch.setenv("REGFIT_NO_CACHE", "0")
    assert cache.load(KEY) == b"old"


def test_the_size_is_bounded_and_only_unused_entries_go(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1 << 20)
    rng = random.Random(0)
    cache.store(KEY, b"in use")
    foreign, abandoned = cache.directory() / "notes.txt", cache.directory() / f"{KEY}.{'0' * 16}.tmp"
    for path in (foreign, abandoned):
        path.touch()
        os.utime(path, (0, 0))
    for number in range(400):
        cache.store(cache.key(str(number)), rng.randbytes(10_000))
        assert cache.load(KEY) == b"in use"
        assert sum(path.stat().st_size for path in cache.directory().iterdir()) <= cache.MAX_BYTES
    assert foreign.exists()
    assert not abandoned.exists()


def test_eight_processes_share_an_entry_and_are_killed_at_work():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) for _ in range(8)]
    try:
        assert [writer.stdout.readline() for writer in writers] == [b"busy\n"] * 8
        assert [writer.poll() for writer in writers] == [None] * 8
    finally:
        for writer in writers:
            writer.kill()
        for writer in writers:
            writer.communicate()
    assert cache.load(KEY) == random.Random(0).randbytes(200_000)
