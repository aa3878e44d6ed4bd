"""The ways in which a random program grows. Each takes the draft, and gives new tensors."""

import numpy as np

import lect
import lect_integer as integer
import lect_nn_ops as nn
from random_programs import scans

MOVES = {}


def move(weight):
    def register(function):
        MOVES[function] = weight
        return function

    return register


def grow(draft, moves=MOVES):
    """Tries moves until one suits the tensors that it draws."""
    block = lect.Builder.current().block
    while True:
        last, tensors, inputs = block.last, list(draft.tensors), draft.block.arguments
        state = list(draft.state)
        try:
            made = draft.choices(list(moves), list(moves.values()))[0](draft)
            made = list(made) if isinstance(made, tuple) else [made]
            shapes = [x.shape for x in (*made, *draft.tensors)]
            is_possible = all(draft.known(extent) >= 0 for shape in shapes for extent in shape)
            if is_possible and max(map(draft.count, shapes)) <= 4 * draft.most_elements:
                draft.tensors += made
                return made
        except lect.LectError:
            pass
        while block.last is not last:
            block.last.erase()
        draft.tensors, draft.state, draft.block.arguments = tensors, state, inputs


def _table(**names_by_kinds):
    return [(name, kinds) for kinds, names in names_by_kinds.items() for name in names.split()]


UNARY = _table(
    iuf="negative absolute sign floor ceil trunc rint relu relu identity",
    biu="invert",
    f="isnan isinf sqrt exp exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh sigmoid silu gelu softplus softsign mish elu selu celu "
    "leaky_relu hard_sigmoid hard_swish",
)
BINARY = _table(
    iuf="add subtract multiply " * 5 + "floor_divide remainder fmod power prelu",
    f="divide divide divide copysign atan2",
    iu="trunc_divide left_shift right_shift",
    biu="bitwise_and bitwise_or bitwise_xor",
    biuf="maximum minimum maximum minimum equal not_equal less less_equal greater greater_equal",
)
REDUCTIONS = _table(
    iuf="reduce_sum reduce_sum reduce_prod", f="reduce_mean", biuf="reduce_max reduce_min"
)


@move(12)
def unary(draft):
    name, kinds = draft.choice(UNARY)
    return getattr(nn, name)(draft.operand(kinds))


@move(24)
def binary(draft):
    name, kinds = draft.choice(BINARY)
    x = draft.operand(kinds)
    return getattr(nn, name)(*draft.sample([x, draft.peer(x)], 2))


@move(4)
def select(draft):
    x = draft.operand()
    condition = draft.peer(x, draft.dtype("bbbiu"), grow=False)
    return nn.select(condition, *draft.sample([x, draft.peer(x)], 2))


@move(5)
def cast(draft):
    x = draft.operand()
    y = nn.cast(x, to=draft.dtype("biiuuf"))
    return nn.cast(y, to=draft.choice([x.dtype, draft.dtype()])) if draft.chance(0.5) else y


@move(0.5)
def bitcast(draft):
    x = draft.operand("iuf")
    return nn.bitcast(
        x, to=draft.choice("iuf" if x.dtype.itemsize > 1 else "iu") + str(x.dtype.itemsize)
    )


@move(6)
def transpose(draft):
    x = draft.operand(ranks=range(2, 5))
    return nn.transpose(x, axes=draft.sample(range(x.ndim), x.ndim))


@move(6)
def reshape(draft):
    x = draft.operand()
    factors = [factor for extent in x.shape for factor in _factors(extent)]
    if draft.chance(0.3):
        draft.shuffle(factors)
    shape = [1] * draft.randint(1, 4)
    for factor, axis in zip(
        factors, sorted(draft.choices(range(len(shape)), k=len(factors))), strict=True
    ):
        shape[axis] *= factor
    return nn.reshape(x, shape=shape)


def _factors(extent):
    small = next(
        (p for p in (2, 3, 5) if isinstance(extent, int) and extent > p and extent % p == 0), 0
    )
    return [small, *_factors(extent // small)] if small else [extent]


@move(5)
def slice_(draft):
    x = draft.operand(ranks=range(1, 5))

    def part(extent):
        if draft.chance(0.4):
            return slice(None)
        reach = draft.known(extent) // 3 + 1
        ends = [
            draft.choice([None, draft.randrange(reach)]),
            draft.choice([None, -draft.randint(1, reach)]),
        ]
        step = draft.choice([1, 1, 1, -1, -1, 2, 3, -2, 5])
        return slice(*(ends if step > 0 else ends[::-1]), step)

    return x[tuple(map(part, x.shape))]


@move(2)
def broadcast(draft):
    x = draft.operand(ranks=range(4))
    if draft.chance(0.3):
        return nn.tile(x, repeats=[draft.randint(1, 3) for _ in x.shape])
    shape = [draft.extent() if extent == 1 else extent for extent in x.shape]
    return nn.broadcast_to(x, shape=draft.shape(draft.randint(0, 1)) + shape)


@move(4)
def concat(draft):
    x = draft.operand(ranks=range(1, 5))
    axis, parts = draft.axis(x), [x]
    for _ in range(draft.randint(1, 3)):
        shape = list(x.shape)
        shape[axis] = draft.extent()
        alike = [y for y in draft.tensors if y.type is x.type] or [x]
        parts.append(draft.choice(alike) if draft.chance(0.5) else draft.new(shape, x.dtype))
    return nn.concat(*draft.sample(parts, len(parts)), axis=axis)


@move(1.5)
def split(draft):
    x = draft.operand(ranks=range(1, 5))
    axis = draft.axis(x)
    first = x.shape[axis] // draft.randint(2, 3)
    return nn.split(x, sizes=[first, x.shape[axis] - first], axis=axis)


@move(3)
def pad(draft):
    x = draft.operand(ranks=range(1, 5))
    mode = draft.choice(["constant", "constant", "reflect", "edge", "wrap"])
    value = draft.new([], x.dtype, 0.7) if mode == "constant" and draft.chance(0.5) else None
    pads = draft.choices([0, 0, 0, 0, 1, 1, 2, 5, -1], k=2 * x.ndim)
    return nn.pad(x, value, pads=pads, mode=mode)


def _indices(draft, shape, extent):
    """Indices in range, counted from the front or from the end."""
    limit = lect.constant(extent, draft.choice([np.int32, np.int64]))
    inside = nn.remainder(draft.new(shape, limit.dtype), limit)
    return inside - limit if draft.chance(0.3) else inside


@move(3)
def gather(draft):
    x = draft.operand(ranks=range(1, 4))
    axis = draft.axis(x)
    if draft.chance(0.15):
        return nn.gather_nd(x, _indices(draft, [draft.extent(), 1], x.shape[0]))
    if draft.chance(0.4):
        return nn.gather_elements(x, _indices(draft, x.shape, x.shape[axis]), axis=axis)
    return nn.gather(x, _indices(draft, draft.shape(draft.randint(0, 2)), x.shape[axis]), axis=axis)


@move(3)
def update(draft):
    """In place, unless a later move reads the operand."""
    return draft.choice([scattered, written])(draft, draft.operand("iuf", range(1, 4)))


def written(draft, x):
    axis, shape = draft.axis(x), list(x.shape)
    shape[axis] = x.shape[axis] // draft.randint(1, 4)
    start = (x.shape[axis] - shape[axis]) // draft.randint(1, 3)
    if draft.chance(0.3):
        part = nn.slice_(x, starts=[0] * x.ndim, shape=shape, steps=[1] * x.ndim)
    else:
        part = draft.new(shape, x.dtype)
    return nn.update_slice(x, part, start=start, axis=axis)


def scattered(draft, x):
    axis, reduction = draft.axis(x), draft.choice(["none", "none", "add", "max", "min"])
    if draft.chance(0.3):
        rows = draft.extent()
        indices, updates = _indices(draft, [rows, 1], x.shape[0]), [rows, *x.shape[1:]]
        return nn.scatter_nd(x, indices, draft.new(updates, x.dtype), reduction=reduction)
    indices, updates = _indices(draft, x.shape, x.shape[axis]), draft.new(x.shape, x.dtype)
    return nn.scatter_elements(x, indices, updates, axis=axis, reduction=reduction)


@move(2)
def rearrange(draft):
    x = draft.operand(ranks=range(2, 5))
    axis = draft.axis(x)
    return draft.choice(
        [
            lambda: nn.channel_shuffle(x, groups=draft.choice(_factors(x.shape[axis])), axis=axis),
            lambda: nn.trilu(x, k=draft.randint(-2, 2), upper=draft.chance(0.5)),
            lambda: nn.convert_layout(x, to=draft.choice(["NHWC", "NC4HW4"])),
        ]
    )()


@move(10)
def reduce(draft):
    name, kinds = draft.choice(REDUCTIONS)
    x = draft.operand(kinds)
    return getattr(nn, name)(x, axes=draft.axes(x), keepdims=draft.chance(0.6))


@move(1.5)
def long_sum(draft):
    """Thousands of terms, of one sign or repeating, so that rounding errors do not cancel."""
    length = draft.randint(1000, 8000)
    if draft.chance(0.5):
        shape = [draft.randint(1, 3) for _ in range(draft.randint(0, 2))]
        axis = draft.randint(0, len(shape))
        x = draft.new([*shape[:axis], length, *shape[axis:]], draft.dtype("f"), 0) + 100.1
    else:
        x = draft.operand("f", range(1, 4))
        axis = draft.randrange(x.ndim)
        times = max(1, 4 * length // draft.count(x.shape))
        x = nn.tile(x, repeats=[times if a == axis else 1 for a in range(x.ndim)])
    axes = sorted({axis, draft.randrange(x.ndim)})
    return draft.choice(
        [
            lambda: nn.reduce_sum(x, axes=axes),
            lambda: nn.reduce_mean(x, axes=axes, keepdims=True),
            lambda: nn.reduce_max(nn.softmax(x, axes=axes), axes=axes),
            lambda: np.var(x, axis=tuple(axes)),
            lambda: np.moveaxis(nn.cumsum(x, axis=axis), axis, 0)[::97],
        ]
    )()


@move(3)
def along_lines(draft):
    x = draft.operand("iuf", range(1, 5))
    axis, first, second = draft.axis(x), draft.chance(0.5), draft.chance(0.5)
    return draft.choice(
        [
            lambda: nn.argmax(x, axis=axis, keepdims=first, last=second),
            lambda: nn.argmin(x, axis=axis, keepdims=first, last=second),
            lambda: nn.cumsum(x, axis=axis, exclusive=first, reverse=second),
            lambda: nn.cumprod(x, axis=axis, exclusive=first, reverse=second),
            lambda: nn.sort(x, axis=axis, descending=first),
            lambda: nn.top_k(x, k=draft.randint(1, 3), axis=axis, largest=first),
        ]
    )()


@move(4)
def scan(draft):
    """A recurrence, often with a consumer of a kind that may join its kernel."""
    b = draft.operand("iuf", range(1, 5))
    axis, reverse = draft.randrange(b.ndim), draft.chance(0.3)
    a = draft.peer(b, grow=False)
    if b.element_type.kind == "f" and draft.chance(0.7):  # Or else long lines would overflow.
        a = nn.softsign(a)
    others = b.shape[:axis] + b.shape[axis + 1 :]
    start = draft.new([1 if draft.chance(0.3) else n for n in others], b.dtype)
    a, start = nn.broadcast_to(a, shape=b.shape), nn.broadcast_to(start, shape=others)
    h = scans.recurrence(a, b, start, rule=draft.choice(scans.RULES), axis=axis, reverse=reverse)
    consumers = [
        lambda: h,
        lambda: h * draft.peer(h, grow=False),
        lambda: nn.reduce_sum(h * draft.peer(h, grow=False), axes=draft.axes(h)),
        lambda: h - nn.reduce_max(h, axes=draft.axes(h), keepdims=True),
        lambda: h[(slice(None),) * axis + (slice(1) if reverse else slice(-1, None),)] + 1,
    ]
    return tuple(consumer() for consumer in draft.sample(consumers, draft.randint(1, 2)))


@move(5)
def normalize(draft):
    x = draft.operand("f", range(1, 5))
    if draft.chance(0.3):
        return nn.layer_norm(x, *[draft.peer(x, grow=False) for _ in range(2)], axes=draft.axes(x))
    if x.ndim > 1 and draft.chance(0.2):
        layout, axis = draft.choice([("NCHW", 1), ("NHWC", -1)])
        vectors = [draft.new([x.shape[axis]], x.dtype) for _ in range(4)]
        return nn.batch_norm_train(x, *vectors, layout=layout)
    op = draft.choice([nn.softmax, nn.softmax, nn.log_softmax, nn.norm, nn.rms_norm])
    return op(x, axes=draft.axes(x))


@move(4)
def matmul(draft):
    a = draft.operand("iufff", range(2, 5))
    batch = [1 if draft.chance(0.3) else n for n in a.shape[draft.randint(0, a.ndim - 2) : -2]]
    if draft.chance(0.15):
        b = a.mT
    elif draft.chance(0.3):
        b = draft.new([*batch, draft.extent(), a.shape[-1]], a.dtype, 0.5).mT
    else:
        b = draft.new([*batch, a.shape[-1], draft.extent()], a.dtype, 0.5)
    return nn.matmul(a, b) if draft.chance(0.8) else nn.matmul(b.mT, a.mT)


@move(1)
def quantized(draft):
    if draft.chance(0.5):
        a = draft.operand(ranks=range(2, 4)).astype(draft.choice([np.uint8, np.int8]))
        b = draft.new([a.shape[-1], draft.extent()], draft.choice([np.uint8, np.int8]), 0.6)
        zeros = [draft.new([], x.dtype, 0.5) if draft.chance(0.5) else None for x in (a, b)]
        return integer.matmul(a, b, *zeros)
    x = draft.operand("f")
    scale, zero = draft.new([], x.dtype, 0.7), draft.new([], draft.choice([np.uint8, np.int8]), 0.7)
    return integer.dequantize(integer.quantize(x, scale, zero, to=zero.dtype), scale, zero)


@move(1)
def attention(draft):
    query = draft.operand("f", range(2, 5))
    *batch, queries, depth = query.shape
    keys = draft.extent()
    key, value = (draft.new([*batch, keys, n], query.dtype) for n in (depth, draft.extent()))
    mask = draft.new([draft.choice([1, queries]), keys], query.dtype) if draft.chance(0.5) else None
    if draft.chance(0.5):
        return nn.attention(query, key, value, mask, scale=0.25)
    scores = nn.multiply(nn.matmul(query, key.mT), 0.25)
    return nn.matmul(nn.softmax(scores if mask is None else nn.add(scores, mask)), value)


@move(3)
def window(draft):
    x = draft.operand("f", range(3, 6))
    rank = x.ndim - 2
    kernel = [draft.randint(1, min(4, draft.known(n) + 1)) for n in x.shape[2:]]
    geometry = {
        "strides": draft.choices([1, 1, 2, 3], k=rank),
        "pads": [draft.randint(0, k // 2) for k in kernel * 2],
        "dilations": draft.choices([1, 1, 1, 2], k=rank),
    }
    channels = x.shape[1]
    if draft.chance(0.5) or not isinstance(channels, int) or not channels:
        pool = draft.choice([nn.max_pool, nn.avg_pool])
        return pool(x, kernel=kernel, ceil_mode=draft.chance(0.3), **geometry)
    groups = draft.choice([1, 1, channels, _factors(channels)[0]])
    outputs = draft.choice([1, 1, 2, 5, 16, 19]) * groups
    bias = draft.new([outputs], x.dtype, 0.7) if draft.chance(0.5) else None
    if draft.chance(0.2):
        w = draft.new([channels, outputs // groups, *kernel], x.dtype, 0.7)
        return nn.conv_transpose(x, w, bias, groups=groups, **geometry)
    w = draft.new([outputs, channels // groups, *kernel], x.dtype, 0.7)
    return nn.conv(x, w, bias, groups=groups, **geometry)


@move(1)
def layer(draft):
    """A convolution as networks have them, with channels enough for the specialised kernels."""
    channels, side = draft.choice([3, 8, 16, 19, 32]), draft.choice([1, 3, 3, 3, 5])
    images = [x for x in draft.tensors if x.ndim == 4 and isinstance(x.shape[1], int)]
    if images and draft.chance(0.7):
        x = images[-1].astype(np.float32)
    else:
        x = draft.new([draft.choice([1, 1, 2]), channels, draft.extent(), draft.extent()], "f4", 0)
    groups = draft.choice([1, 1, 1, x.shape[1] or 1])
    outputs = groups if groups > 1 else draft.choice([5, 16, 24, 35])
    w = draft.new([outputs, x.shape[1] // groups, side, side], x.dtype, 0.9)
    strides, pads = [draft.choice([1, 1, 2])] * 2, [side // 2] * 4
    bias = draft.new([outputs], x.dtype, 0.9)
    y = nn.conv(x, w, bias, groups=groups, strides=strides, pads=pads)
    if draft.chance(0.6):
        return y
    scale, shift, mean, spread = (draft.new([outputs], x.dtype, 1) for _ in range(4))
    return nn.batch_norm(y, scale, shift, mean, abs(spread))
