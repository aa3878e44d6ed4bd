"""The hooks of the cuda plugin. NVIDIA's packages are loaded only where there is a driver."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import lect
import lect_kernel

if TYPE_CHECKING:
    import numpy as np

    from lect_cuda.backend import CudaBackend

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["kernel"]


class CudaTarget(lect_kernel.KernelTarget):
    name = "cuda"
    families = ("cuda", "gpu", "generic")
    priority = 50
    extra_options = ("allow_host_steps",)

    def is_available(self) -> bool:
        from lect_cuda import discovery

        try:
            discovery.check_usable()
        except lect.LectError:
            return False
        return True

    def adopt(self, value: Any, name: str) -> Any:
        from lect_cuda import tensor

        return (
            tensor.adopt(value, name) if tensor.is_on_device(value) else super().adopt(value, name)
        )

    def upload(self, array: np.ndarray[Any, Any]) -> Any:
        from lect_cuda.tensor import to_device

        return to_device(array)

    def download(self, tensor: Any) -> np.ndarray[Any, Any]:
        from lect_cuda.tensor import to_device

        return to_device(tensor).numpy()

    def backend(self, options: lect.CompileOptions) -> CudaBackend:
        """For the passes, which need no GPU."""
        from lect_cuda.backend import CudaBackend

        return CudaBackend(options)

    def compile(self, program: lect.Program, options: lect.CompileOptions) -> lect.Executable:
        from lect_cuda import discovery

        device = discovery.current()
        from lect_cuda.backend import CudaBackend
        from lect_cuda.executable import CudaExecutable

        return CudaExecutable(program, CudaBackend(options, device))


@lect.hookimpl
def lect_targets() -> list[lect.Target]:
    return [CudaTarget()]
