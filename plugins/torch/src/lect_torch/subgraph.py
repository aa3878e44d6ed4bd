"""A subgraph of an ATen graph as a lect program, and its calling convention."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

import lect
from lect_torch import cuda
from lect_torch.conversion import convert, example, is_number
from lect_torch.in_place import have_own_storage
from lect_torch.symbols import Symbols, symbol_name
from lect_torch.tensors import Array, inverse, memory_order, to_array, to_tensor


class Subgraph:
    """Tensors are passed with their axes in memory order, so that no layout needs a copy.

    lect binds symbols from shapes alone. A symbol that is in no input's shape is therefore passed
    as an empty array of shape [0, size]. `passed` holds the positions of the inputs lect needs.
    `ties` gives, for the position of each input that may be updated in place, that of its output.
    """

    def __init__(self, module: GraphModule, ties: Mapping[int, int]) -> None:
        self.module = module
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._outputs: Sequence[Node] = module.graph.output_node().args[0]
        examples = [example(node) for node in self._inputs]
        self._symbols = Symbols(examples)
        self._orders = {
            at: memory_order(x) for at, x in enumerate(examples) if isinstance(x, torch.Tensor)
        }
        self._types = {at: self._symbols.type(examples[at], o) for at, o in self._orders.items()}
        bound = {size for type in self._types.values() for size in type.shape}
        foundation = lect.IrContext.instance().foundation
        for at, name in enumerate(map(symbol_name, examples)):
            if name and lect.sizes.symbol(name) not in bound:
                self._types[at] = foundation.tensor_type([0, name], np.uint8)
        self.passed = sorted(self._types)
        self.device = cuda.common_device(map(example, self._outputs))
        self._output_orders = [memory_order(example(node)) for node in self._outputs]
        self._output_axes = [inverse(order) for order in self._output_orders]
        ties = ties if self.device == cuda.CPU else {}
        self._ties = {i: o for i, o in ties.items() if self._orders[i] == self._output_orders[o]}

    def program(self, constants: Mapping[int, Array]) -> lect.Program:
        """The program, with `constants` in place of the inputs at those positions."""
        variable = {self._inputs[at].name: at for at in self.passed if at not in constants}
        types: dict[str, lect.Type] = {name: self._types[at] for name, at in variable.items()}
        program = lect.Program.create(lect.IrContext.instance(), types)
        with program.builder():
            given = {variable[name]: lect.Tensor(v) for name, v in program.inputs.items()}
            given |= {at: lect.constant(array) for at, array in constants.items()}
            values = {
                self._inputs[at]: given[at].transpose(inverse(order))
                for at, order in self._orders.items()
            }
            for node in self.module.graph.nodes:
                if node.op == "call_function" and not is_number(node):
                    values[node] = convert(node, values.__getitem__, self._symbols)
            pairs = zip(self._outputs, self._output_orders, strict=True)
            program.set_outputs([values[node].transpose(order).value for node, order in pairs])
        names = list(program.outputs)
        program.state = {self._inputs[i].name: names[o] for i, o in self._ties.items()}
        return program

    def argument(self, at: int, value: Any) -> Array:
        if at not in self._orders:
            return np.empty((0, value), np.uint8)
        return to_array(value).transpose(self._orders[at])

    def call(
        self, executable: lect.Executable, inputs: Sequence[Any], passed: Sequence[int]
    ) -> list[torch.Tensor]:
        """`passed` are the positions of the inputs that the executable takes."""
        if self.device != cuda.CPU:
            return self._call_on_gpu(executable, inputs, passed)
        arrays = [self.argument(at, inputs[at]) for at in passed]
        if not (self._ties and have_own_storage(inputs, self._ties)):
            return list(map(_result, executable.execute(arrays), self._output_axes))
        donated, results = {inputs[at].data_ptr(): at for at in self._ties}, []
        for at, array in enumerate(executable.execute_in_place(arrays)):
            owner = donated.get(array.ctypes.data)
            if owner is not None and self._ties[owner] == at:
                results.append(inputs[owner])
            else:  # torch is about to overwrite a donated input.
                own = array if owner is None else array.copy()
                results.append(_result(own, self._output_axes[at]))
        return results

    def _call_on_gpu(
        self, executable: lect.Executable, inputs: Sequence[Any], passed: Sequence[int]
    ) -> list[torch.Tensor]:
        arguments = [
            cuda.as_argument(inputs[at]).permute(self._orders[at])
            if at in self._orders
            else self.argument(at, inputs[at])
            for at in passed
        ]
        with cuda.on_stream_of(self.device):
            pairs = zip(executable.execute(arguments), self._output_axes, strict=True)
            return [cuda.as_result(y, self.device).permute(axes) for y, axes in pairs]


def _result(array: Array, axes: Sequence[int]) -> torch.Tensor:
    return to_tensor(array.transpose(axes))
