"""What the function of an architecture builds with: a file's settings and weights, and a cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import lect
import lect_nn_ops as nn
from lect import LectError, Tensor, sizes
from lect_gguf.dialect import GgufDialect

if TYPE_CHECKING:
    from lect_gguf.container import StoredTensor

__lect_library__ = True

_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}


class Model:
    """A GGUF file, while its architecture's function is traced.

    `metadata` has the file's keys, and `name in model` says whether it has a tensor. `past` is the
    number of tokens that earlier runs have seen.
    """

    def __init__(
        self,
        metadata: Mapping[str, Any],
        tensors: Mapping[str, StoredTensor],
        cache: lect.ElementType,
        all_logits: bool,
    ) -> None:
        self.metadata, self.past = metadata, sizes.symbol("past")
        self._tensors, self._cache, self._all_logits = tensors, cache, all_logits
        self._block = lect.Block([cache.ir_context.foundation.tensor_type(["new"], np.int64)])
        self._constants: dict[str, Tensor] = {}
        self._state: dict[str, Tensor] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def count(self, key: str, default: int | None = None) -> int:
        """A positive integer among the architecture's settings, such as `block_count`."""
        return int(self._setting(key, default, (int,), "a positive integer"))

    def number(self, key: str, default: float | None = None) -> float:
        """A positive number among the architecture's settings, such as `rope.freq_base`."""
        return float(self._setting(key, default, (int, float), "a positive number"))

    def _setting(self, key: str, default: Any, types: tuple[type, ...], wanted: str) -> Any:
        key = f"{self.metadata['general.architecture']}.{key}"
        value = self.metadata.get(key) or default  # Writers give 0 for a setting that is unset.
        if value is None and key not in self.metadata:
            raise LectError(f"it lacks the setting {key!r}")
        if type(value) not in types or not 0 < value < np.inf:
            raise LectError(f"its setting {key!r} is {self.metadata[key]!r:.60}, not {wanted}")
        return value

    def weight(self, name: str) -> Tensor:
        """A tensor of the file as f32. It stays in its own format until a kernel reads it."""
        if name not in self._constants:
            self._constants[name] = self._constant(name)
        stored = self._constants[name]
        is_blocks = isinstance(stored.element_type, nn.BlockType)
        return nn.decode_blocks(stored) if is_blocks else stored.astype(np.float32)

    def _constant(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise LectError(f"it lacks the tensor {name!r}")
        tensor, ctx = self._tensors[name], self._cache.ir_context
        if tensor.format in _FLOATS:
            element = ctx.foundation.element_type(_FLOATS[tensor.format])
            return lect.constant(tensor.data.view(element.dtype).reshape(tensor.shape), element)
        if tensor.format.lower() not in GgufDialect.types:
            known = ", ".join([*_FLOATS, *map(str.upper, GgufDialect.types)])
            message = f"the tensor {name!r} has the format {tensor.format}, which is not supported"
            raise LectError(message, notes=[f"the formats are {known}"])
        format: Any = GgufDialect.types[tensor.format.lower()].get(ctx)
        *rows, depth = tensor.shape
        blocks = tensor.data.view(format.layout).reshape(*rows, depth // format.size)
        return lect.constant(blocks, format)

    def linear(self, name: str, x: Tensor) -> Tensor:
        """`x` times the transpose of `name.weight`, plus `name.bias` if the file has it."""
        y = x @ self.weight(f"{name}.weight").T
        return y + self.weight(f"{name}.bias") if f"{name}.bias" in self else y

    def rms_norm(self, name: str, x: Tensor) -> Tensor:
        eps = self.number("attention.layer_norm_rms_epsilon")
        return nn.rms_norm(x, self.weight(f"{name}.weight"), eps=eps)

    def cached(self, name: str, x: Tensor) -> Tensor:
        """Appends `[..., tokens, width]` to the state `past.name`, and gives all that it holds."""
        if name in self._state:
            raise LectError(f"the cache {name!r} is appended to twice")
        shape = [*x.shape[:-2], self.past, x.shape[-1]]
        past = self._block.add_argument(x.ir_context.foundation.tensor_type(shape, self._cache))
        self._state[name] = nn.concat(Tensor(past), x.astype(self._cache), axis=-2)
        return self._state[name]

    def predicting(self, x: Tensor) -> Tensor:
        """The rows of `[tokens, width]` whose logits are wanted: by default the last one alone."""
        return x if self._all_logits else x[-1][None]


def trace_model(architecture: Callable[[Model, Tensor], Tensor], model: Model) -> lect.Program:
    """The caches are known only once the function has run, so its ops move to `main` then."""
    ctx, block = model._cache.ir_context, model._block
    with lect.Builder(ctx, block):
        lect.require(sizes.symbol("new") - 1, "a run needs at least one token")
        logits = architecture(model, Tensor(block.arguments[0]))
        if not isinstance(logits, Tensor) or logits.ndim != 2:
            raise LectError(f"its architecture must give rows of logits, not {logits!r:.60}")
        logits = logits if model._all_logits else logits[-1]
    if unused := [name for name in model._tensors if name not in model._constants]:
        raise LectError(f"its architecture has no use for the tensor {unused[0]!r}")
    state = {f"past.{name}": f"present.{name}" for name in model._state}
    inputs = dict(zip(["tokens", *state], block.arguments, strict=True))
    program = lect.Program.create(ctx, {name: value.type for name, value in inputs.items()})
    for op in list(block):
        program.main.block.insert(op, program.main.block.terminator)
    for name, value in inputs.items():
        value.replace_with(program.inputs[name])
    outputs = [logits, *model._state.values()]
    program.set_outputs([output.value for output in outputs], ["logits", *state.values()])
    program.state = state
    return program
