"""The pass `narrow-cache`, which halves the memory that each token's attention reads."""

from __future__ import annotations

import numpy as np

import lect
import lect_nn_ops as nn
from lect import Tensor

MAY_NARROW = "gguf.cache_follows_precision"
"""The attribute of `main` that allows it, since callers see the type of the state."""


class NarrowCache(lect.Pass):
    """Keeps the key-value cache of a model from a GGUF file in f16."""

    precisions = ("f16", "int8")

    def run(self, program: lect.Program, target: str | None) -> bool:
        main, inputs, outputs = program.main, program.inputs, program.outputs
        if not main.subject.attribute(MAY_NARROW, False):
            return False
        main.subject.set_attribute(MAY_NARROW, None)
        for input, output in program.state.items():
            past, join = inputs[input], outputs[output].op
            if not join or join.definition is not nn.concat or list(past.users) != [join]:
                continue
            wide = past.type.element_type
            past.type = program.ir_context.foundation.tensor_type(past.type.shape, np.float16)
            with lect.Builder.at(join):
                parts = [Tensor(part).astype(np.float16) for part in join.operands]
                present = nn.concat(*parts, axis=join.attribute("axis"))
                join.replace_with([present.astype(wide).value])
            outputs[output] = present.value
        program.set_outputs(list(outputs.values()), list(outputs))
        return True
