"""Importing a module here adds its ops to the tape's `RECORDERS`."""

from lect_autodiff.rules import (  # noqa: F401
    attention,
    control_flow,
    elementwise,
    formulas,
    layers,
    movement,
    recurrent,
    scans,
)
