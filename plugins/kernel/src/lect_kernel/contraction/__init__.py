"""The register-tiled contraction behind every matmul-like loop kernel on a CPU.

A `Tile` is the microkernel: it takes a `Dot` instruction and a loader for each operand, and leaves
the sums in registers for the caller's epilogue. `gemm` puts cache blocking and threads around it.
Like the loop kernels that it is written in, this may change between releases.
"""

from lect_kernel.contraction.blocking import Blocking
from lect_kernel.contraction.dots import MAX_SMALL_RHS, Dot
from lect_kernel.contraction.gemm import CacheBlock, Microkernel, gemm
from lect_kernel.contraction.halves import read_widened
from lect_kernel.contraction.indexing import ceil_div, even_split, grid, pinned, tail_mask
from lect_kernel.contraction.packed.kernels import packed_matmul, packed_rows
from lect_kernel.contraction.packed.matrices import Decoder, Quantized
from lect_kernel.contraction.packing import matmul, pack_panels
from lect_kernel.contraction.tile import CACHE_LINE, Tile, prefetch_share

__all__ = [
    "CACHE_LINE",
    "MAX_SMALL_RHS",
    "Blocking",
    "CacheBlock",
    "Decoder",
    "Dot",
    "Microkernel",
    "Quantized",
    "Tile",
    "ceil_div",
    "even_split",
    "gemm",
    "grid",
    "matmul",
    "pack_panels",
    "packed_matmul",
    "packed_rows",
    "pinned",
    "prefetch_share",
    "read_widened",
    "tail_mask",
]
