"""ONNX Runtime's own kernel for one op, as a peer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper
from timing import onnxruntime_session


def onnxruntime_op(
    name: str, inputs: Sequence[np.ndarray], threads: int, outputs: int = 1, **attributes: Any
) -> tuple[Any, dict[str, np.ndarray]]:
    """A session whose model is that one node, and `inputs` by name."""
    feed = {f"x{at}": array for at, array in enumerate(inputs)}
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(name, list(feed), results, **attributes)],
        name,
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for key, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(key) for key in results],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    return onnxruntime_session(model.SerializeToString(), threads), feed
