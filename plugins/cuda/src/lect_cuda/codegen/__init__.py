"""Kernel IR to CUDA C. A task is a thread, and a vector is an array in its registers."""

from lect_cuda.codegen.indices import needs_wide_indices
from lect_cuda.codegen.kernel import can_fault, generate, prelude
from lect_cuda.codegen.scratch import workspace_bytes

__all__ = ["can_fault", "generate", "needs_wide_indices", "prelude", "workspace_bytes"]
