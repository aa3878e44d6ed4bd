"""A target that emits C."""

import lect
import lect_kernel

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["kernel"]


class CTarget(lect_kernel.KernelTarget):
    name = "c"
    families = ("simd", "generic")

    def backend(self, options: lect.CompileOptions) -> "lect_kernel.targets.Backend":
        from lect_c.backend import CBackend  # Every context imports this module: keep it light.

        return CBackend(self.name, options)


@lect.hookimpl
def lect_targets() -> list[lect.Target]:
    return [CTarget()]
