"""Models that ONNX Runtime's quantiser has made static int8, beside it and OpenVINO.

python benchmarks/static_int8.py [MODEL ...] [--threads N]
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from runtimes import against_the_fastest, contestants
from suite import EXTRA_MODELS, MODELS, Model, selection
from timing import Row, onnxruntime_session, thread_counts

CHOSEN = EXTRA_MODELS["resnet18"], MODELS["mobilenet_v2"], MODELS["minilm"]


def quantized(model: Model, form: str) -> Path:
    """With unsigned activations, and signed weights that have a scale for each channel."""
    from onnxruntime import quantization

    path = model.path().with_suffix(f".{form}.onnx")
    if not path.exists():
        feeds = iter([model.inputs()])
        reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
        quantization.quantize_static(
            model.path(),
            path,
            reader,
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=["MatMul"] if "input_ids" in model.axes else None,
        )
    return path


def compare(model: Model, form: str, threads: int) -> Row:
    feed = model.inputs()
    runs = contestants(quantized(model, form), feed, threads, with_openvino=form == "QDQ")
    exact = onnxruntime_session(str(model.path()), threads).run(None, feed)[0]
    ours, theirs = (
        np.linalg.norm(runs[name](feed)[0] - exact) / np.linalg.norm(exact)
        for name in ("lect", "ONNX Runtime")
    )
    print(f"{model.title}, {form}: {ours:.4f} from f32, and ONNX Runtime {theirs:.4f}")
    assert ours <= 1.1 * theirs
    return against_the_fastest(f"{model.title}, {form}", runs, feed, threads)


def rows(models: tuple[Model, ...] = CHOSEN, counts: list[int] | None = None) -> Iterator[Row]:
    for threads in counts or thread_counts():
        for model in models:
            for form in "QDQ", "QOperator":
                yield compare(model, form, threads)


if __name__ == "__main__":
    models, _, counts = selection(__doc__, CHOSEN)
    for row in rows(tuple(models), counts):
        print(row, flush=True)
