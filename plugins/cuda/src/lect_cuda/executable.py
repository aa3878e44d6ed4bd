"""The GPU's executable. Arrays in give arrays out; a device tensor in gives device tensors out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import lect
from lect import InputError, ShapedType
from lect_cuda.backend import CudaBackend
from lect_cuda.segment import SegmentRunner
from lect_cuda.streams import current_stream
from lect_cuda.tensor import CudaTensor, adopt, copy_into, is_on_device, upload
from lect_kernel.targets import PlanExecutable, PlanState


class CudaExecutable(PlanExecutable):
    def __init__(self, program: lect.Program, backend: CudaBackend) -> None:
        super().__init__(program, backend)
        self._device = backend.device
        for runner in self.runners.values():
            assert isinstance(runner, SegmentRunner)
            runner.statics  # noqa: B018 - The weights go over now, and not in the first call.

    def execute(self, inputs: Sequence[Any]) -> Sequence[Any]:
        self._device.activate()
        if not any(map(is_on_device, inputs)):
            return super().execute(inputs)
        given = zip(self.inputs.items(), self.in_order(inputs), strict=True)
        tensors = [
            self._on_device(value, name) if isinstance(type, ShapedType) else value
            for (name, type), value in given
        ]
        return self.execute_on_device(tensors, self._symbols(tensors))

    def profile(
        self, inputs: Sequence[Any] | Mapping[str, Any]
    ) -> Mapping[lect.Step, lect.StepCost]:
        self._device.activate()
        return super().profile(inputs)

    def _on_device(self, value: Any, name: str) -> CudaTensor:
        if is_on_device(value):
            return adopt(value, name, self._device)
        return upload(self._device, lect.as_array(value, name))

    def _symbols(self, tensors: Sequence[Any]) -> dict[str, int]:
        """Checks the inputs."""
        symbols = lect.match_shapes(self.inputs, tensors)
        for (name, type), tensor in zip(self.inputs.items(), tensors, strict=True):
            _check_values(name, type, tensor)
        return symbols

    def hold_state(self, arrays: Mapping[str, Any]) -> lect.SessionState:
        self._device.activate()
        return _CudaState(self.layout, self.run_on_state, arrays)

    def bind(
        self, inputs: Sequence[Any] | Mapping[str, Any], outputs: Sequence[Any] | Mapping[str, Any]
    ) -> lect.BoundCall:
        """Device tensors are used in place, on the stream that is current now; arrays, copied."""
        named = [
            *zip(self.inputs, self.in_order(inputs), strict=True),
            *zip(self.outputs, self.in_order(outputs, "output"), strict=True),
        ]
        on_host = [name for name, value in named if not is_on_device(value)]
        if len(on_host) == len(named):
            return super().bind(inputs, outputs)
        if on_host:
            raise InputError(f"{on_host[0]!r} is on the host, unlike other tensors of the call")
        self._device.activate()
        tensors = [adopt(value, name, self._device, copies=False) for name, value in named]
        read, written = tensors[: len(self.inputs)], tensors[len(self.inputs) :]
        symbols = self._symbols(read)
        lect.match_shapes(self.outputs, written, dict(symbols), "output")
        for at, (name, tensor) in enumerate(zip(self.outputs, written, strict=True)):
            if tensor._is_read_only:
                raise InputError(f"the output {name!r} is read-only")
            if any(_overlap(tensor, other) for other in (*read, *written[:at])):
                raise InputError(f"the output {name!r} overlaps another tensor of the call")
        run = self._run_in_place(read, written, symbols)
        return lect.BoundCall(tuple(read), tuple(written), run)

    def _run_in_place(
        self, inputs: list[CudaTensor], outputs: list[CudaTensor], symbols: Mapping[str, int]
    ) -> Callable[[], None]:
        stream = current_stream.get()
        runner = self.runners[self.only_segment] if self.only_segment else None
        if isinstance(runner, SegmentRunner):
            return runner.bind(inputs, outputs, symbols)

        def run() -> None:
            self._device.activate()
            token = current_stream.set(stream)
            try:
                results = self.execute_on_device(inputs, symbols)
                for name, output, result in zip(self.outputs, outputs, results, strict=True):
                    if output.shape != result.shape:
                        raise InputError(
                            f"the output {name!r} must have shape {list(result.shape)}"
                        )
                    copy_into(output, result)
            finally:
                current_stream.reset(token)

        return run


class _CudaState(PlanState):
    backend: CudaBackend

    def step(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        self.backend.device.activate()
        if any(map(is_on_device, inputs.values())):
            return self.step_on_device(self.adopt_all(inputs))
        return super().step(inputs)

    def adopt(self, value: Any, name: str, type: ShapedType) -> Any:
        if not is_on_device(value):
            return super().adopt(value, name, type)
        tensor = adopt(value, name, self.backend.device)
        _check_values(name, type, tensor)
        return tensor


def _check_values(name: str, type: lect.Type, tensor: CudaTensor) -> None:
    """A tensor whose dtype holds more values than its type visits the host."""
    element = type.element_type if isinstance(type, ShapedType) else None
    if element and element.__class__.check_values is not lect.ElementType.check_values:
        lect.check_values({name: type}, [tensor.numpy()])


def _overlap(a: CudaTensor, b: CudaTensor) -> bool:
    start = max(a._memory.address, b._memory.address)
    return start < min(a._memory.address + a.nbytes, b._memory.address + b.nbytes)
