"""The CPU's convolution and pooling kernels, against the reference in float64."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect import testing


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def compiled(function, shape, dtype=np.float32, **options):
    """Sizes that are given as names are dynamic."""
    sizes = [lect.sizes.symbol(n) if isinstance(n, str) else n for n in shape]
    type = lect.IrContext.instance().foundation.tensor_type(sizes, dtype)
    return lect.compile(lect.trace(lambda x: function(x), type), **options)


def agree(op, shape, *weights, declared=None, **attributes):
    run = compiled(lambda x: op(x, *weights, **attributes), declared or shape[0])
    for extents in shape:
        x = normal(*extents, seed=1)
        expected = op(*(a.astype(np.float64) for a in (x, *weights)), **attributes)
        testing.assert_relative_error(run(x), expected, 1e-5)


CONVOLUTIONS = {
    "pointwise": ((2, 19, 5, 7), (70, 19, 1, 1), {}),
    "strided pointwise": ((1, 16, 7, 8), (48, 16, 1, 1), {"strides": [2, 2]}),
    "image": ((1, 3, 17, 15), (24, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
    "uneven": ((2, 9, 8, 9), (5, 9, 2, 3), {"pads": [0, 3, 2, 1], "dilations": [3, 2]}),
    "grouped": ((1, 20, 6, 5), (68, 10, 3, 1), {"groups": 2, "strides": [1, 2]}),
    "line": ((2, 12, 300), (130, 12, 7), {"dilations": [5], "pads": [15, 15]}),
    "volume": ((1, 8, 4, 5, 6), (17, 8, 3, 2, 3), {"pads": [1, 0, 1, 1, 0, 1]}),
    "depthwise": ((2, 21, 6, 7), (21, 1, 3, 3), {"groups": 21, "pads": [1, 1, 1, 1]}),
    "strided depthwise": (
        (1, 32, 9, 8),
        (32, 1, 5, 5),
        {"groups": 32, "strides": [2, 2], "pads": [2, 2, 2, 2]},
    ),
    "dilated depthwise": ((1, 9, 150), (9, 1, 4), {"groups": 9, "dilations": [2], "pads": [7, 0]}),
    "multiplied depthwise": ((1, 8, 5, 5), (24, 1, 3, 3), {"groups": 8}),
    "winograd": ((2, 32, 19, 22), (64, 32, 3, 3), {"pads": [1, 1, 1, 1]}),
    "ragged winograd": ((1, 35, 13, 14), (70, 35, 3, 3), {"pads": [0, 2, 1, 0]}),
    "small winograd": ((1, 128, 7, 7), (144, 128, 3, 3), {"pads": [1, 1, 1, 1]}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name):
    shape, filters, attributes = CONVOLUTIONS[name]
    agree(nn.conv, [shape], normal(*filters), normal(filters[0]), **attributes)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_of_any_size(name):
    shape, filters, attributes = CONVOLUTIONS[name]
    declared = ["batch", shape[1], *"dhw"[: len(shape) - 2]]
    shapes = [shape, (3, shape[1], *(n + 3 for n in shape[2:])), (0, *shape[1:])]
    agree(nn.conv, shapes, normal(*filters), declared=declared, **attributes)


TRANSPOSED = {
    "upsampling": ((1, 16, 21), (16, 12, 20), {"strides": [10], "pads": [5, 5]}),
    "uneven": ((2, 9, 4, 5), (9, 7, 3, 3), {"strides": [2, 2], "output_padding": [1, 0]}),
    "gaps": ((1, 8, 4, 3), (8, 3, 2, 5), {"strides": [3, 2], "pads": [-1, 2, 0, 1], "groups": 2}),
    "dilated": ((1, 10, 6, 5), (10, 4, 3, 2), {"dilations": [2, 1], "strides": [1, 2]}),
    "depthwise": ((1, 18, 9), (18, 1, 3), {"strides": [2], "groups": 18, "pads": [1, 0]}),
}


@pytest.mark.parametrize("is_dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TRANSPOSED)
def test_transposed_convolution(name, is_dynamic):
    shape, filters, attributes = TRANSPOSED[name]
    bias = normal(filters[1] * attributes.get("groups", 1))
    declared = [*shape[:-1], "length"] if is_dynamic else shape
    agree(nn.conv_transpose, [shape], normal(*filters), bias, declared=declared, **attributes)


POOLS = {
    "overlapping": ((2, 9, 10, 21), {"kernel": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    "overhanging": ((1, 8, 7, 16), {"kernel": [3, 2], "strides": [2, 2], "ceil_mode": True}),
    "line": ((1, 140, 5), {"kernel": [4], "dilations": [2], "strides": [2], "pads": [3, 2]}),
    "volume": ((1, 4, 5, 6, 17), {"kernel": [2, 3, 2], "pads": [0, 1, 1, 1, 1, 0]}),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling(name):
    shape, attributes = POOLS[name]
    agree(nn.max_pool_channels_last, [shape], **attributes)
    for counts in (False, True):
        agree(nn.avg_pool_channels_last, [shape], count_include_pad=counts, **attributes)
