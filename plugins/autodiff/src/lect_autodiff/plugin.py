"""The hooks of the autodiff plugin."""

from __future__ import annotations

import lect

LECT_API = 1
LECT_CACHEABLE = True
LECT_REQUIRES = ["nn_ops"]


@lect.hookimpl
def lect_dialects() -> list[type[lect.Dialect]]:
    from lect_autodiff.dialect import AutodiffDialect

    return [AutodiffDialect]


@lect.hookimpl
def lect_passes() -> list[type[lect.Pass]]:
    from lect_autodiff.grad_pass import Grad

    return [Grad]
