"""The processor that code is compiled for, and how many threads it should run on."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from lect import LectError
from lect_cpu.affinity import process_cores

_KIB = 1024
_MIB = 1024 * _KIB

# The x86-64 psABI's levels 1, 3 and 4, in LLVM's feature names.
_SSE2 = frozenset({"cmov", "cx8", "fxsr", "mmx", "sse", "sse2"})
_AVX2 = (
    _SSE2
    | {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
    | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
)
_AVX512 = _AVX2 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}
_NEON = frozenset({"fp-armv8", "neon"})
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20

_LEVELS = {
    "sse2": ("x86_64", "x86-64", _SSE2),
    "avx2": ("x86_64", "x86-64-v3", _AVX2),
    "avx512": ("x86_64", "x86-64-v4", _AVX512),
    "avx512-vnni": ("x86_64", "x86-64-v4", _AVX512 | {"avx512vnni"}),
    "neon": ("aarch64", "generic", _NEON),
    "neon-dotprod": ("aarch64", "generic", _NEON | {"dotprod"}),
}
_TYPICAL_CACHES = (32 * _KIB, 512 * _KIB, 8 * _MIB)


@dataclass(frozen=True)
class Processor:
    """An instruction set, in LLVM's names, with the sizes of one core's data caches."""

    triple: str
    name: str
    features: frozenset[str]
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int

    @property
    def architecture(self) -> str:
        """`x86_64` or `aarch64`, whatever the operating system calls it."""
        return _architecture(self.triple)

    @property
    def vector_bytes(self) -> int:
        if self.features >= _AVX512:
            return 64
        return 32 if "avx2" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bytes == 64 or self.architecture == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.architecture == "aarch64"

    @staticmethod
    @functools.cache
    def host() -> Processor:
        """The processor that this process runs on."""
        from llvmlite import binding as llvm

        triple = llvm.get_process_triple()
        features = frozenset(name for name, present in host_features().items() if present)
        if _architecture(triple) == "aarch64":
            features |= _NEON | ({"dotprod"} if _has_arm_dot_product() else set())
        return Processor(triple, llvm.get_host_cpu_name(), features, *_host_caches())

    @staticmethod
    def named(level: str) -> Processor:
        """A generic processor of a level such as `avx2` or `neon`, which the host need not run."""
        if level not in _LEVELS:
            raise LectError(f"unknown processor {level!r}; choose from {', '.join(_LEVELS)}")
        architecture, name, features = _LEVELS[level]
        host = Processor.host()
        native = host.architecture == architecture
        triple = host.triple if native else f"{architecture}-unknown-linux-gnu"
        return Processor(triple, name, features, *_TYPICAL_CACHES)

    @staticmethod
    def current() -> Processor:
        """The host, switched down to the level that `LECT_CPU` names if it is set."""
        host = Processor.host()
        level = os.environ.get("LECT_CPU")
        if not level:
            return host
        runnable = [name for name, (_, _, needs) in _LEVELS.items() if needs <= host.features]
        if level not in runnable:
            raise LectError(
                f"LECT_CPU is {level!r}, but this processor ({host.name}) runs only: "
                + ", ".join(runnable)
            )
        _, name, features = _LEVELS[level]
        return replace(host, name=name, features=features)


@functools.cache
def host_features() -> dict[str, bool]:
    """Each feature that LLVM looks for, and whether the host has it."""
    from llvmlite import binding as llvm

    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot tell on some systems; the processor's name then decides.
        return {}


def _has_arm_dot_product() -> bool:
    """LLVM does not always report it. Every Arm processor of Apple's Macs has it."""
    if sys.platform != "linux":
        return sys.platform == "darwin"
    return bool(ctypes.CDLL(None).getauxval(_AT_HWCAP) & _HWCAP_ASIMDDP)


def _architecture(triple: str) -> str:
    name = triple.partition("-")[0]
    return "aarch64" if name == "arm64" else name


def _host_caches() -> list[int]:
    found = _darwin_caches() if sys.platform == "darwin" else _linux_caches()
    return [found.get(level) or typical for level, typical in enumerate(_TYPICAL_CACHES, 1)]


def _linux_caches() -> dict[int, int]:
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        level, size = _read(cache / "level"), _read(cache / "size").removesuffix("K")
        if _read(cache / "type") != "Instruction" and level.isdecimal() and size.isdecimal():
            sizes[int(level)] = int(size) * _KIB
    return sizes


def _darwin_caches() -> dict[int, int]:
    def sysctl(name: str) -> int:
        value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
        ctypes.CDLL(None).sysctlbyname(
            name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
        )
        return value.value

    # Apple's cores share their second level in clusters.
    sharers = sysctl("hw.perflevel0.cpusperl2") or 1
    return {
        1: sysctl("hw.perflevel0.l1dcachesize") or sysctl("hw.l1dcachesize"),
        2: sysctl("hw.perflevel0.l2cachesize") // sharers or sysctl("hw.l2cachesize"),
        3: sysctl("hw.l3cachesize"),
    }


def default_threads() -> int:
    """`LECT_NUM_THREADS`, or else as many threads as affinity and cgroup quotas let run at once."""
    if setting := os.environ.get("LECT_NUM_THREADS", "").strip():
        if not setting.isdecimal() or int(setting) < 1:
            raise LectError(f"LECT_NUM_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    # Rounded down: a group that overdraws its quota is stopped whole until the next period.
    return max(1, math.floor(min([len(process_cores()), *cgroup_quotas()])))


def cgroup_quotas(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> Iterator[float]:
    """The CPU quotas, in cores, of this process's control groups and all their ancestors."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        # A container may see its own group mounted as the root, so the walk ends there.
        for ancestor in (group, *group.parents):
            if not controllers:
                quota, _, period = _read(mount / ancestor / "cpu.max").partition(" ")
            elif "cpu" in controllers.split(","):
                quota = _read(mount / "cpu" / ancestor / "cpu.cfs_quota_us")
                period = _read(mount / "cpu" / ancestor / "cpu.cfs_period_us")
            else:
                break
            if quota.isdecimal() and period.isdecimal():  # "max" and "-1" mean no limit.
                yield int(quota) / int(period)


def _read(path: Path) -> str:
    """The text of one of the kernel's files, or nothing where it is absent or forbidden."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
