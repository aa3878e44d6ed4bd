"""The compile cache: whatever happens to the disk, at worst it builds again."""

import errno
import os
import subprocess
import sys

import pytest

from lect_kernel import cache
from lect_kernel.cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LECT_CACHE_DIR", str(tmp_path))
    return tmp_path


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def put(key, payload):
    return cached([key], lambda: payload)


@pytest.mark.parametrize("payload", [b"code", b""])
def test_an_entry_is_built_once(payload):
    assert (put("key", payload), put("key", b"other")) == (payload, payload)


def test_keys_differ_by_where_their_parts_end():
    assert cached(["ab", "c"], lambda: b"1") != cached(["a", "bc"], lambda: b"2")


def test_an_error_in_building_reaches_the_caller_and_stores_nothing(folder):
    with pytest.raises(FileNotFoundError):
        cached(["key"], (folder / "absent").read_bytes)
    assert files(folder) == []


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b + b"!", lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    put("key", b"old")
    [entry] = files(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert (put("key", b"new"), put("key", b"newer")) == (b"new", b"new")


def test_an_entry_under_another_name_is_refused(folder):
    put("a", b"a"), put("b", b"b")
    first, second = files(folder)
    first.write_bytes(second.read_bytes())
    assert (put("a", b"a"), put("b", b"b")) == (b"a", b"b")


def test_everything_is_private(folder):
    put("key", b"code")
    assert {path.stat().st_mode & 0o077 for path in folder.rglob("*")} == {0}


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_what_others_can_write_is_not_trusted(folder, depth):
    put("key", b"planted")
    [entry] = files(folder)
    [entry, *entry.parents][depth].chmod(0o777)
    assert put("key", b"built") == b"built"


def test_the_default_folder_is_the_users(folder, monkeypatch):
    monkeypatch.delenv("LECT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(folder))
    put("key", b"code")
    [entry] = files(folder)
    assert "lect" in entry.relative_to(folder).parts


def test_a_folder_that_cannot_be_made_only_costs_a_build(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("LECT_CACHE_DIR", str(folder / "file"))
    assert (put("key", b"1"), put("key", b"2")) == (b"1", b"2")


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_write_leaves_nothing(folder, monkeypatch, code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", fail)
    assert put("key", b"code") == b"code"
    assert files(folder) == []


def test_the_size_is_bounded_and_entries_in_use_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 256 * 3 * 4096)
    put("hot", b"hot")
    [hot] = files(folder)
    foreign = hot.with_name("notes.txt")
    foreign.touch()
    for number in range(1500):
        put(str(number), bytes(4000))
        assert put("hot", b"rebuilt") == b"hot"
    put("huge", bytes(cache.MAX_BYTES))
    assert cache.MAX_BYTES / 2 < sum(f.stat().st_size for f in files(folder)) <= cache.MAX_BYTES
    assert foreign.exists()


def test_large_entries_have_a_bound_of_their_own(folder, monkeypatch, caplog):
    monkeypatch.setattr(cache, "MAX_BYTES", 8 << 20)
    put("small", b"code")
    for key in "abc":
        put(key, bytes(3 << 20))
    assert [cache.fetch([key]) is not None for key in ("small", *"abc")] == [
        True,
        False,
        True,
        True,
    ]
    assert not caplog.messages
    put("huge", bytes(9 << 20))
    assert caplog.messages == ["an entry of 9 MiB is too large for the compile cache"]


def python(script):
    prelude = "import os\nfrom lect_kernel.cache import cached\n"
    return subprocess.Popen([sys.executable, "-c", prelude + script])


def test_a_writer_killed_in_mid_write_leaves_no_entry():
    script = "os.replace = lambda *_: os.kill(os.getpid(), 9)\ncached(['key'], lambda: b'lost')"
    assert python(script).wait() == -9
    assert (put("key", b"new"), put("key", b"newer")) == (b"new", b"new")


def test_racing_processes_read_only_whole_entries():
    script = """
for n in range(200):
    payload = bytes([n]) * 50_000
    assert cached([str(n)], lambda: payload) == payload
"""
    assert [racer.wait() for racer in [python(script) for _ in range(3)]] == [0, 0, 0]
