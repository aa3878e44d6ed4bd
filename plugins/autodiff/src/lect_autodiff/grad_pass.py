"""The pass `grad`. Every context that lists its passes imports this, so it is light."""

from __future__ import annotations

import lect


class Grad(lect.Pass):
    """Adds the gradients by the inputs or named values `wrt`, separated by commas, as outputs."""

    wrt: str = ""

    def run(self, program: lect.Program, target: str | None) -> bool:
        from lect_autodiff.programs import differentiate

        result = differentiate(program, self.wrt.split(",") if self.wrt else None)
        old, new = (each.module.regions[0].block for each in (program, result))
        for op in reversed(old):
            op.erase()
        for op in new:
            old.insert(op)
        return True
