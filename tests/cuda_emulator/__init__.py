"""A GPU made of the host's memory and g++, behind the interface of the driver's layer.

It is strict where hardware would be: about bounds, alignment, barriers and the limits of a launch.
It also keeps a clock for each stream, and so notices memory that two streams use in no order.
"""

import bisect
import ctypes
import functools
import math
import mmap
import threading
import timeit
from collections import Counter, defaultdict

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from cuda_emulator.toolchain import Toolchain
from lect import LectError
from lect_cuda.devices import Device

MOST_ARGUMENTS = 128
HOST = 0
POISON = 0xFF  # NaN as a float, and -1 as an index.
LARGEST_POISONED = 1 << 24
LIBC = ctypes.CDLL(None)


class Block:
    """Memory that ends at a page which cannot be touched, and starts after one."""

    def __init__(self, size):
        self.size, self.uses = size, {}
        pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self.mapping = mmap.mmap(-1, pages + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE)
        start = np.frombuffer(self.mapping, np.uint8).ctypes.data
        end = start + mmap.PAGESIZE + pages
        for guard in (start, end):
            assert LIBC.mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
        self.address = (end - size) // 16 * 16


def queued(method):
    """Makes a method work on a stream: done at once, unless the stream is being captured."""

    @functools.wraps(method)
    def enqueue(self, *arguments):
        *rest, stream = arguments
        if isinstance(stream, list):
            stream.append(lambda actual: method(self, *rest, actual))
            return
        with self.lock:
            self.counts[method.__name__] += 1
            method(self, *arguments)

    return enqueue


class Emulator(Device):
    """`counts` says how often each method was called, outside graphs; `sources`, what ran."""

    ordinal = 0

    def __init__(self):
        self.toolchain = Toolchain()
        self.capacity = 8 << 30
        self.counts, self.sources, self.products = Counter(), {}, []
        self.lock = threading.RLock()
        self.live, self._spare, self._starts = {}, defaultdict(list), []
        self._clocks = defaultdict(Counter)

    def activate(self):
        pass

    def load(self, sources):
        with self.lock:
            self.sources.update(dict.fromkeys(sources))
            return self.toolchain.load(sources)

    def allocate(self, size, stream):
        with self.lock:
            if size + sum(block.size for block in list(self.live.values())) > self.capacity:
                raise LectError(f"the GPU has not enough memory left for {size:,} bytes")
            self.counts["allocate"] += 1
            spare = self._spare[size, stream]
            block = spare.pop() if spare else Block(size)
            if size <= LARGEST_POISONED:
                ctypes.memset(block.address, POISON, size)
            self.live[block.address] = block
            bisect.insort(self._starts, block.address)

        def free():
            with self.lock:
                self._use([block.address], stream, writes=True)
                del self.live[block.address]
                self._starts.remove(block.address)
                if sum(map(len, self._spare.values())) > 256:
                    self._spare.clear()
                self._spare[size, stream].append(block)

        return block.address, free

    def ordinal_of(self, address):
        assert self._block_at(address)
        return self.ordinal

    @queued
    def copy(self, destination, source, size, stream):
        self._use([source], stream, size=size)
        self._use([destination], stream, writes=True, size=size)
        ctypes.memmove(destination, source, size)

    @queued
    def zero(self, address, size, stream):
        self._use([address], stream, writes=True, size=size)
        ctypes.memset(address, 0, size)

    @queued
    def launch(self, kernel, grid, block, arguments, stream):
        assert min(grid) > 0 and grid[0] < 2**31 and max(grid[1:]) < 2**16, grid
        assert 0 < math.prod(block) <= 1024, block
        assert all(type(argument) is int for argument in arguments)
        geometry = (ctypes.c_uint * 6)(*grid, *block)
        words = (ctypes.c_long * MOST_ARGUMENTS)(*arguments)
        self._use(arguments, stream)
        failure = self.toolchain.launch(kernel, geometry, words)
        assert failure is None, f"{kernel.__name__}: {failure.decode()}"

    @queued
    def multiply(self, product, stream):
        """What cuBLAS's manual says of a strided, batched gemm."""
        dtype = np.dtype(getattr(ml_dtypes, product.dtype, product.dtype))

        def matrices(operand, rows, columns, writes=False):
            rows, columns = (columns, rows) if operand.transposed else (rows, columns)
            assert operand.leading >= max(1, rows)
            shape, steps = (product.batch, rows, columns), (operand.stride, 1, operand.leading)
            size = (1 + int(np.dot(np.array(shape) - 1, steps))) * dtype.itemsize
            self._use([operand.address], stream, writes, size)
            flat = np.frombuffer((ctypes.c_char * size).from_address(operand.address), np.uint8)
            bits = flat.view(f"u{dtype.itemsize}")
            stored = as_strided(bits, shape, [step * dtype.itemsize for step in steps]).view(dtype)
            return stored.mT if operand.transposed else stored

        self.products = [*self.products[-15:], product]
        self._use([product.workspace], stream, True, product.workspace_bytes)
        a, b = matrices(product.a, product.m, product.k), matrices(product.b, product.k, product.n)
        wide = np.float64 if dtype == np.float64 else np.float32
        with np.errstate(all="ignore"):
            matrices(product.c, product.m, product.n, True)[...] = a.astype(wide) @ b.astype(wide)

    def capture(self, enqueue):
        self.counts["capture"] += 1
        enqueue(nodes := [])
        return functools.partial(self.replay, nodes)

    @queued
    def replay(self, nodes, stream):
        for node in nodes:
            node(stream)

    def time(self, enqueues, stream):
        return [timeit.timeit(functools.partial(each, stream), number=1) for each in enqueues]

    def wait(self, stream, other):
        with self.lock:
            self._clocks[stream] |= self._clocks[other]

    def synchronize(self, stream):
        self.counts["synchronize"] += 1
        self.wait(HOST, stream)

    def _block_at(self, address):
        at = bisect.bisect(self._starts, address)
        block = self.live[self._starts[at - 1]] if at else None
        return block if block and address < block.address + block.size else None

    def _use(self, addresses, stream, writes=False, size=0):
        """Checks that a use comes after the block's first, which wrote it. A write follows all."""
        clock = self._clocks[stream]
        clock |= self._clocks[HOST]
        clock[stream] += 1
        for address in addresses:
            if block := self._block_at(address):
                assert address + size <= block.address + block.size, "out of bounds"
                if writes or not block.uses:
                    earlier, block.uses = block.uses, {None: (stream, clock[stream])}
                else:
                    earlier = {None: block.uses[None]}
                    block.uses[stream] = stream, clock[stream]
                assert all(clock[s] >= time for s, time in earlier.values()), "streams race"
