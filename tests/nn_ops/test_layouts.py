"""The conversion between layouts, and select on lazy variables."""

import itertools

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import check_op, random_tensor

LAYOUTS = "NCHW", "NHWC", "NC4HW4"


def stored(image, layout):
    if layout != "NC4HW4":
        return np.moveaxis(image, 1, -1) if layout == "NHWC" else image
    blocked = np.zeros((len(image), (image.shape[1] + 3) // 4, *image.shape[2:], 4), image.dtype)
    for channel in range(image.shape[1]):
        blocked[:, channel // 4, ..., channel % 4] = image[:, channel]
    return blocked


@pytest.mark.parametrize(("source", "to"), list(itertools.product(LAYOUTS, LAYOUTS)))
def test_every_conversion(source, to, target):
    for shape in (2, 7, 3, 5), (3, 8), (1, 0, 2):
        image = random_tensor(shape, "int16")
        convert = lect.jit(nn.convert_layout.function, target=target)
        converted = convert(stored(image, source), source=source, to=to, channels=shape[1])
        np.testing.assert_array_equal(converted, stored(image, to), strict=True)


def test_awkward_shapes_are_blocked_too():
    check_op(nn.convert_layout, random_tensor((2, 5, 3)), to="NC4HW4", rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shape", "channels", "message"),
    [
        ((1, 2, 3, 4), 4, "do not make 2 blocks"),
        ((1, 2, 3, 4), 9, "do not make"),
        ((1, 2, 3), 8, "last axis"),
    ],
)
def test_wrong_blocks_are_refused(shape, channels, message):
    with pytest.raises(lect.LectError, match=message):
        nn.convert_layout(np.zeros(shape), source="NC4HW4", to="NCHW", channels=channels)


@pytest.mark.parametrize("shape", [(1,), (2,), (1, 1, 1, 1), (1, 2, 3, 1), (2, 3, 4, 5)])
def test_select_with_full_and_single_operands(shape, target):
    random = np.random.default_rng(0)
    for shapes in set(itertools.product([shape, (1,)], repeat=3)):
        dtypes = "int32", "float32", "float32"
        c, a, b = (
            lect.expr.input(s, t, target=target) for s, t in zip(shapes, dtypes, strict=True)
        )
        picked = nn.select(c, a, b)
        for condition in (0, -7, random.integers(-1, 2, c.shape)):
            bits = [random.integers(0, 2**32, x.shape, np.uint32) for x in (a, b)]
            c.set(np.full(c.shape, condition, np.int32))
            a.set(bits[0].view(np.float32))
            b.set(bits[1].view(np.float32))
            np.testing.assert_array_equal(picked.read().view(np.uint32), np.where(c.read(), *bits))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("condition", ["bool", "uint8", "int64"])
def test_select_keeps_every_bit(dtype, condition, target):
    a = lect.expr.input((1 << 16,), dtype, target=target)
    width = 8 * a.dtype.itemsize
    bits = np.arange(1 << 16, dtype=f"uint{width}") << (width - 16) | (width > 16)
    mask = (random_tensor(bits.shape, "bool") * (256 if condition == "int64" else 2)).astype(
        condition
    )
    a.set(bits.view(a.dtype))
    picked = nn.select(mask, a, a[::-1]).read()
    np.testing.assert_array_equal(picked.view(bits.dtype), np.where(mask, bits, bits[::-1]))
