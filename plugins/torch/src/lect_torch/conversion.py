"""Turns the nodes of an ATen graph into lect's ops."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.fx import Node, map_arg

import lect
from lect import LectError
from lect_torch.converters import ResultType, converter_for
from lect_torch.cuda import common_device
from lect_torch.symbols import Symbols

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH_FOLDER = f"{Path(torch.__file__).parent}/"


def example(node: Node) -> Any:
    """What the node gave when it was traced: fake tensors, or a symbolic number."""
    return node.meta.get("val")


def is_number(node: Node) -> bool:
    return isinstance(example(node), (int, float, torch.SymInt, torch.SymFloat, torch.SymBool))


def device_of(node: Node) -> torch.device:
    return common_device(map(example, [node, *node.all_input_nodes]))


def location_of(node: Node) -> lect.Location:
    """The innermost line of the model that is not torch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    return lect.Location(own[-1][0], int(own[-1][1])) if own else lect.Location(name=node.name)


def convert(node: Node, tensor_of: Callable[[Node], Any], symbols: Symbols) -> Any:
    """Builds the ops of a node, and gives its tensor or a list of them."""

    def operand(source: Node) -> Any:
        value = example(source)
        if isinstance(value, (torch.SymFloat, torch.SymBool)):
            raise LectError("it takes a Python number that changes from call to call")
        if isinstance(value, torch.SymInt):
            return symbols.size(value)
        return value if is_number(source) else tensor_of(source)

    converter = operator.getitem if node.target is operator.getitem else converter_for(node.target)
    if converter is None:
        raise LectError("lect has no such op")
    arguments: Any = map_arg(node.args, operand)
    if converter is operator.getitem:
        return converter(*arguments)
    keywords: Any = map_arg(node.kwargs, operand)
    is_single = not isinstance(example(node), (tuple, list))
    types = [symbols.type(value) for value in ([example(node)] if is_single else example(node))]
    result = ResultType(types[0].shape, types[0].element_type.dtype)
    outer = lect.Builder.current()
    with lect.Builder(outer.ir_context, outer.block, outer.before, location_of(node)):
        built = converter(result, *arguments, **keywords)
        pairs = zip([built] if is_single else built, types, strict=True)
        tensors = [None if x is None else _cast_to_traced_type(x, type) for x, type in pairs]
    return tensors[0] if is_single else tensors


def _cast_to_traced_type(tensor: lect.Tensor, type: lect.ShapedType) -> lect.Tensor:
    """The two may spell one dynamic size differently, so only constant ones are compared."""
    if tensor.ndim != len(type.shape) or any(
        isinstance(ours, int) and isinstance(theirs, int) and ours != theirs
        for ours, theirs in zip(tensor.shape, type.shape, strict=True)
    ):
        raise LectError(f"lect's op gives the shape {list(tensor.shape)}, not {list(type.shape)}")
    return tensor.astype(type.element_type)


def unsupported_reason(node: Node, symbols: Symbols) -> str | None:
    """Why a node cannot be converted, which is found out by trying it alone."""
    block = lect.Block()

    def placeholder(source: Node) -> lect.Tensor:
        if not isinstance(example(source), torch.Tensor):
            raise LectError("it takes something that is neither a tensor nor a number")
        return lect.Tensor(block.add_argument(symbols.type(example(source))))

    try:
        device_of(node)
        with lect.Builder(lect.IrContext.instance(), block):
            built = convert(node, placeholder, symbols)
    except LectError as error:
        return error.message
    for user in node.users if isinstance(built, list) else ():
        if user.target is not operator.getitem or (user.users and built[user.args[1]] is None):
            return "lect computes only its first result"
    return None
