"""Seeded random programs that use every kind of type, attribute, name and location."""

import random

import numpy as np

import lect
import lect_builtin as builtin
from lect import Block, Location, Region, Value

DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
]
LETTERS = "ab_. 09\"\\'\n\t<>{}()%#^@/?é中😀"


class Sample(lect.Dialect):
    name = "sample"


@Sample.op
def flat(*operands: Value) -> list[Value]: ...


@Sample.op
def nested(*operands: Value, first: Region, second: Region) -> list[Value]: ...


@Sample.type
class Box(lect.Type):
    label: str
    content: lect.Type


def random_bits(rng, dtype, shape):
    """Every bit pattern is as likely as any other, so NaNs with payloads come up too."""
    raw = np.frombuffer(rng.randbytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), np.uint8)
    return (raw & 1 if dtype == "bool" else raw).view(dtype).reshape(shape)


class Generator:
    def __init__(self, seed, ctx, letters):
        self.rng, self.ctx, self.letters = random.Random(seed), ctx, letters

    def some(self, make, most=3):
        return tuple(make() for _ in range(self.rng.randint(0, most)))

    def text(self):
        return "".join(self.rng.choices(self.letters, k=self.rng.randint(1, 5)))

    def size(self):
        a, b = lect.sizes.symbol(self.text()), lect.sizes.symbol("n")
        return self.rng.choice([0, 1, 7, a, 2 * a * b + 1, lect.sizes.minimum(a, 9) // 2 - b % 3])

    def type(self, depth=2):
        ctx, element = self.ctx, self.rng.choice(DTYPES)

        def inner():
            return self.type(depth - 1)

        makers = [
            lambda: ctx.foundation.element_type(element),
            lambda: ctx.foundation.tensor_type(self.some(self.size), element),
            lambda: builtin.VectorType.get(ctx, self.some(inner)),
            lambda: builtin.FunctionType.get(ctx, self.some(inner), self.some(inner)),
            lambda: Box.get(ctx, self.text(), inner()),
        ]
        return self.rng.choice(makers if depth else makers[:2])()

    def array(self):
        shape = self.rng.choice([(), (0, 2), (1,), (2, 3), (3, 1, 2), (120,), (40, 30)])
        return random_bits(self.rng, self.rng.choice(DTYPES), shape)

    def attribute(self, depth=2):
        rng = self.rng
        makers = [
            lambda: rng.choice([True, False, -(1 << 63), (1 << 64) - 1, rng.randint(-9, 9)]),
            lambda: rng.choice([0.0, -0.0, 0.1, 1e22, 5e-324, np.inf, -np.inf, np.nan]),
            lambda: random_bits(rng, "float64", ())[()],
            *(self.text, self.size, self.type, self.array),
            lambda: self.some(lambda: rng.choice([None, self.attribute(depth - 1)])),
            lambda: self.attributes(depth - 1),
        ]
        return rng.choice(makers if depth else makers[:-2])()

    def attributes(self, depth=2):
        return dict(self.some(lambda: (self.text(), self.attribute(depth)), 2))

    def fill(self, builder, visible, depth):
        rng, visible = self.rng, list(visible)
        for _ in range(rng.randint(0, 5)):
            line = self.text(), rng.randrange(99), rng.randrange(9)
            places = [Location(), Location(*line), Location(name="n"), Location(*line, self.text())]
            builder.location = rng.choice(places)
            operands = rng.choices(visible, k=rng.randint(0, 3))
            regions = [
                self.region(visible, depth - 1) for _ in range(2 * (rng.random() < depth / 8))
            ]
            types, attributes = self.some(self.type), self.attributes()
            op = builder.create(nested if regions else flat, operands, types, attributes, regions)
            for result in op.results:
                result.names = self.some(self.text, rng.choice([0, 2]))
            visible += op.results
        return self.some(lambda: rng.choice(visible))

    def region(self, visible, depth):
        block = Block(self.some(self.type))
        builder = lect.Builder(self.ctx, block)
        self.ctx.foundation.terminate(
            builder, self.fill(builder, [*visible, *block.arguments], depth)
        )
        return Region([block])


def random_program(seed, ctx, letters=LETTERS):
    generator = Generator(seed, ctx, letters)
    ctx.get_or_register_dialect(Sample)
    program = lect.Program.create(ctx, {generator.text(): generator.type() for _ in range(2)})
    program.set_outputs(generator.fill(program.builder(), program.inputs.values(), 2))
    return program


def structure(program, *, locations=True):
    """All that a program is, as plain data that does not rest on the printer."""
    numbers = {}

    def value(v):
        return numbers.setdefault(v, len(numbers)), v.type, v.names

    def exact(item):
        if isinstance(item, (np.ndarray, float)):
            return type(item), np.asarray(item).dtype, np.shape(item), np.asarray(item).tobytes()
        if isinstance(item, dict):
            return {key: exact(inner) for key, inner in item.items()}
        return tuple(map(exact, item)) if isinstance(item, tuple) else (type(item), item)

    return [
        (
            op.name,
            [value(v) for v in op.operands],
            [value(v) for v in op.results],
            {name: exact(op.attribute(name)) for name in op.attributes},
            [[([value(v) for v in b.arguments], len(b)) for b in r.blocks] for r in op.regions],
            locations and op.location,
        )
        for op in program.walk()
    ]
