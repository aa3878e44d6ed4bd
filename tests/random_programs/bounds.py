"""How far a target may be from the reference: the rules of docs/numerics.md, as ball arithmetic.

Each element of each value gets a radius. At 0 a target must give that very number, zeros with their
sign. Infinity leaves it free: it is the result of a comparison too close to call, say.
"""

import itertools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

import lect
from lect import sizes
from random_programs.scans import enclose_recurrence, recurrence

LIBRARY_ULPS = 4
BLOCKED_SUM_ROUNDINGS = 64  # However long the sum is.
WINOGRAD_GROWTH = 600  # How much its three transforms can magnify, in both dimensions together.


class Ball(NamedTuple):
    centre: np.ndarray
    radius: np.ndarray

    @property
    def wide(self):
        return self.centre.astype(np.float64)

    @property
    def may_be_zero(self):
        """Where it is uncertain whether an element is zero, or what sign it has."""
        return (self.radius > 0) & (self.radius >= np.abs(self.wide))

    @property
    def is_free(self):
        return np.isinf(self.radius)


def is_float(array):
    return array.dtype.kind in "fV"


def enclose(program, inputs):
    """A ball around the reference's result, for each output. It refuses what the reference does."""
    program, symbols = program.clone(), {}
    lect.apply_passes(program, ["decompose"])
    lect.match_shapes({name: v.type for name, v in program.inputs.items()}, inputs, symbols)
    return _enclose_block(program.main.block, list(map(_exact, inputs)), {}, symbols)


def _enclose_block(block, arguments, outer, symbols):
    balls, symbols = outer | dict(zip(block.arguments, arguments, strict=True)), dict(symbols)
    _learn_sizes(block.arguments, arguments, symbols)
    *ops, terminator = block
    for op in ops:
        operands = [balls[value] for value in op.operands]
        if op.has(lect.ConstantLike):
            balls[op.result] = _exact(op.result.constant)
        elif assertion := op.interface(lect.AssertionLike):
            _require([assertion], symbols)
        elif op.definition is recurrence:
            with np.errstate(all="ignore"):
                keywords = recurrence.keywords(op)
                balls[op.result] = Ball(*enclose_recurrence(*operands, **keywords))
        elif op.regions:
            rule = {"nn.if": _branch, "nn.loop": _loop}[op.name]
            results = rule(op, operands, balls, symbols)
            _learn_sizes(op.results, results, symbols)
            balls.update(zip(op.results, results, strict=True))
        else:
            _require(op.definition.instance(op).conditions(), symbols)
            if op.name == "nn.nonzero":
                _certain(operands[0])
            with np.errstate(all="ignore"):
                kernel = op.ir_context.kernels("reference").select(op)
                balls[op.result] = _Call(op, kernel, operands, symbols).ball()
    return [balls[value] for value in terminator.operands]


def _learn_sizes(values, balls, symbols):
    types = {str(at): value.type for at, value in enumerate(values)}
    lect.match_shapes(types, [ball.centre for ball in balls], symbols)


def _certain(ball):
    """Where a decision could go either way, nothing after it has a bound."""
    if ball.radius.any():
        raise lect.LectError("rounding may change what the program does")
    return ball.centre


def _branch(op, operands, balls, symbols):
    return _enclose_block(op.regions[0 if _certain(*operands) else 1].block, [], balls, symbols)


def _loop(op, operands, balls, symbols):
    (count, goes_on, *state), rows = operands, []
    while _certain(goes_on) and len(rows) < _certain(count):
        arguments = [_exact(np.array(len(rows), np.int64)), *state]
        goes_on, *given = _enclose_block(op.regions[0].block, arguments, balls, symbols)
        state = given[: len(state)]
        rows.append(given[len(state) :])
    if rows:
        columns = zip(*rows, strict=True)
        return [*state, *(Ball(*map(np.stack, zip(*c, strict=True))) for c in columns)]
    types = [value.type for value in op.regions[0].block.terminator.operands[1 + len(state) :]]
    shapes = [[0, *(max(n, 0) for n in _bound(type.shape, symbols))] for type in types]
    empty = map(np.empty, shapes, [type.element_type.dtype for type in types])
    return [*state, *map(_exact, empty)]


def _require(conditions, symbols):
    for condition in conditions:
        if sizes.evaluate(condition.size, symbols) < 0:
            raise lect.LectError(condition.message)


def _exact(array):
    return Ball(array, np.zeros(array.shape))


class _Call:
    """One primitive on its operands. Calling it runs its NumPy kernel on other arrays."""

    def __init__(self, op, kernel, operands, symbols):
        self.op, self.name, self.operands = op, op.name.removeprefix("nn."), operands
        self.keywords = {k: _bound(v, symbols) for k, v in op.definition.keywords(op).items()}
        self.kernel = kernel
        (self.result,) = lect.run_on_host(op, kernel, [x.centre for x in operands], symbols)
        # Indices are not numbers to bound: they stay as they are in every call.
        self.indices = [operands.pop(1)] if self.name.startswith(("gather", "scatter")) else []
        self.limits = ml_dtypes.finfo(self.result.dtype) if is_float(self.result) else None

    def __call__(self, *arrays):
        arrays = [arrays[0], *[x.centre for x in self.indices], *arrays[1:]]
        arguments = self.op.definition.arguments(self.op, [np.asarray(a) for a in arrays])
        return np.asarray(self.kernel.fn(*arguments, **self.keywords)).astype(np.float64)

    def ball(self):
        rule = RULES.get(self.name, _pointwise)
        if not self.result.size or not self.operands:
            return _exact(self.result)
        is_lost = any(x.is_free.any() for x in self.indices)
        radius = np.broadcast_to(np.inf if is_lost else rule(self), self.result.shape)
        radius = np.where(np.isnan(radius), np.inf, radius)
        if self.limits:  # What is about to overflow may do so, or not.
            beyond = ~(np.abs(self.result.astype(np.float64)) + radius <= float(self.limits.max))
            return Ball(self.result, np.where(beyond & (radius > 0), np.inf, radius))
        return Ball(self.result, np.where(radius > 0, np.inf, 0.0))

    def ulps(self, count, of):
        return count * (float(self.limits.eps) * np.abs(of) + float(self.limits.smallest_subnormal))

    def reached_by(self, marks):
        """Which elements of the result depend on a marked element of an operand."""
        return np.isnan(self(*[np.where(mark, np.nan, 0.0) for mark in marks]))


def _bound(value, symbols):
    if isinstance(value, tuple):
        return tuple(_bound(item, symbols) for item in value)
    return sizes.evaluate(value, symbols) if isinstance(value, lect.Dim) else value


def _distance(a, b):
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))


def _is_ordinary(x):
    return np.isfinite(x) & (x != 0)


def _anywhere(masks):
    return np.any(np.broadcast_arrays(*masks), axis=0)


ROUNDED = {"add", "subtract", "multiply", "divide", "sqrt", "floor_divide", "remainder", "fmod"}
LIBRARY = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "erf", "sin", "cos", "tan"),
    *("asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
}
# The corners of a box bound a function only where it has no pole, jump or turn inside.
IRREGULAR = {
    "divide": lambda a, b: b.may_be_zero,
    "equal": lambda a, b: (
        (a.radius + b.radius > 0) & ~(np.abs(a.wide - b.wide) > a.radius + b.radius)
    ),
    "copysign": lambda a, b: np.isnan(b.wide),
    "bitcast": lambda x: (x.radius > 0) | np.isnan(x.wide),
    "tan": lambda x: (x.radius > 0) & (2 * x.radius >= np.abs(np.cos(x.wide))),
    **dict.fromkeys(("sin", "cos"), lambda x: x.radius > 0.5),
    **dict.fromkeys(("remainder", "fmod", "floor_divide"), lambda a, b: a.radius + b.radius > 0),
    "power": lambda a, b: (a.radius + b.radius > 0) & (a.wide <= a.radius),
    "atan2": lambda a, b: (a.radius + b.radius > 0) & (np.abs(a.wide) <= a.radius),
}
IRREGULAR["not_equal"] = IRREGULAR["equal"]


def _pointwise(call):
    operands, name = call.operands, call.name
    free = _anywhere([x.is_free for x in operands])
    if not is_float(operands[0].centre):
        return np.where(free, np.inf, 0)
    if name in IRREGULAR:
        free = free | IRREGULAR[name](*operands)
    if name == "cast" and call.result.dtype == bool:
        free = free | operands[0].may_be_zero
    if name == "bitcast":
        return np.where(free, np.inf, 0)
    precise, radius = call(*[x.wide for x in operands]), 0.0
    is_inexact = _anywhere([x.radius > 0 for x in operands])
    for corner in itertools.product(*map(_ends, operands)) if is_inexact.any() else ():
        radius = np.maximum(radius, _distance(call(*corner), precise))
    if name in ("sin", "cos"):
        radius = radius + operands[0].radius ** 2
    if call.limits:
        result = call.result.astype(np.float64)
        is_ordinary = _is_ordinary(result)
        rounds = (_distance(result, precise) != 0) | (is_inexact & np.isfinite(result))
        # In float64 there is no telling whether a result is exact.
        if name in LIBRARY or (name in ROUNDED and call.result.dtype == np.float64):
            rounds = rounds | is_ordinary
        if name == "multiply":  # Fused into a sum, a product neither overflows nor underflows.
            a, b = (_is_ordinary(x.wide) for x in operands)
            rounds = rounds | (a & b & ~is_ordinary)
        ulps = LIBRARY_ULPS + 1 if name in LIBRARY else 1
        radius = radius + np.where(rounds, call.ulps(ulps, np.abs(result) + radius), 0)
        if name == "exp":  # It may be an `exp_or_zero` that was decomposed.
            least = float(_carrier(call).tiny) * 2.0**26 * 1.001
            radius = np.where(result - radius < least, np.maximum(radius, result), radius)
    return np.where(free, np.inf, radius)


def _ends(x):
    """The lowest and the highest that the elements can be."""
    return [
        np.where(x.radius > 0, np.nextafter(x.wide + sign * x.radius, sign * np.inf), x.wide)
        for sign in (-1, 1)
    ]


def _select(call):
    condition, a, b = call.operands
    return np.where(condition.is_free, np.inf, call(condition.centre, a.radius, b.radius))


def _movement(call):
    return call(*[x.radius for x in call.operands])


def _extreme(call):
    low, high = (call(*corner) for corner in zip(*map(_ends, call.operands), strict=True))
    result = call.result.astype(np.float64)
    radius = np.maximum(_distance(low, result), _distance(high, result)) if call.limits else 0
    is_inexact = call.reached_by([x.radius > 0 for x in call.operands])
    if call.limits:  # A zero may have the other sign.
        radius = radius + np.where(is_inexact & (result == 0), call.ulps(1, 0), 0)
    return np.where(call.reached_by([x.is_free for x in call.operands]), np.inf, radius)


def _search(call):
    (x,) = call.operands
    keepdims = call.keywords.get("keepdims", True)
    return x.radius.max(call.keywords["axis"], keepdims=keepdims)


def _accumulation(terms, most_roundings=math.inf):
    """For sums of products, in any order. `terms` tells from the operands how many there are."""

    def rule(call):
        operands = call.operands
        free = call.reached_by([x.is_free for x in operands])
        if not call.limits:
            return np.where(free, np.inf, 0)
        magnitudes = [np.where(np.isfinite(x.wide), np.abs(x.wide), 0) for x in operands]
        radii = [np.where(x.is_free, 0, x.radius) for x in operands]
        largest = call(*map(np.add, magnitudes, radii))
        carrier = _carrier(call)
        count = terms(call, *[x.centre for x in operands]) + 1
        rounding = min(count, most_roundings) * carrier.eps * largest
        rounding = rounding + count * float(carrier.smallest_subnormal)
        radius = largest - call(*magnitudes) + rounding + call.ulps(1, largest)
        free = free | (largest * count > float(carrier.max))  # A mean is a sum first.
        if "prod" in call.name:  # Some order of the factors may leave the range on the way.
            (size,), (slack,) = magnitudes, radii
            free = free | (call(np.maximum(size + slack, 1)) > carrier.max)
            free = free | (call(np.where(size > 0, np.minimum(size, 1), 1)) < carrier.tiny)
        # An infinity or a NaN among the terms decides the result, unless it meets a doubtful zero.
        is_decided = ~np.isfinite(
            call(*[np.where(np.isfinite(x.wide), 0, x.wide) for x in operands])
        )
        doubtful = call.reached_by([x.may_be_zero for x in operands])
        return np.where(free | (is_decided & doubtful), np.inf, np.where(is_decided, 0, radius))

    return rule


def _scatter(call):
    reduction = call.keywords["reduction"]
    rule = {"none": _movement, "max": _extreme, "min": _extreme}.get(reduction)
    return (rule or _accumulation(lambda call, x, updates: updates.size))(call)


def _convolution(call):
    radius = _accumulation(lambda call, x, w, *bias: math.prod(w.shape[1:]))(call)
    x, w = call.operands[:2]
    steps = {call.keywords["groups"], *(call.keywords["strides"] or ())}
    steps.update(call.keywords["dilations"] or ())
    if w.centre.shape[2:] != (3, 3) or steps != {1} or min(w.centre.shape[:2]) < 16:
        return radius
    # Winograd mixes a whole patch of the input with a whole filter, their infinities included.
    planes, filters = ((np.abs(v.wide) + v.radius).max((2, 3), initial=0) for v in (x, w))
    largest = WINOGRAD_GROWTH * np.einsum("nc,oc->no", planes, filters)[..., None, None]
    carrier = _carrier(call)
    rounding = (w.centre.shape[1] + 20) * (carrier.eps * largest + float(carrier.tiny))
    peak = WINOGRAD_GROWTH * max(planes.max(), filters.max())
    return np.where(np.maximum(largest, peak) < carrier.max, radius + rounding, np.inf)


def _carrier(call):
    return np.finfo(np.float64 if call.result.dtype == np.float64 else np.float32)


def _reduction(call):
    most = math.inf if call.name == "reduce_prod" else BLOCKED_SUM_ROUNDINGS
    return _accumulation(lambda call, x: x.size // call.result.size, most)(call)


def _scan(call):
    """A long line is accumulated in f64, which gains nothing for a result in f64."""
    most = math.inf if call.result.dtype == np.float64 else BLOCKED_SUM_ROUNDINGS
    return _accumulation(lambda call, x: x.shape[call.keywords["axis"]], most)(call)


RULES = {
    "select": _select,
    "nonzero": lambda call: 0.0,
    **dict.fromkeys(("reshape", "transpose", "broadcast_to", "slice", "concat", "pad"), _movement),
    **dict.fromkeys(("gather", "gather_elements", "gather_nd"), _movement),
    **dict.fromkeys(("scatter_elements", "scatter_nd"), _scatter),
    **dict.fromkeys(("reduce_max", "reduce_min", "max_pool"), _extreme),
    **dict.fromkeys(("argmax", "argmin", "argsort"), _search),
    **dict.fromkeys(("reduce_sum", "reduce_mean", "reduce_prod"), _reduction),
    **dict.fromkeys(("cumsum", "cumprod"), _scan),
    "avg_pool": _accumulation(
        lambda call, x: math.prod(call.keywords["kernel"]), BLOCKED_SUM_ROUNDINGS
    ),
    "matmul": _accumulation(lambda call, a, b: a.shape[-1]),
    "conv": _convolution,
    "conv_transpose": _accumulation(lambda call, x, w, *bias: w.size // max(w.shape[1], 1)),
}
