"""Looks a program's plan up, or makes and stores it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TypeVar

import lect
from lect_kernel import cache
from lect_kernel.compiler.backend import Backend
from lect_kernel.compiler.bufferize.accessors import Plan
from lect_kernel.compiler.pipeline import make_plan
from lect_kernel.plan_cache.code_version import Uncacheable, code_version
from lect_kernel.plan_cache.entries import Entry
from lect_kernel.plan_cache.programs import check_size, text_of
from lect_kernel.plan_cache.stored_plan import StoredPlan, write_plan

T = TypeVar("T")

log = logging.getLogger("lect.timing")


def with_cached_plan(
    program: lect.Program,
    optimize: Callable[[], lect.Program],
    backend: Backend,
    load: Callable[[Plan], T],
) -> T:
    """Calls `load` with the plan for `optimize()`, from the cache if it has that of `program`.

    The passes must depend on nothing of the backend but its name and its machine.
    """
    ctx = program.ir_context
    try:
        check_size(program)
        if logging.getLogger("lect.passes").isEnabledFor(logging.DEBUG):
            raise Uncacheable("the passes are being logged")
        with lect.PassTimer.logged("plan cache: lookup"):
            version, text = code_version(ctx), text_of(program)
            machine = vars(backend.machine) | {"features": sorted(backend.machine.features)}
            key = ["plan", version, text.digest(), backend.name, repr(machine)]
            payload = cache.fetch(key)
        if payload is not None:
            try:
                return load(StoredPlan(Entry(payload), program, text))
            except lect.ParseError as error:  # The parser has limits that the passes lack.
                raise Uncacheable(f"the plan does not parse: {error.message}") from None
    except Uncacheable as reason:
        log.info("the plan cache is not used: %s", reason)
        key = []
    plan = make_plan(optimize(), backend)
    if key:
        try:
            with lect.PassTimer.logged("plan cache: storing the plan"):
                if code_version(ctx) == version:  # A plugin may have failed, or been edited.
                    write_plan(key, plan, text)
        except Uncacheable as reason:
            log.info("the plan is not stored: %s", reason)
    return load(plan)
