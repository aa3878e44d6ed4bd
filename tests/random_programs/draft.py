"""A random program while it grows: its tensors so far, and ways to draw more."""

import math
import random

import ml_dtypes
import numpy as np

import lect
import lect_nn_ops as nn
from lect import sizes

DTYPES = {
    "f": [np.float32] * 8 + [np.float64, np.float64, np.float16, ml_dtypes.bfloat16],
    "i": [np.int8, np.int16, np.int32, np.int32, np.int64],
    "u": [np.uint8, np.uint8, np.uint16, np.uint32, np.uint64],
    "b": [np.bool_],
}
# Around the widths of vectors and tiles, where loops have remainders.
EXTENTS = [1, 2, 3, 4, 8] * 2 + [5, 6, 7, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 130]


def elements(shape, dtype, seed):
    """Values of one of several temperaments, from whole numbers that add exactly to the wildest."""
    draw, dtype = np.random.default_rng(seed), np.dtype(dtype)
    temperament = draw.choice(["whole", "plain", "plain", "positive", "special", "wild"])
    if dtype.kind == "b":
        return np.asarray(draw.random(shape) < draw.choice([0.1, 0.5, 0.9]))
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        special = [limits.min, limits.max, 0, 1, max(-1, limits.min), limits.bits, limits.bits - 1]
        low, high = (limits.min, limits.max) if temperament == "wild" else (max(-9, limits.min), 9)
        values = draw.integers(low, high, shape, dtype, endpoint=True)
    else:
        limits = ml_dtypes.finfo(dtype)
        special = [np.nan, np.inf, -np.inf, -0.0, -0.0, 0.0, 0.0, 1.0, -1.0, 0.5, -2.5]
        values = draw.standard_normal(shape)
        if temperament == "whole":
            values = np.rint(4 * values) / 2
        elif temperament == "positive":
            values = np.abs(values) + 0.01
        elif temperament == "wild":
            special += [float(limits.max), float(limits.smallest_subnormal)]
            special += [2.0**31, -(2.0**63), 255.5]  # Where casts to integers saturate.
            values = values * 10 ** draw.uniform(-6, 6, shape)
    with np.errstate(over="ignore"):
        values, special = np.asarray(values).astype(dtype), np.array(special, dtype)
    if temperament in ("special", "wild"):
        places = draw.random(shape) < draw.choice([0.02, 0.1, 0.6])
        values = np.where(places, draw.choice(special, shape), values)
    return values


class Draft(random.Random):
    """Ops go to the current builder, and new inputs become arguments of `block`."""

    def __init__(self, seed):
        super().__init__(seed)
        self.tensors, self.block, self.depth = [], lect.Block(), 0
        self.state, self.lengths = [], {}  # Inputs with their next values; the sizes that grow.
        self.guesses = {}  # For the sizes that depend on data.
        self.most_elements = self.choice([60, 600, 600, 4000, 4000, 4000, 30_000, 150_000])
        self.symbols = {name: self.choice(EXTENTS) for name in self.choice(["", "", "n", "nm"])}

    def chance(self, probability):
        return self.random() < probability

    def known(self, size):
        """What a size is on the first run."""
        return sizes.evaluate(size, self.guesses | self.symbols | self.lengths)

    def is_given(self, *shape):
        return sizes.symbols(*shape) <= {*self.symbols, *self.lengths}

    def count(self, shape):
        """The elements of a shape on the first run, as if it were not empty."""
        return math.prod(max(self.known(extent), 1) for extent in shape)

    def extent(self):
        if self.symbols and self.chance(0.35):
            return sizes.symbol(self.choice(sorted(self.symbols)))
        if self.most_elements > 10_000 and self.chance(0.2):
            return self.randint(100, 3000)
        return 0 if self.chance(0.015) else self.choice(EXTENTS)

    def shape(self, rank):
        shape = [self.extent() for _ in range(rank)]
        while self.count(shape) > self.most_elements:
            shape[self.randrange(rank)] = self.randint(1, 4)
        return shape

    def dtype(self, kinds="biuf"):
        kinds = [kind for kind in kinds if kind in DTYPES]
        kind = self.choices(kinds, [6 if kind == "f" else 1 for kind in kinds])[0]
        return np.dtype(self.choice(DTYPES[kind]))

    def new(self, shape, dtype, constant=0.25):
        """An input, or by chance a constant."""
        if all(isinstance(extent, int) for extent in shape) and self.chance(constant):
            return lect.constant(elements(shape, dtype, self.getrandbits(32)))
        if not self.is_given(*shape):
            raise lect.LectError("an input cannot have a size that depends on data")
        type = lect.Builder.current().ir_context.foundation.tensor_type(shape, dtype)
        self.tensors.insert(0, lect.Tensor(self.block.add_argument(type)))
        return self.tensors[0]

    def operand(self, kinds="biuf", ranks=range(5)):
        """Mostly the latest tensor, so that chains form; at times one that is used already."""
        fitting = [x for x in self.tensors if x.ndim in ranks]
        if not fitting or self.chance(0.04):
            rank = self.choices(ranks, [1 + (rank > 0) + 2 * (rank in (2, 3)) for rank in ranks])[0]
            return self.new(self.shape(rank), self.dtype(kinds), constant=0.03)
        x = fitting[-1] if self.chance(0.7) else self.choice(fitting)
        return x if x.element_type.kind in kinds else nn.cast(x, to=self.dtype(kinds))

    def peer(self, x, dtype=None, grow=True):
        """A tensor that broadcasts against x."""
        dtype = x.dtype if dtype is None else dtype
        fitting = [y for y in self.tensors if _stretches(y.shape, x.shape)]
        if fitting and self.chance(0.5):
            y = self.choice(fitting)
            return y if y.dtype == dtype else nn.cast(y, to=dtype)
        if self.chance(0.25):
            return lect.constant(np.array(self.choice([0, -0.0, 1, 1, 2, 0.5, 3])).astype(dtype))
        shape = x.shape[self.choice([0, 0, self.randint(0, x.ndim)]) :]
        shape = [self.extent() if grow and n == 1 and self.chance(0.3) else n for n in shape]
        return self.new([1 if self.chance(0.2) else n for n in shape], dtype)

    def axis(self, x):
        return self.choice([-1, self.randrange(x.ndim)])

    def axes(self, x):
        if x.ndim and self.chance(0.6):
            return [self.axis(x)]
        return self.sample(range(x.ndim), self.randint(0, x.ndim))


def _stretches(shape, to):
    pairs = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(extent in (1, wanted) for extent, wanted in pairs)
