"""A bad operand or attribute is refused when the op is built, with its name and the reason."""

import numpy as np
import pytest

import lect
import lect_nn_ops as nn


def f(*shape):
    return np.zeros(shape, "float32")


def i(*shape):
    return np.zeros(shape, "int64")


X, W, C = f(1, 4, 8, 8), f(6, 4, 3, 3), f(4)
CASES = [
    (nn.add, [X, i()], {}, "one element type"),
    (nn.add, [X, f(3)], {}, "cannot broadcast"),
    (nn.gelu, [i(3)], {}, "takes floats, not i64"),
    (nn.gelu, [X], {"approximate": "fast"}, "'approximate' must be"),
    (nn.celu, [X], {"alpha": 0}, "alpha must not be 0"),
    (nn.bitcast, [X], {"to": "int8"}, "cannot view f32 as i8"),
    (nn.conv, [X, f(6, 3, 3, 3)], {}, "take 3 channels, not 4"),
    (nn.conv, [X, f(6, 4, 3)], {}, "need the rank"),
    (nn.conv, [X, W, C], {}, r"bias must have the shape \[6\]"),
    (nn.conv, [X, W], {"groups": 0}, "into 0 groups"),
    (nn.conv, [X, f(6, 1, 3, 3)], {"groups": 4}, "cannot divide 6 filters into 4 groups"),
    (nn.conv, [X, W], {"strides": [0, 1]}, "strides must be 1 or more"),
    (nn.conv, [X, W], {"pads": [1, 1]}, "pads must have 4 entries"),
    (nn.conv, [X, W], {"pads": [-1, 0, 0, 0]}, "pads must not be negative"),
    (nn.conv, [X, W], {"dilations": [5, 1]}, "spans 11 does not fit into 8"),
    (nn.conv_transpose, [X, f(4, 1, 1, 1)], {"pads": [5] * 4}, "crop more than"),
    (nn.max_pool, [f(4, 4)], {"kernel": [2]}, "needs 3 axes or more"),
    (nn.avg_pool, [X], {"kernel": [2, 0]}, "kernel must be 1 or more"),
    (nn.col2im, [f(1, 2, 3)], {"shape": [3], "kernel": [0]}, "kernel must be 1 or more"),
    (nn.softmax, [X], {"axes": [4]}, "no axis 4"),
    (nn.softmax, [X], {"axes": [1, -3]}, "name one twice"),
    (nn.layer_norm, [f(8), f(2, 8)], {}, r"cannot broadcast \[2, 8\] to \[8\]"),
    (nn.layer_norm, [X], {"eps": -1}, "eps must not be negative"),
    (nn.group_norm, [X], {"groups": 3}, "cannot divide 4 channels into 3 groups"),
    (nn.batch_norm, [X, C, C, C, C], {"layout": "NHWC"}, r"must have the shape \[8\], not \[4\]"),
    (nn.lrn, [X], {"size": 0}, "size must be 1 or more"),
    (nn.add_n, [], {}, "got none"),
    (nn.elementwise_add, [X, C], {"axis": 4}, "cannot align"),
    (nn.conv2d_grad, [X, X, W], {}, r"dy must have the shape \[1, 6, 6, 6\]"),
    (nn.argmax, [f(2, 0)], {}, "empty axis"),
    (nn.top_k, [C], {"k": 5}, "cannot take 5 of 4"),
    (nn.cumsum, [f()], {}, "no axis -1 at rank 0"),
    (nn.gather, [C, C], {}, "takes integers, not f32"),
    (nn.gather_elements, [f(2, 2), i(1, 3)], {}, "do not fit"),
    (nn.gather_nd, [C, i(2)], {}, "last size of the indices"),
    (nn.scatter_nd, [C, i(2, 1), C], {}, r"updates must have the shape \[2\]"),
    (nn.scatter_elements, [C, i(4), C], {"reduction": "mean"}, "'reduction' must be"),
    (nn.pad, [C], {"pads": [-3, -2]}, "crop more than"),
    (nn.pad, [C, C], {"pads": [1, 1]}, "must be one element"),
    (nn.pad, [f(0)], {"pads": [1, 1], "mode": "edge"}, "cannot edge-pad an empty axis"),
    (nn.split, [C], {"sizes": [5, -1]}, "cannot split 4"),
    (nn.tile, [C], {"repeats": [-1]}, "must not be negative"),
    (nn.one_hot, [i(2)], {"depth": -1}, "must not be negative"),
]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "reason"), CASES, ids=[case[0].name for case in CASES]
)
def test_refusal(op, operands, attributes, reason):
    with pytest.raises(lect.LectError, match=f"{op.name}: .*{reason}"):
        lect.trace(lambda *tensors: op(*tensors, **attributes), *operands)
