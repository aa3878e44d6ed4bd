"""Attention at 8 heads of 2,048 by 64: beside its peers, and with changed scores."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx.parser
import torch
from timing import Row, onnxruntime_session, race

import lect
import lect_nn_ops as nn

HEADS, LENGTH, DEPTH = 8, 2048, 64
SLOPES = np.float32(2.0) ** -np.arange(1, HEADS + 1, dtype=np.float32)
VARIANTS = {
    "causal with ALiBi": {"causal": True, "score": lambda s, b, h, i, j: s + SLOPES[h] * (j - i)},
    "a window of 128": {"window": 128},
    "a soft cap": {"score": lambda s, *_: 30 * np.tanh(s / 30)},
}
_MODEL = """
<ir_version: 10, opset_import: ["" : 23]>
attention (float[1, H, Q, D] q, float[1, G, K, D] k, float[1, G, K, D] v) => (float[1, H, Q, D] y) {
    y = Attention(q, k, v)
}"""


def _ours(arrays: list[np.ndarray], **options: object) -> partial:
    attend = partial(nn.attention, scale=DEPTH**-0.5, **options)
    return partial(lect.compile(lect.trace(lambda *xs: attend(*xs), *arrays), threads=1), *arrays)


def _beside_peers(work: str, arrays: list[np.ndarray]) -> Row:
    session = onnxruntime_session(onnx.parser.parse_model(_MODEL).SerializeToString(), 1)
    attend = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    peers = {
        "torch": partial(attend, *map(torch.from_numpy, arrays)),
        "ONNX Runtime": lambda: session.run(None, dict(zip("qkv", arrays, strict=True)))[0],
    }
    ours = _ours(arrays)
    for peer in peers.values():
        np.testing.assert_allclose(ours(), peer(), atol=1e-4)
    times = race({"lect": ours, **peers}, rounds=5)
    fastest = min(peers, key=times.__getitem__)
    return Row(work, fastest, times["lect"], times[fastest])


def rows() -> Iterator[Row]:
    torch.set_num_threads(1)
    random = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    arrays = list(random((3, 1, HEADS, LENGTH, DEPTH)))
    yield _beside_peers("8 heads of 2,048 by 64", arrays)
    step = [random((1, 9, 1, DEPTH)), *random((2, 1, 3, 8192, DEPTH))]
    yield _beside_peers("1 query of 9 heads, 8,192 keys of 3", step)
    variants = {name: _ours(arrays, **options) for name, options in VARIANTS.items()}
    times = race({"plain": _ours(arrays), **variants}, rounds=5)
    for name in VARIANTS:
        yield Row(name, "plain attention in lect", times[name], times["plain"])


if __name__ == "__main__":
    for row in rows():
        print(row)
