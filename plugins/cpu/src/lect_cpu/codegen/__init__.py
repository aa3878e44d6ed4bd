"""From kernel IR to LLVM IR. Loops and vectors are already decided; this only spells them."""

from lect_cpu.codegen.kernel import generate, workspace_bytes

__all__ = ["generate", "workspace_bytes"]
