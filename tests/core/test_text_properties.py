import random

import numpy as np
import pytest
from core.fuzzing.parser import check, seeds
from core.random_programs import DTYPES, random_bits, random_program, structure

import lect

CTX = lect.IrContext(["builtin"], autoload=False)


@pytest.mark.parametrize("generic", [False, True])
def test_random_programs_read_back_exactly(generic):
    for seed in range(150):
        program = random_program(seed, CTX)
        text = program.to_text(generic=generic, locations=True, weights=True)
        read = lect.parse(text, CTX)
        assert structure(read) == structure(program), f"seed {seed}"
        assert read.to_text(generic=generic, locations=True, weights=True) == text


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "float" in name])
def test_floats_read_back_to_the_bit(dtype):
    size = np.dtype(dtype).itemsize
    values = (
        random_bits(random.Random(0), dtype, (3000,)) if size > 1 else np.arange(256, dtype="u1")
    )
    element = CTX.foundation.element_type(dtype)
    for chunk in np.array_split(values.view(dtype), 40):
        dense = CTX.foundation.attribute(chunk)
        assert lect.Parser(str(dense), CTX).attribute() is dense
        for bits in chunk.view(f"u{size}")[:8]:
            scalar = lect.Parser(f"{bits:#x} : {element}", CTX).attribute()
            assert scalar.value.tobytes() == bits.tobytes()
            assert lect.Parser(str(scalar), CTX).attribute() is scalar


def test_damaged_texts_give_only_lect_errors():
    rng, texts = random.Random(0), seeds()
    accepted = 0
    for _ in range(1500):
        text, other = rng.choice(texts), rng.choice(texts)
        at, source = rng.randrange(len(text)), rng.randrange(len(other))
        piece = other[source : source + rng.choice([0, 1, 1, 12])]
        accepted += check(text[:at] + piece + text[at + rng.choice([0, 1, 1, 12]) :])
    assert 100 < accepted < 1400
