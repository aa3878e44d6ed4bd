"""`TABLE[code]` for a plain NumPy array and a traced index."""

import numpy as np
import pytest

import lect
import lect_kernel as kernel
import lect_nn_ops as nn

TABLE = np.float32([0.5, -2, 7, 3])
CODES = np.uint8([3, 0, 2, 2, 1])


class Tables(lect.Dialect):
    name = "test_tables"


@Tables.op
def looked_up(codes: lect.Tensor) -> lect.Tensor:
    return TABLE[codes]


def level(code):
    return TABLE[code]


class Model:
    def __init__(self):
        self.weights = {"table": TABLE.copy()}

    def __call__(self, codes):
        return self.weights["table"][codes]


def in_a_formula(codes):
    local = TABLE + 0
    return kernel.compute(codes.shape, lambda i: local[codes[i]])


def in_a_region(codes):
    then, otherwise = (lect.trace_region(lambda: TABLE[codes + 0]) for _ in range(2))
    return nn.if_(codes[0] > 1, then=then, otherwise=otherwise)[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda codes: TABLE[codes],
        lambda codes: TABLE.astype(np.float64).reshape(2, 2)[codes // 2, codes % 2].astype("f4"),
        lambda codes: TABLE[codes] * (TABLE.max() / 7),
        lambda codes, table=TABLE: table[codes],
        lambda codes: kernel.compute([5], lambda i: level(codes[i])),
        lambda codes: kernel.compute(
            [5], lambda i: kernel.sum(4, lambda k: TABLE[k] * (k == codes[i]))
        ),
        lambda codes: looked_up(codes),
        Model(),
        in_a_formula,
        in_a_region,
    ],
)
def test_a_captured_array_takes_traced_indices(function, target):
    np.testing.assert_array_equal(lect.jit(function, target=target)(CODES), TABLE[CODES])
    assert type(TABLE) is np.ndarray
    lect.trace(function, CODES).verify()


def test_an_index_outside_the_table_is_an_error(target):
    with pytest.raises(lect.LectError, match="out of range"):
        lect.jit(in_a_formula, target=target)(CODES + 1)


def test_a_function_that_needs_no_table_is_traced_once_and_as_it_is():
    seen = []
    lect.trace(lambda codes: seen.append(TABLE) or codes, CODES)
    assert len(seen) == 1
    assert seen[0] is TABLE


def test_an_array_that_cannot_be_reached_gets_an_error_that_says_what_to_write():
    with pytest.raises(lect.LectError, match=r"lect.constant\(array\)\[indices\]"):
        lect.trace(lambda codes: np.arange(4)[codes], CODES)
