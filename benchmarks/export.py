"""Writes one model of the suite as an ONNX file. `suite.Model.path` runs this when it has to.

python benchmarks/export.py MODEL EXPORTER FILE
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from pathlib import Path

import architectures
import numpy as np
import torch
from suite import EXTRA_MODELS, MODELS, Model
from timing import onnxruntime_session
from torch import nn

OPSET = 18


def seed_weights(module: nn.Module, example: tuple[torch.Tensor, ...]) -> None:
    """Gives `module` random weights that keep its activations near 1, as trained ones do.

    The usual initialisations leave biases 0 and scales 1, which would hide a wrong index, and let
    the activations of a deep network vanish or overflow.
    """
    for layer in module.modules():
        for name, weight in layer.named_parameters(recurse=False):
            if weight.ndim > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            elif "bias" in name:
                weight.normal_(0, 0.05)
            else:
                weight.uniform_(0.8, 1.2)

    def calibrate(norm: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        power = inputs[0].square().mean()
        norm.running_var.uniform_(0.8, 1.2).mul_(power)
        norm.running_mean.normal_(0, 0.1).mul_(power.sqrt())

    norms = [layer for layer in module.modules() if hasattr(layer, "running_var")]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    module(*example)
    for hook in hooks:
        hook.remove()


class Positional(nn.Module):
    """Gives every model one signature, since `dynamic_shapes` must mirror it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.module(*inputs)


@torch.no_grad()
def export(model: Model, exporter: str, path: Path) -> None:
    torch.manual_seed(0)
    module = Positional(getattr(architectures, model.name)()).eval()
    feed = model.inputs(model.examples[1])
    example = tuple(map(torch.from_numpy, feed.values()))
    seed_weights(module, example)
    expected = module(*example)

    free = {
        name: {at: axis for at, axis in enumerate(axes) if isinstance(axis, str)}
        for name, axes in model.axes.items()
    }
    options = {
        "torchscript": {"dynamo": False, "dynamic_axes": free},
        "dynamo": {
            "dynamo": True,
            "dynamic_shapes": (tuple(free.values()),),
            "external_data": False,
        },
    }[exporter]
    names = {"input_names": list(model.axes), "output_names": list(model.outputs)}
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        torch.onnx.export(
            module, example, draft, opset_version=OPSET, verbose=False, **names, **options
        )
        session = onnxruntime_session(str(draft), 1, as_oracle=True)
        for got, wanted in zip(session.run(None, feed), expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-3 * float(wanted.abs().max()))
        # An exporter may fix a size without a word, which shows only at other sizes.
        session.run(None, model.inputs())
        draft.replace(path)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    export((MODELS | EXTRA_MODELS)[sys.argv[1]], sys.argv[2], Path(sys.argv[3]))
