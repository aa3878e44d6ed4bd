"""The model suite: common architectures with seeded weights and free axes, as ONNX files.

    python benchmarks/suite.py [MODEL ...] [--exporter torchscript|dynamo]

prints the files' paths. Each is exported when it is first asked for, and kept in the user's cache
folder. From Python:

    model = MODELS["mobilenet_v2"]
    program = lect.load(model.path("dynamo"))
    for feed in map(model.inputs, model.examples): ...
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timing import thread_counts

EXPORTERS = ("torchscript", "dynamo")
# Raise this with any change to a model, so that files exported before it are not used.
REVISION = 1
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = CACHE / "lect-benchmarks" / f"suite-{REVISION}"


@dataclass(frozen=True)
class Model:
    """A model's interface. `architectures.py` builds it, with the function of the same name."""

    name: str
    title: str
    axes: Mapping[str, tuple[int | str, ...]]
    """The shape of each input, where a string is a free size."""
    outputs: Sequence[str]
    examples: tuple[Mapping[str, int], Mapping[str, int]]
    """Values for the free sizes: the usual ones, and then those that the model is exported with.

    The latter are above 1 and differ from each other, lest an exporter take them for constants.
    """

    def path(self, exporter: str = "torchscript") -> Path:
        path = FOLDER / f"{self.name}.{exporter}.onnx"
        if not path.exists():
            # In another process, so that the caller is timed without torch and its threads.
            script = Path(__file__).with_name("export.py")
            command = [sys.executable, script, self.name, exporter, path]
            subprocess.run(command, check=True, stdout=sys.stderr)
        return path

    def shapes(self, sizes: Mapping[str, int] | None = None) -> dict[str, tuple[int, ...]]:
        """The inputs' shapes at one of `examples`, the first by default."""
        sizes = sizes or self.examples[0]
        return {
            name: tuple(sizes[axis] if isinstance(axis, str) else axis for axis in axes)
            for name, axes in self.axes.items()
        }

    def inputs(self, sizes: Mapping[str, int] | None = None) -> dict[str, np.ndarray]:
        """Seeded inputs at one of `examples`, the first by default."""
        sizes, random = sizes or self.examples[0], np.random.default_rng(0)

        def example(name: str, shape: tuple[int, ...]) -> np.ndarray:
            match name:
                case "input_ids":
                    return random.integers(1000, 30000, shape)
                case "token_type_ids":
                    return np.zeros(shape, np.int64)
                case "attention_mask" | "pixel_mask":
                    return np.ones(shape, np.int64)
                case "position_ids":
                    return np.tile(np.arange(sizes["past"], sizes["total"]), (shape[0], 1))
            return random.standard_normal(shape, np.float32)

        return {name: example(name, shape) for name, shape in self.shapes(sizes).items()}


def _images(side: int, height: int, width: int) -> tuple[dict[str, int], dict[str, int]]:
    return {"batch": 1, "height": side, "width": side}, {
        "batch": 2,
        "height": height,
        "width": width,
    }


_IMAGE = {"pixel_values": ("batch", 3, "height", "width")}
_TOKENS = ("batch", "length")
_KV = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]

MODELS = {
    model.name: model
    for model in (
        Model("mobilenet_v2", "MobileNetV2", _IMAGE, ["logits"], _images(224, 160, 192)),
        Model("efficientnet_b0", "EfficientNet-B0", _IMAGE, ["logits"], _images(224, 160, 192)),
        Model("detector", "YOLO-like detector", _IMAGE, ["detections"], _images(640, 256, 320)),
        Model("unet", "U-Net", _IMAGE, ["logits"], _images(256, 96, 128)),
        Model("swin", "Swin-T", _IMAGE, ["logits"], _images(224, 256, 288)),
        Model(
            "detr",
            "DETR",
            _IMAGE | {"pixel_mask": ("batch", "height", "width")},
            ["logits", "boxes"],
            _images(512, 192, 256),
        ),
        Model(
            "lstm",
            "Bidirectional LSTM",
            {"input_ids": _TOKENS},
            ["logits"],
            ({"batch": 1, "length": 128}, {"batch": 8, "length": 50}),
        ),
        Model(
            "whisper_encoder",
            "Whisper-tiny's encoder",
            {"input_features": ("batch", 80, 3000)},
            ["last_hidden_state"],
            ({"batch": 1}, {"batch": 2}),
        ),
        Model(
            "smollm2",
            "SmolLM2-135M",
            {"input_ids": _TOKENS, "attention_mask": ("batch", "total"), "position_ids": _TOKENS}
            | {f"past_key_values.{name}": ("batch", 3, "past", 64) for name in _KV},
            ["logits", *(f"present.{name}" for name in _KV)],
            (
                {"batch": 1, "length": 1, "past": 128, "total": 129},
                {"batch": 2, "length": 16, "past": 7, "total": 23},
            ),
        ),
        Model("resnet50", "ResNet-50", _IMAGE, ["logits"], _images(224, 160, 192)),
        Model(
            "minilm",
            "MiniLM",
            dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), _TOKENS),
            ["last_hidden_state"],
            ({"batch": 1, "length": 128}, {"batch": 4, "length": 37}),
        ),
    )
}
EXTRA_MODELS = {
    "resnet18": Model("resnet18", "ResNet-18", _IMAGE, ["logits"], _images(224, 160, 192)),
}
"""Models that single benchmarks use."""


def selection(
    description: str | None, among: Iterable[Model] = MODELS.values()
) -> tuple[list[Model], list[str], list[int]]:
    """The models, exporters and thread counts that the command line names, or all of them."""
    known = {model.name: model for model in among}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(known))
    parser.add_argument("--exporter", choices=EXPORTERS, action="append")
    parser.add_argument("--threads", type=int, action="append")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.models if name not in known]:
        parser.error(f"there is no model {unknown[0]!r}; they are {', '.join(known)}")
    models = [known[name] for name in arguments.models or known]
    return models, arguments.exporter or [*EXPORTERS], arguments.threads or thread_counts()


if __name__ == "__main__":
    models, exporters, _ = selection(__doc__)
    for exporter in exporters:
        for model in models:
            print(model.path(exporter), flush=True)
