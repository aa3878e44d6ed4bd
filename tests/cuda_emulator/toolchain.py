"""Compiles CUDA C for the host, with g++."""

import atexit
import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from lect_cuda.codegen import prelude

HERE = Path(__file__).parent
# Without C++'s own headers, <math.h> is C's, which is read far sooner.
FLAGS = "-std=c++17 -O0 -fPIC -nostdinc++ -fno-exceptions -fno-asynchronous-unwind-tables -w -pipe"
CHECKED = ["-fsanitize=alignment"]


def gxx(*arguments, text=None):
    command = ["g++", *FLAGS.split(), *map(str, arguments)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:4000]


@functools.cache
class Toolchain:
    """There is one in a process, since kernels find the fibers by their global names."""

    def __init__(self):
        self.folder = folder = Path(tempfile.mkdtemp(prefix="lect-emulator-"))
        atexit.register(self.close)
        self._kernels = {}
        gxx("-O1", "-shared", HERE / "threads.cpp", "-o", folder / "threads.so")
        self.launch = ctypes.CDLL(folder / "threads.so", ctypes.RTLD_GLOBAL).launch
        self.launch.restype = ctypes.c_char_p
        (folder / "prelude.h").write_text((HERE / "cuda.h").read_text() + prelude())
        gxx(*CHECKED, "-x", "c++-header", folder / "prelude.h")

    def close(self):
        shutil.rmtree(self.folder)

    def load(self, sources):
        """A function for each source. Generated ones are compiled together, and only once."""
        missing = [source for source in dict.fromkeys(sources) if source not in self._kernels]
        if generated := [source for source in missing if source.generated]:
            self._compile(generated, self.folder / "prelude.h")
        for source in missing:
            if not source.generated:
                self._compile([source], HERE / "cuda.h")
        return [self._kernels[source] for source in sources]

    def _compile(self, sources, header):
        path = self.folder / f"{len(self._kernels)}.so"
        text = "\n".join(source.text for source in sources)
        link = ["-shared", "-nostdlib", "-o", path]
        gxx(*CHECKED, "-include", header, *link, "-x", "c++", "-", text=text)
        library = ctypes.CDLL(path)
        self._kernels.update((source, library[source.name]) for source in sources)
