"""The test kit, for lect's own ops and for those of any plugin.

Its pytest plugin adds the fixtures `target` and `precision`, and collects IR tests.
"""

from lect.testing.comparison import (
    CheckError,
    assert_close,
    assert_relative_error,
    compare_outputs,
    relative_error,
    round_to_precision,
)
from lect.testing.debugging import Finding, first_difference, first_non_finite
from lect.testing.formats import check_format
from lect.testing.gradients import check_grad
from lect.testing.ops import check_op
from lect.testing.programs import check_text, run_and_check, run_and_check_shapes
from lect.testing.targets import (
    available_targets,
    check_target,
    conformance_checks,
    copy_from_target,
    copy_to_target,
)
from lect.testing.tensors import random_tensor

__all__ = [
    "CheckError",
    "Finding",
    "assert_close",
    "assert_relative_error",
    "available_targets",
    "check_format",
    "check_grad",
    "check_op",
    "check_target",
    "check_text",
    "compare_outputs",
    "conformance_checks",
    "copy_from_target",
    "copy_to_target",
    "first_difference",
    "first_non_finite",
    "random_tensor",
    "relative_error",
    "round_to_precision",
    "run_and_check",
    "run_and_check_shapes",
]
