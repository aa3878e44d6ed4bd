"""The cores that the process may use, as opposed to those that one of its threads is bound to."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from pathlib import Path

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_OPENMP_LIBRARY = re.compile(rb"/.*/lib(?:gomp|omp|iomp5)\b[^/\n]*$", re.MULTILINE)


def process_cores() -> set[int]:
    """The main thread's affinity, as it was before any OpenMP runtime bound that thread."""
    if sys.platform != "linux":
        return set(range(os.cpu_count() or 1))
    return os.sched_getaffinity(os.getpid()) | openmp_cores()


def openmp_cores() -> set[int]:
    """The cores of all of OpenMP's places, if it has bound the main thread to one of them.

    With `OMP_PROC_BIND`, importing torch does so. The places are then the only record of the
    affinity that the process started with, and lie within it.
    """
    if sys.platform != "linux" or not any(name in os.environ for name in _BINDING_VARIABLES):
        return set()
    main = os.sched_getaffinity(os.getpid())
    cores: set[int] = set()
    for runtime in _openmp_runtimes():
        if main in (places := _places(runtime)):
            cores.update(*places)
    return cores


def _openmp_runtimes() -> list[ctypes.CDLL]:
    """Those that are loaded. Wheels bring their own copies, under names of their own."""
    try:
        paths = set(_OPENMP_LIBRARY.findall(Path("/proc/self/maps").read_bytes()))
        libraries = [ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD) for path in paths]
    except OSError:  # There is no /proc, or a library's file has been deleted.
        return []
    return [library for library in libraries if hasattr(library, "omp_get_num_places")]


def _places(runtime: ctypes.CDLL) -> list[set[int]]:
    places = []
    for place in range(runtime.omp_get_num_places()):
        cores = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return places
