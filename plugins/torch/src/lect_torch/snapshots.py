"""Detects that a weight has been written since lect compiled it as a constant.

Most in-place ops move torch's version counter, but fused optimisers, batch norm in training mode
and writes through `.data` or NumPy do not. Comparing every element would cost as much as a call of
the model, so a snapshot combines four cheap checks: the version, the address, the steps of
optimisers, and a sample of the bytes.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from lect_torch.tensors import Array

_MAX_COMPARED_WHOLE = 1024  # Elements. Most biases and normalisation statistics are within it.
_SAMPLE_SIZE = 32  # Each sampled element costs a cache miss per call.


class _StepCounter:
    """How many optimiser steps have written one storage."""

    steps = 0


_counters: weakref.WeakKeyDictionary[torch.UntypedStorage, _StepCounter] = (
    weakref.WeakKeyDictionary()
)


def _count_step(optimizer: torch.optim.Optimizer, arguments: Any, keywords: Any) -> None:
    """A step may write only a few rows, which a sample would miss.

    This leaves torch's version counter alone, since moving it would change what autograd accepts.
    """
    if torch.compiler.is_compiling():  # A compiled step moves the version counters itself.
        return
    for group in optimizer.param_groups:
        for weight in group["params"]:
            is_trained = weight.requires_grad or weight.grad is not None
            has_storage = torch._C._has_storage(weight)
            if is_trained and has_storage and (counter := _counters.get(weight.untyped_storage())):
                counter.steps += 1


register_optimizer_step_post_hook(_count_step)


def can_snapshot(weight: torch.Tensor) -> bool:
    """An inference tensor has no version counter, and a lazily negated one is read from a copy.

    A sample of one on a GPU would make every call wait.
    """
    return weight.is_cpu and not (weight.is_inference() or weight.is_neg())


class Snapshot:
    """The state of a weight, given with an array over its memory.

    The array keeps the storage alive, so no other tensor can get its address.
    """

    __slots__ = ("_address", "_counter", "_read_sample", "_sample", "_steps", "_version")

    def __init__(self, weight: torch.Tensor, array: Array) -> None:
        self._version, self._address = weight._version, weight.data_ptr()
        self._counter = _counters.setdefault(weight.untyped_storage(), _StepCounter())
        self._steps = self._counter.steps
        self._read_sample = _sampler(array)
        self._sample = self._read_sample()

    def matches(self, weight: torch.Tensor) -> bool:
        # The address comes before the sample, whose memory is freed if the storage was resized.
        return (
            weight._version == self._version
            and weight.data_ptr() == self._address
            and self._counter.steps == self._steps
            and self._read_sample() == self._sample
        )


def _sampler(array: Array) -> Callable[[], bytes]:
    """A function that reads a fixed sample of the array's elements, or all of a small array.

    The positions are random, as evenly spaced ones can all fall in one column or on a diagonal.
    """
    if array.size <= _MAX_COMPARED_WHOLE:
        return array.tobytes
    positions = np.sort(np.random.default_rng(0).integers(array.size, size=_SAMPLE_SIZE))
    if array.flags.c_contiguous:  # NumPy is several times faster with one array of indices.
        flat = array.reshape(-1)
        return lambda: flat[positions].tobytes()
    index = np.unravel_index(positions, array.shape)
    return lambda: array[index].tobytes()
