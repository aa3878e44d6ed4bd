"""Remembers the program that a file was converted to, so that it is converted once."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

import lect
from lect_kernel import cache
from lect_kernel.plan_cache.code_version import Uncacheable, code_version
from lect_kernel.plan_cache.entries import Entry, EntryWriter
from lect_kernel.plan_cache.programs import Array, DeferredProgram, ProgramText, check_size

log = logging.getLogger("lect.timing")


def cached_program(
    path: Path, ctx: lect.IrContext, options: Sequence[str], convert: Callable[[], lect.Program]
) -> lect.Program:
    """What `convert()` gives, for a reader that depends only on `options` and on files.

    Those are `path` and the program's `source.files`. Weights stay in them.
    """
    start, program = time.time(), None
    try:
        version, own = code_version(ctx), _map(path)
        # Other files are found from the path as it is given, or from where its links lead.
        places = str(path), os.path.abspath(path), os.path.realpath(path)
        key = ["file", version, lect.files.fingerprint(own), *places, *options]
        payload = cache.fetch(key)
        if payload is not None and (known := _read(Entry(payload), own, ctx)) is not None:
            return known
        with lect.PassTimer.logged("converting the file"):
            program = convert()
        check_size(program)
        files = [own, *map(_map, program.source.files)]
        text = ProgramText.of(program)
        text.check_round_trip(ctx)
        if _changed_since(start, [path, *program.source.files]) or code_version(ctx) != version:
            raise Uncacheable("a file changed while it was read")
    except Uncacheable as reason:
        log.info("the conversion of %s is not cached: %s", path, reason)
        return convert() if program is None else program
    writer = EntryWriter(files)
    others = zip(
        map(str, program.source.files), map(lect.files.fingerprint, files[1:]), strict=True
    )
    writer.write(key, program=writer.program(text), files=list(others))
    deferred = DeferredProgram(ctx, text, program.module)
    deferred.source = program.source
    return deferred


def _read(entry: Entry, own: Array, ctx: lect.IrContext) -> lect.Program | None:
    paths = tuple(Path(name) for name, _ in entry.header["files"])
    others = list(map(_map, paths))
    if list(map(lect.files.fingerprint, others)) != [known for _, known in entry.header["files"]]:
        return None
    entry.bind([own, *others])
    program = DeferredProgram(ctx, entry.program(entry.header["program"]))
    program.source = replace(program.source, files=paths)
    return program


def _map(path: Path) -> Array:
    with suppress(OSError):  # The reader has the better message.
        if path.is_file():  # Opening a pipe would wait for ever.
            return np.frombuffer(lect.files.map_file(path), np.uint8)
    raise Uncacheable(f"{path} cannot be mapped")


def _changed_since(start: float, paths: Sequence[Path]) -> bool:
    try:
        return any(status.st_ctime > start for p in paths for status in (p.stat(), p.lstat()))
    except OSError:
        return True
