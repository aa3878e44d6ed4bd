"""Compiles the encoder beside this file, checks it against the reference, and times both."""

from __future__ import annotations

import time
import timeit

from encoder import LAYERS, WIDTH, encoder

import lect
from lect.testing import assert_relative_error, random_tensor, relative_error


def main() -> None:
    tokens = random_tensor((128, WIDTH), "float32")
    program = lect.trace(encoder, tokens)
    print(f"A transformer encoder of {LAYERS} layers and {len(program)} ops, on 128 tokens.")

    start = time.perf_counter()
    native = lect.compile(program, "cpu")
    print(f"Compiled for this CPU in {time.perf_counter() - start:.2f} s.")

    reference = lect.compile(program, "reference")
    result, expected = native(tokens), reference(tokens)
    assert_relative_error(result, expected, 1e-4)
    error = relative_error(result, expected)
    print(f"It matches the reference, with a relative error of {error:.1e}.")

    for name, executable in (("reference", reference), ("cpu", native)):
        seconds = min(timeit.repeat(lambda run=executable: run(tokens), number=1, repeat=10))
        print(f"{name:>10}: {seconds * 1e3:7.2f} ms")


if __name__ == "__main__":
    main()
