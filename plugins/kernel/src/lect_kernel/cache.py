"""The compile cache: bytes on disk under the digest of a key.

Entries are machine code that will be run, so the folder is used only if nobody but the user can
write to it. Whatever else goes wrong with the disk, the worst outcome is building again.
"""

from __future__ import annotations

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import lect

MAX_BYTES = 512 * 1024 * 1024

# Entries are spread over 256 shards by their digest's first byte. Each shard keeps to its part of
# the bound, so a write lists a few dozen files and never the whole cache.
_SHARDS = 256
# An entry that would take most of a shard goes into this folder, which has a bound of its own.
_LARGE = "large"
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# An entry, or what a killed writer left of one. Nothing else is ever deleted.
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\..+\.part)?|\.lect-[0-9a-f]{16}\.tmp")


log = logging.getLogger("lect.cache")


def fetch(key: Sequence[str]) -> bytes | None:
    """The bytes stored under `key`, if there are any."""
    entry = _entry(key)
    if entry is None:
        return None
    payload = _read(entry)
    return _read(_among_large(entry)) if payload is None else payload


def store(key: Sequence[str], parts: Sequence[bytes | memoryview]) -> None:
    """Stores the parts end to end, if the disk lets it."""
    if entry := _entry(key):
        with suppress(OSError):
            _write(entry, parts)


def cached(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, from `build()` if there are none.

    `key` must hold everything that the result depends on: source, processor and versions.
    """
    payload = fetch(key)
    if payload is None:
        store(key, [payload := build()])
    return payload


def _entry(key: Sequence[str]) -> Path | None:
    """Where `key` is stored, or None if there is no private place for it."""
    digest = hashlib.sha256()
    for part in key:
        text = part.encode(errors="surrogatepass")
        digest.update(len(text).to_bytes(8, "little") + text)
    name = digest.hexdigest()
    try:
        root = _root()
        shard = root / name[:2]
        return shard / name if _make_private(root) and _make_private(shard) else None
    except (OSError, RuntimeError):  # The latter: a user without a home folder.
        return None


def _among_large(entry: Path) -> Path:
    return entry.parent.with_name(_LARGE) / entry.name


def _root() -> Path:
    if chosen := os.environ.get("LECT_CACHE_DIR"):
        # A folder of our own inside it, since the chosen one may be shared, as /tmp is.
        return Path(chosen).expanduser() / f"code-{os.geteuid()}"
    if sys.platform == "darwin":
        caches = Path.home() / "Library" / "Caches"
    else:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return caches / "lect" / "code"


def _make_private(folder: Path) -> bool:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return _is_private(folder.stat())


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _checksum(entry: Path, parts: Sequence[bytes | memoryview]) -> bytes:
    """Covers the name too, so that one entry copied over another counts as damage."""
    digest = hashlib.sha256(entry.name.encode())
    for part in parts:
        digest.update(part)
    return digest.digest()


def _read(entry: Path) -> bytes | None:
    try:
        with entry.open("rb", buffering=0) as file:
            # Asked of the open file, as its folder could have been swapped since it was checked.
            if not _is_private(os.fstat(file.fileno())) or not _is_private(entry.parent.stat()):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(entry, [payload]):
        return None
    with suppress(OSError):
        os.utime(entry)  # Eviction goes by last use.
    return payload


def _write(entry: Path, parts: Sequence[bytes | memoryview]) -> None:
    """Rename a whole entry into place. There is no sync: the checksum catches a power cut."""
    size, bound = _on_disk(_CHECKSUM_BYTES + sum(map(len, parts))), MAX_BYTES // _SHARDS
    if size > MAX_BYTES:
        log.warning("an entry of %d MiB is too large for the compile cache", size >> 20)
        return
    if size > bound // 2:
        entry, bound = _among_large(entry), MAX_BYTES
        if not _make_private(entry.parent):
            return
    _evict(entry.parent, bound - size)
    entry.unlink(missing_ok=True)  # A refused entry must not pass on its permissions.
    with lect.files.atomic_write(entry, sync=False) as draft:
        draft.path.touch(0o600)
        with draft.path.open("wb") as file:
            file.writelines([_checksum(entry, parts), *parts])


def _evict(shard: Path, room: int) -> None:
    """Delete all but the most recently used files that fit in `room` bytes."""
    files = []
    for path in shard.iterdir():
        if _OUR_FILE.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another process is evicting too.
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        room -= _on_disk(size)
        if room < 0:
            path.unlink(missing_ok=True)


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES
