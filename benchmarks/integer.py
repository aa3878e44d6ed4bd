"""Quantised products: 4-bit weights beside f32 and MatMulNBits, and int8 MiniLM."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download
from minilm import PEER, feed_of
from onnx import TensorProto, helper, numpy_helper
from timing import Row, onnxruntime_session, race, thread_counts

import lect
import lect_integer as integer

SIDE, GROUP = 4096, 32
FLOAT_ARITHMETIC = 1  # The accuracy level at which MatMulNBits leaves the activations in f32.


def matmul_n_bits(levels: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> bytes:
    """A model of ONNX Runtime's own operator, which takes the weights column by column."""

    def nibbles(x: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((x[0::2] | x[1::2] << 4).T)

    arrays = {
        "levels": nibbles(levels).reshape(SIDE, -1, GROUP // 2),
        "scales": scales.T.ravel(),
        "zeros": nibbles(zeros).ravel(),
    }
    sizes = {"K": SIDE, "N": SIDE, "bits": 4, "block_size": GROUP}
    node = helper.make_node(
        "MatMulNBits",
        ["x", *arrays],
        ["y"],
        domain="com.microsoft",
        accuracy_level=FLOAT_ARITHMETIC,
        **sizes,
    )
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, SIDE]) for name in "xy")
    tensors = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "product", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def packed_product(threads: int) -> Iterator[Row]:
    random = np.random.default_rng(0)
    x = random.standard_normal((1, SIDE), np.float32)
    levels, zeros = (random.integers(0, 16, (n, SIDE), np.uint8) for n in (SIDE, SIDE // GROUP))
    scales = random.uniform(0.5, 1, zeros.shape).astype(np.float32)
    floats = (levels - zeros.repeat(GROUP, 0).astype(np.float32)) * scales.repeat(GROUP, 0)
    uint4 = integer.IntegerType.get(lect.IrContext.instance(), 4, integer.Signedness.UNSIGNED)

    def quantized(x: lect.Tensor) -> lect.Tensor:
        q, zero = lect.constant(levels, uint4), lect.constant(zeros, uint4)
        return x @ integer.dequantize(q, scales, zero, axis=0, group=GROUP)

    ours, full = (
        lect.compile(lect.trace(f, x), threads=threads) for f in (quantized, lambda x: x @ floats)
    )
    session = onnxruntime_session(matmul_n_bits(levels, scales, zeros), threads)
    contestants = {
        "ours": lambda: ours(x),
        "lect in f32": lambda: full(x),
        "MatMulNBits": lambda: session.run(None, {"x": x})[0],
    }
    expected = x @ floats
    for name, run in contestants.items():
        assert abs(run() - expected).max() < 1e-5 * abs(expected).max(), f"{name} is wrong"
    times = race(contestants, seconds=2, pause=0.05 * (threads > 1))
    work, taken = f"1x{SIDE} by {SIDE}x{SIDE}, 4-bit weights", times.pop("ours")
    for peer, theirs in times.items():
        yield Row(work, peer, taken, theirs, threads)


def quantized_minilm(threads: int) -> Iterator[Row]:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    executable = lect.compile(lect.load(path), threads=threads)
    session, oracle = (onnxruntime_session(path, threads, as_oracle=o) for o in (False, True))

    def compare(batch: int, length: int) -> Row:
        work, feed = f"MiniLM in int8, {batch}x{length}", feed_of((batch, length))
        contestants = {
            "ours": lambda: executable.run(feed)["last_hidden_state"],
            "theirs": lambda: session.run(None, feed)[0],
        }
        ours, theirs = contestants["ours"](), oracle.run(None, feed)[0]
        # A last bit that differs can move a level, and later layers make more of it.
        cosine = np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs)
        assert cosine > 0.99, f"{work}: the results differ"
        times = race(contestants, seconds=2, pause=0.05 * (threads > 1))
        return Row(work, PEER, times["ours"], times["theirs"], threads)

    for shape in ((1, 16), (1, 128), (8, 128)):
        yield compare(*shape)


def rows() -> Iterator[Row]:
    for threads in thread_counts():
        yield from packed_product(threads)
        yield from quantized_minilm(threads)


if __name__ == "__main__":
    for row in rows():
        print(row)
