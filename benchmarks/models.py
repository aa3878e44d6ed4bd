"""The `light` models of the onnx package, with weights that make their results worth comparing.

Those models have real architectures, but fill each weight with one constant, which would hide a
wrong index and flatter a cache.
"""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

LIGHT_FOLDER = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
LIGHT_MODELS = sorted(path.stem.removeprefix("light_") for path in LIGHT_FOLDER.glob("*.onnx"))

_SCALES = {("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1)}
_MATRICES = {("Conv", 1), ("Gemm", 1)}


def with_random_weights(name, seed=0):
    """One of `LIGHT_MODELS`, with seeded weights that keep its activations near 1."""
    model = onnx.load(LIGHT_FOLDER / f"light_{name}.onnx")
    graph, random = model.graph, np.random.default_rng(seed)
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    shapes = {name: array.shape for name, array in given.items() if array.dtype == np.float32}
    nodes = []
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(given[node.input[0]])
        else:
            nodes.append(node)
    uses = {name: (node, at) for node in nodes for at, name in enumerate(node.input)}

    def role(name):
        node, at = uses[name]
        return role(node.output[0]) if node.op_type in ("Reshape", "Unsqueeze") else (node, at)

    def weight(name):
        shape, (node, at) = shapes[name], role(name)
        if (node.op_type, at) in _SCALES:
            # A residual branch at full strength would double the variance in each block.
            gain = 0.4 if at == 1 and role(node.output[0])[0].op_type == "Sum" else 1
            return random.uniform(0.6, 1.1, shape).astype(np.float32) * gain
        spread = 0.05
        if (node.op_type, at) in _MATRICES:
            spread = math.sqrt(2 / (math.prod(shape[1:]) if node.op_type == "Conv" else shape[-1]))
        return random.standard_normal(shape, np.float32) * spread

    arrays = given | {name: weight(name) for name in shapes if name in uses}
    tensors = [numpy_helper.from_array(a, name) for name, a in arrays.items() if name in uses]
    inputs = [value for value in graph.input if value.name not in arrays]
    graph = onnx.helper.make_graph(nodes, name, inputs, graph.output, tensors)
    # Before version 4, every initializer had to be an input too.
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=4)


def random_inputs(model, seed=0):
    """Seeded normal values for the inputs of a model whose sizes are all constant."""
    random, weights = np.random.default_rng(seed), {t.name for t in model.graph.initializer}
    return {
        value.name: random.standard_normal(
            [dim.dim_value for dim in value.type.tensor_type.shape.dim], np.float32
        )
        for value in model.graph.input
        if value.name not in weights
    }
