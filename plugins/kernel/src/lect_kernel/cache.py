"""The compile cache: bytes on disk under the digest of a key.

Entries are machine code that will be run, so the folder is used only if nobody but the user can
write to it. Whatever else goes wrong with the disk, the worst outcome is building again.
"""

from __future__ import annotations

import hashlib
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
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# An entry, or what a killed writer left of one. Nothing else is ever deleted.
_OUR_FILE = re.compile(r"[0-9a-f]{64}(\..+\.part)?|\.lect-[0-9a-f]{16}\.tmp")


def cached(key: Sequence[str], build: Callable[[], bytes]) -> bytes:
    """The bytes stored under `key`, from `build()` if there are none.

    `key` must hold everything that the result depends on: source, processor and versions.
    """
    return cached_together([key], lambda missing: [build()])[0]


def cached_together(
    keys: Sequence[Sequence[str]], build: Callable[[list[int]], Sequence[bytes]]
) -> list[bytes]:
    """As `cached` for each key, with one call of `build` for the positions of all that miss."""
    entries = [_entry(key) for key in keys]
    stored = {at: _read(entry) for at, entry in enumerate(entries) if entry}
    payloads = {at: payload for at, payload in stored.items() if payload is not None}
    if missing := [at for at in range(len(keys)) if at not in payloads]:
        for at, payload in zip(missing, build(missing), strict=True):
            payloads[at] = payload
            if entry := entries[at]:
                with suppress(OSError):
                    _write(entry, payload)
    return [payloads[at] for at in range(len(keys))]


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


def _checksum(entry: Path, payload: bytes) -> bytes:
    """Covers the name too, so that one entry copied over another counts as damage."""
    return hashlib.sha256(entry.name.encode() + payload).digest()


def _read(entry: Path) -> bytes | None:
    try:
        with entry.open("rb") as file:
            # Asked of the open file, as its folder could have been swapped since it was checked.
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(entry, payload):
        return None
    with suppress(OSError):
        os.utime(entry)  # Eviction goes by last use.
    return payload


def _write(entry: Path, payload: bytes) -> None:
    """Rename a whole entry into place. There is no sync: the checksum catches a power cut."""
    room = MAX_BYTES // _SHARDS - _on_disk(_CHECKSUM_BYTES + len(payload))
    if room < 0:
        return
    _evict(entry.parent, room)
    entry.unlink(missing_ok=True)  # A refused entry must not pass on its permissions.
    with lect.files.atomic_write(entry, sync=False) as draft:
        draft.path.touch(0o600)
        draft.path.write_bytes(_checksum(entry, payload) + payload)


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
