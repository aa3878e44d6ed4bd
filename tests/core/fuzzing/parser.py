"""Fuzzes the parser with atheris: any text must give a `LectError`, or read back once printed.

pip install atheris
PYTHONPATH=tests python -m core.fuzzing.parser -max_total_time=60
"""

import gc
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path
from types import FunctionType

from core.random_programs import Sample, random_program

import lect

PIECES = r"""
#map = affine_map<(d0)[s0] -> (d0 + s0)> !row = tensor<2x?xbf16>
#here = loc(callsite("a"("b":1:2) at fused<"m">["c":3:4 to :6, unknown]))
---
module @m attributes {a.b = [1, 2.0e3 : f16, 0x7F : i8, unit, @a::@"b", "s\0A" : i7, {c}]} {}
---
"a.b"() <{d = dense<[[true], [false]]> : tensor<2x1xi1>, e = array<f32: 1.0, 0x0>}> : () -> ()
---
lect.constant() {value = dense<(1.0, -2.0)> : tensor<900xcomplex<f32>>} : tensor<900xcomplex<f32>>
---
"a.b"() {r = dense_resource<r> : tensor<2xi8>, s = #lect.bytes<"0x00", tensor<i8>>} : () -> ()
{-# dialect_resources: { builtin: { r: "0x010000000102" } }, other: { a: { b: true } } #-}
---
func.func private @f(i1 {a.b}) -> (i1 {lect.name = "y"})
func.func @main(%a: i1 loc(#at)) -> i1 {
  %p:2 = "a.pair"() ({}, {^b(%c: !a.t<"x">): "a.end"() : () -> ()}) : () -> (i1, memref<?xi4>)
  "a.jump"(%p#0)[^next] : (i1) -> ()
^next:
  %r = call @f(%a) : (i1) -> i1 loc("f":1:2)
  return %r : i1
}
#at = loc("n")
---
func.func @main(%a: tensor<?xi8, #lect.dims<["min(n, 2) // m"]>>) {
  %t = lect.combine(%a) : tuple<tensor<?xi8, #lect.dims<["min(n, 2) // m"]>>>
  %b = lect.slice(%t) {index = 0} : tensor<?xi8, #lect.dims<["min(n, 2) // m"]>>
  lect.require() {size = #lect.size<"n - 1">, message = "é"}
  return
}
"""


@cache
def context():
    ctx = lect.IrContext(["builtin"], autoload=False)
    ctx.get_or_register_dialect(Sample)
    return ctx


def seeds():
    programs = [random_program(seed, context()) for seed in range(16)]
    texts = [p.to_text(generic=at % 2, weights=False) for at, p in enumerate(programs)]
    return [text.encode() for text in [*PIECES.split("---"), *texts] if len(text) < 1500]


def check(raw):
    """Whether the text is a valid program."""
    try:
        program = lect.parse(raw, context(), allow_unregistered=True, verify=False)
    except lect.LectError as error:
        assert error.location, error
        return False
    expected = program.to_text(generic=True, locations=False, weights=True)
    try:
        program.verify()
    except lect.LectError:
        return False
    for generic in (False, True):
        text = program.clone().to_text(generic=generic, weights=True)
        read = lect.parse(text, context(), allow_unregistered=True)
        again = read.to_text(generic=True, locations=False, weights=True)
        assert again == expected, f"{expected}\nreads back as\n{again}"
    return True


def main():
    import atheris

    warnings.simplefilter("error")
    texts = seeds()
    # To instrument all that is imported, NumPy too, would take minutes.
    for item in gc.get_objects():
        if type(item) is FunctionType and str(item.__module__).startswith("lect"):
            atheris.instrument_func(item)
    with tempfile.TemporaryDirectory() as corpus:
        for at, text in enumerate(texts):
            Path(corpus, str(at)).write_bytes(text)
        atheris.Setup([sys.argv[0], "-timeout=10", *sys.argv[1:], corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
