"""What each release saves for the tests of later ones, with what those must find in it.

python tests/project/saved_objects.py tests/project/released/VERSION    # with that release
"""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np

import lect
import lect_gguf
import lect_integer
import lect_kernel
import lect_nn_ops as nn
from lect import host, sizes

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)
W = np.cos(np.arange(320, dtype=np.float32)).reshape(8, 40)  # Large enough to be a resource.
MODULES = ("lect", "lect.sizes", "lect.expr", "lect.host", "lect.testing")


def dense(x):
    return nn.softmax(x @ W + W[0])


def dense_in_numpy(x):
    powers = np.exp(x.astype(np.float64) @ W + W[0])
    return powers / powers.sum(-1, keepdims=True)


def formula(x):
    return lect_kernel.compute(
        (x.shape[0], 4), lambda i, j: lect_kernel.sum(2, lambda k: np.tanh(x[i, 2 * j + k]))
    )


def formula_in_numpy(x):
    return np.tanh(x.astype(np.float64)).reshape(-1, 4, 2).sum(-1)


def convolution(x):
    image = x.reshape(1, 1, 3, 8) * W[:, 0].reshape(1, 8, 1, 1)
    return nn.relu(nn.conv(image, W.T[:16].reshape(16, 8, 1, 1)))


def convolution_in_numpy(x):
    return np.maximum(np.einsum("hw,c,co->ohw", x, W[:, 0].astype(np.float64), W[:, :16]), 0)[None]


BLOCKS = np.resize(np.uint8([0, 60, *range(200, 216)]), (2, 1, 18))  # Q4_0, with scales of 1.


def recurrence(x):
    decayed = lect_kernel.scan(x.shape, lambda h, t, c: h / 2 + x[t, c])
    return nn.scan(lambda total, row: (total + row, total + row), np.zeros(8, "f"), decayed)[1]


def recurrence_in_numpy(x):
    return (np.float64([[1, 0, 0], [0.5, 1, 0], [0.25, 0.5, 1]]) @ x).cumsum(0)


def blocks(x):
    format = lect_gguf.Q4_0.get(x.ir_context)
    weights = nn.decode_blocks(lect.constant(BLOCKS.view(format.layout)[..., 0], format))
    return np.tile(x, (1, 4)) @ weights.T


def blocks_in_numpy(x):
    codes = BLOCKS[:, 0, 2:]
    return np.tile(x, (1, 4)) @ (np.hstack([codes & 15, codes >> 4]) - 8.0).T


EXPECTED = {
    "dense": dense_in_numpy,
    "formula": formula_in_numpy,
    "convolution": convolution_in_numpy,
    "recurrence": recurrence_in_numpy,
    "blocks": blocks_in_numpy,
}


def programs():
    rows = lect.IrContext.instance().foundation.tensor_type(["n", 8], "float32")
    examples = {dense: rows, formula: rows, convolution: X, recurrence: X, blocks: rows}
    for function, example in examples.items():
        program = lect.trace(function, example)
        yield function.__name__, program
        for name, passes in (("optimized", "canonicalize,optimize"), ("decomposed", "decompose")):
            changed = program.clone()
            lect.apply_passes(changed, passes, target="cpu" if name == "optimized" else None)
            yield f"{function.__name__}-{name}", changed


def values():
    """Objects that are equal to what they were once they are loaded."""
    ctx, n = lect.IrContext.instance(), sizes.symbol("n")
    size = sizes.minimum(n // 3, 2 * n % 5 + 1)
    return [
        ctx.foundation.tensor_type([size, 4], "float16"),
        lect_integer.IntegerType.get(ctx, 3, 1),
        ctx.foundation.attribute({"a": (1, 2.5, "b"), "c": X[0]}),
        size,
        lect.Location("model.py", 3),
        lect.TypeId.get(lect.Tensor),
        lect.CompileOptions("bf16", 2),
        lect.expr.Info((1, 2), X.dtype, "NHWC"),
        host.TensorShape([2, 3]),
        host.Vector([1, 2]),
    ]


def public_names():
    """The functions and classes, which pickle stores by the module that defines them."""
    exported = {
        (module, name): getattr(imported, name)
        for module in MODULES
        for imported in [importlib.import_module(module)]
        for name in imported.__all__
    }
    return {key: v for key, v in exported.items() if hasattr(v, "__qualname__")}


def write(folder):
    folder.mkdir(exist_ok=True)
    found = dict(programs())
    for program in found.values():
        for op in program.walk():
            op.location = lect.Location("model.py", 1)  # Not a path of the machine that saves it.
    for name, program in found.items():
        lect.save(program, folder / f"{name}.mlir")
    pickles = {
        "programs": found,
        "executables": {name: lect.compile(found[name]) for name in EXPECTED},
        "values": values(),
        "names": public_names(),
        "error": lect.InputError("refused", lect.Location("model.py", 3), ["a note"]),
        "function": host.Function(found["dense"]),
    }
    for op in pickles["function"].program.module.walk():
        op.location = lect.Location()
    for name, value in pickles.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
