"""No entry drops a mask, or traces an array whose class has an arithmetic of its own."""

import numpy as np
import pytest

import lect
import lect_integer
import lect_kernel
import lect_nn_ops as nn
from lect import host

PLAIN = np.float32([[1, 2], [3, 4]])
MASKED = np.ma.masked_equal(PLAIN, 2)
MATRIX = PLAIN.view(np.matrix)


class Tagged(np.ndarray):
    pass


class WithUnits(np.ndarray):
    def __array_ufunc__(self, *arguments, **keywords):
        return NotImplemented


def program():
    return lect.trace(lambda x: x * x, PLAIN)


def written_variable(array):
    variable = lect.expr.input((2, 2))
    variable.set(array)
    return (variable * variable).read()


def bound(array):
    output = np.empty_like(PLAIN)
    lect.compile(program()).bind([array], [output]).run()
    return output


# Each squares the elements.
READERS = {
    "executable": lambda a: lect.compile(program())(a),
    "reference": lambda a: lect.compile(program(), "reference").run({"x": a})["output0"],
    "bind": bound,
    "constant": lambda a: lect.jit(lambda x: x * lect.constant(a))(PLAIN),
    "operand": lambda a: lect.jit(lambda x: nn.multiply(x, a))(PLAIN),
    "eager": lambda a: nn.multiply(a, a),
    "variable": written_variable,
    "lazy constant": lambda a: lect.expr.constant(a).read() ** 2,
    "lazy operand": lambda a: nn.multiply(lect.expr.constant(PLAIN), a).read(),
    "host value": lambda a: np.asarray(host.Value(a)) ** 2,
    "tensor map": lambda a: np.asarray(host.TensorMap({"a": a})["a"]) ** 2,
    "host function": lambda a: np.asarray(host.Function(program())(a)),
    "upload": lambda a: lect.IrContext.instance().find_target().upload(a) ** 2,
}
TRACERS = {
    "jit": lambda a: lect.jit(lambda x: x * x)(a),
    "trace": lambda a: lect.compile(lect.trace(lambda x: x * x, a))(PLAIN),
    "captured": lambda a: lect.jit(lambda x: x * a)(PLAIN),
    "keyword": lambda a: lect.jit(lambda x, *, w: np.multiply(x, w))(PLAIN, w=a),
    "in a list": lambda a: lect.jit(lambda x: np.stack([x, a]).prod(0))(PLAIN),
    "lazy operator": lambda a: (lect.expr.constant(PLAIN) * a).read(),
}
OTHERS = {
    "list of rows": lambda a: lect.compile(program())(list(a)),
    "bound output": lambda a: lect.compile(program()).bind([PLAIN], [a.copy()]),
    "returned": lambda a: lect.trace(lambda: a),
    "attribute": lambda a: lect.IrContext.instance().foundation.attribute(a),
    "vector": lambda a: host.Vector(a[0]),
    "callee": lambda a: host.call(lambda: a, []),
    "shuffle": lambda a: nn.ChannelShuffle(2, 1, dtype="float32").setup(2, a, PLAIN.copy()),
    "pack": lambda a: lect_integer.pack(
        a.astype("uint8"), lect_integer.IntegerType.get(lect.IrContext.instance(), 3, 2)
    ),
    "formula": lambda a: lect.trace(
        lambda x: lect_kernel.compute((2,), lambda i: x[i, 0] * a[0, 1]), PLAIN
    ),
}


@pytest.mark.parametrize("entry", READERS | TRACERS | OTHERS)
def test_masked_elements_are_refused(entry):
    with pytest.raises(lect.LectError, match="masked elements"):
        (READERS | TRACERS | OTHERS)[entry](MASKED)


@pytest.mark.parametrize("entry", TRACERS)
@pytest.mark.parametrize("array", [MATRIX, np.ma.array(PLAIN), PLAIN.view(WithUnits)])
def test_an_arithmetic_of_its_own_is_not_traced(entry, array):
    with pytest.raises(lect.LectError, match=type(array).__name__):
        TRACERS[entry](array)


@pytest.mark.parametrize("entry", READERS)
def test_elements_are_read_where_no_arithmetic_is_traced(entry):
    for array in (MATRIX, np.ma.array(PLAIN)):
        np.testing.assert_array_equal(READERS[entry](array), PLAIN * PLAIN, strict=True)


@pytest.mark.parametrize("entry", TRACERS)
def test_other_subclasses_are_plain_arrays(entry):
    for kind in (Tagged, np.memmap):
        np.testing.assert_array_equal(TRACERS[entry](PLAIN.view(kind)), PLAIN * PLAIN, strict=True)
