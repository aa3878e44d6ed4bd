"""Recurrences for random programs: one op made with `kernel.scan`, and its meaning as a loop."""

import ml_dtypes
import numpy as np

import lect
import lect_kernel as kernel
from lect import Tensor

RULES = ("linear", "delayed", "overtaken")


class Random(lect.Dialect):
    name = "random"


@Random.op
def recurrence(
    a: Tensor, b: Tensor, start: Tensor, *, rule: str, axis: int, reverse: bool
) -> Tensor:
    """For operands of one type, of which `start` lacks the axis.

    linear      h = a * h + b
    delayed     the same with the b of the step before, which a padded read gives
    overtaken   h = b wherever a is greater than all before it, and a second value carries those
    """

    def linear(h, *at):
        return a[at] * h + b[at]

    def delayed(h, *at):
        before = (*at[:axis], at[axis] + (1 if reverse else -1), *at[axis + 1 :])
        return a[at] * h + kernel.padded(b)[before]

    def overtaken(carried, *at):
        is_greater = a[at] > carried[1]
        return np.where(is_greater, b[at], carried[0]), np.where(is_greater, a[at], carried[1])

    options = {"axis": axis, "reverse": reverse, "dtype": a.dtype}
    if rule == "overtaken":
        return kernel.scan(a.shape, overtaken, initial=(start, start), **options)[0]
    return kernel.scan(a.shape, linear if rule == "linear" else delayed, initial=start, **options)


def enclose_recurrence(a, b, start, *, rule, axis, reverse):
    """The centre and the radius of its result, from the balls of its operands."""
    dtype = a.centre.dtype
    wide = np.float64 if dtype.kind in "fV" else dtype

    def steps(array):
        return np.moveaxis(array, axis, 0)[:: -1 if reverse else 1]

    centre, radius = np.empty(a.centre.shape, wide), np.empty(a.centre.shape)
    a, b = (list(zip(steps(x.centre.astype(wide)), steps(x.radius), strict=True)) for x in (a, b))
    if rule == "delayed" and b:
        b = [tuple(map(np.zeros_like, b[0])), *b[:-1]]
    walk = _overtaken if rule == "overtaken" else _linear
    for t, state in enumerate(walk(a, b, start.centre.astype(wide), start.radius, dtype)):
        steps(centre)[t], steps(radius)[t] = state
    return centre.astype(dtype), np.where(np.isnan(radius), np.inf, radius)


def _linear(factors, terms, h, radius, dtype):
    for (a, a_radius), (b, b_radius) in zip(factors, terms, strict=True):
        if dtype.kind in "iu":
            h, radius = a * h + b, radius + a_radius + b_radius
            yield h, radius
            continue
        carrier, own = np.finfo("f8" if dtype == "f8" else "f4"), ml_dtypes.finfo(dtype)
        product = (abs(a) + a_radius) * (abs(h) + radius)
        largest = product + abs(b) + b_radius
        radius = abs(a) * radius + a_radius * (abs(h) + radius) + b_radius
        radius = radius + _rounding(largest, carrier, count=2)
        h = a * h + b
        yield h, radius + _rounding(abs(h) + radius, own)


def _rounding(magnitude, limits, count=1):
    error = count * (float(limits.eps) * magnitude + float(limits.smallest_subnormal))
    return np.where(magnitude + error < float(limits.max), error, np.inf)


def _overtaken(keys, values, h, radius, dtype):
    greatest, is_in_doubt = h, radius > 0
    for (a, a_radius), (b, b_radius) in zip(keys, values, strict=True):
        is_greater, is_in_doubt = a > greatest, is_in_doubt | (a_radius > 0)
        h, radius = np.where(is_greater, b, h), np.where(is_greater, b_radius, radius)
        greatest = np.where(is_greater, a, greatest)
        yield h, np.where(is_in_doubt, np.inf, radius)
