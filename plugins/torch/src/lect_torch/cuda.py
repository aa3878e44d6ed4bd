"""Calls on torch's CUDA tensors, which stay on their GPU and on torch's current stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import lect
from lect import LectError
from lect_torch.tensors import to_tensor

CPU = torch.device("cpu")


def common_device(values: Iterable[Any]) -> torch.device:
    """Of the tensors among these values, or in their lists."""
    devices = {x.device for x in tree_leaves([*values]) if isinstance(x, torch.Tensor)} or {CPU}
    if len(devices) > 1:
        raise LectError(f"its tensors are on {' and '.join(sorted(map(str, devices)))}")
    (device,) = devices
    if device.type not in ("cpu", "cuda"):
        raise LectError(f"a tensor is on {device}, not on the CPU or a CUDA GPU")
    if device.type == "cuda" and "cuda" not in lect.IrContext.instance().targets:
        raise LectError(f"a tensor is on {device}, which needs the plugin lect-cuda")
    return device


@contextmanager
def on_stream_of(device: torch.device) -> Iterator[None]:
    import lect_cuda

    with torch.cuda.device(device), lect_cuda.stream(torch.cuda.current_stream()):
        yield


def as_argument(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().resolve_neg()


def as_result(result: Any, device: torch.device) -> torch.Tensor:
    """A program that reads no tensor gives arrays."""
    is_array = isinstance(result, np.ndarray)
    return to_tensor(result).to(device) if is_array else torch.from_dlpack(result)
