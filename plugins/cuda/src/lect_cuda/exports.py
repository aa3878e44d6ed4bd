"""The public names of `lect_cuda`, which are imported when one of them is first used."""

from lect_cuda.backend import sources
from lect_cuda.handwritten import launch
from lect_cuda.streams import stream
from lect_cuda.tensor import CudaTensor, to_device

__all__ = ["CudaTensor", "launch", "sources", "stream", "to_device"]
