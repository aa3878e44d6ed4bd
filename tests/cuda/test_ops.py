"""Every case of the op tests, once, and NVRTC on all their kernels.

`make test-emulator` runs those tests whole, with every dtype and every awkward shape.
"""

import pytest
from cuda_emulator.architectures import compile_for_gpus
from nn_ops import test_composites as composites
from nn_ops import test_primitives as primitives

import lect_nn_ops as nn
from lect.testing import check_op

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cuda ops")]

CASES = [
    *primitives.CASES,
    *[case[:3] for case in composites.CASES],
    *[(op, [composites.floats(20)], attributes) for op, attributes, _ in composites.ACTIVATIONS],
]


@pytest.fixture(scope="module")
def kernels():
    seen = {}
    yield seen
    compile_for_gpus(seen)


@pytest.fixture(autouse=True)
def collect_kernels(device, kernels):
    yield
    kernels.update(getattr(device, "sources", {}))


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[c[0].name for c in CASES])
def test_an_op(op, operands, attributes):
    check_op(op, *operands, target="cuda", **attributes | {"awkward": False})


@pytest.mark.parametrize("name", [*primitives.EXACT.split(), *primitives.LIBRARY.split()])
def test_elementwise_on_edge_values(name):
    op, ulps = getattr(nn, name), 4 * (name in primitives.LIBRARY.split())
    for dtype in "int64", "float32":
        values = primitives.edge_values(dtype)
        arrays = [values[:, None], values][-len(op.signature.operands) :]
        if primitives.takes(op, *arrays):
            primitives.on_edges(op, arrays, "cuda", ulps)


@pytest.mark.parametrize("to", ["bool", "int8", "uint64", "float64", "float16", primitives.F8])
def test_casts(to):
    primitives.on_edges(nn.cast, [primitives.edge_values("float32")], "cuda", to=to)
