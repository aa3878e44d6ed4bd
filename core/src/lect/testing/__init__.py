"""The test kit, for lect's own ops and for those of any plugin.

Its pytest plugin adds the fixtures `target` and `precision`.
"""

from lect.testing.comparison import (
    CheckError,
    assert_close,
    assert_relative_error,
    relative_error,
    round_to_precision,
)
from lect.testing.formats import check_format
from lect.testing.ops import check_op
from lect.testing.programs import check_text, run_and_check, run_and_check_shapes
from lect.testing.targets import available_targets, copy_from_target, copy_to_target
from lect.testing.tensors import random_tensor

__all__ = [
    "CheckError",
    "assert_close",
    "assert_relative_error",
    "available_targets",
    "check_format",
    "check_op",
    "check_text",
    "copy_from_target",
    "copy_to_target",
    "random_tensor",
    "relative_error",
    "round_to_precision",
    "run_and_check",
    "run_and_check_shapes",
]
