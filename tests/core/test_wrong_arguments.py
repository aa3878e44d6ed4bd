"""An argument of the wrong kind is a `LectError`, and still the error that Python would raise."""

import copy

import numpy as np
import pytest

import lect

X, N = np.ones(2), lect.sizes.symbol("n")


def program():
    return lect.trace(lambda x: x + 1, X)


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: lect.jit(3), TypeError, "takes a function"),
        (lambda: lect.jit(lambda x: x)(), TypeError, "missing a required argument: 'x'"),
        (lambda: lect.jit(lambda x: x)(X, X), TypeError, "too many"),
        (lambda: lect.jit(lambda x: x, ctx=3)(X), TypeError, "must be an IrContext"),
        (lambda: lect.trace(lambda x: x, X, ctx=3), TypeError, "must be an IrContext"),
        (lambda: lect.parse("", 3), TypeError, "must be an IrContext"),
        (lambda: lect.compile(program(), 3), TypeError, "by its name"),
        (
            lambda: lect.compile(program(), "reference").bind([X], None),
            TypeError,
            "a list or a dict",
        ),
        (lambda: lect.IrContext.instance().get_or_register_dialect(3), TypeError, "class or name"),
        (lambda: lect.require("n", "too small"), TypeError, "takes a size"),
        (lambda: program()[9], IndexError, "has no op 9"),
        (lambda: bool(lect.expr.constant(X)), ValueError, "ambiguous"),
        (lambda: copy.deepcopy(lect.expr.constant(X)), TypeError, "cannot be copied"),
        (lambda: N / 2, TypeError, "size n is not known"),
        (lambda: N**0.5, TypeError, "size n is not known"),
        (lambda: range(N), TypeError, "size n is not known"),
        (lambda: float(N), TypeError, "size n is not known"),
    ],
)
def test_a_wrong_argument(call, builtin, message):
    with pytest.raises(lect.LectError, match=message) as caught:
        call()
    assert isinstance(caught.value, builtin)
