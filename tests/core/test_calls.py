import numpy as np
import pytest
from core.toy import context, names, run

import lect
from lect import LectError

X = np.float32([1, -2, 3, 4])


def vector(size):
    return f'tensor<?xf32, #lect.dims<["{size}"]>>'


N, M, K, FOUR = vector("n"), vector("m"), vector("k"), "tensor<4xf32>"
UNARY = f"({FOUR}) -> {FOUR}"


@pytest.fixture(scope="module")
def ctx():
    return context()


def test_a_callee_has_sizes_of_its_own(ctx):
    program = lect.parse(
        f"""
        func.func private @ones(%x: {N}) -> {K} {{
          %p = toy.positives(%x) : {K}
          %one = lect.constant() {{value = dense<1.0> : tensor<f32>}} : tensor<f32>
          %r = toy.expand(%one) {{shape = [#lect.size<"k">]}} : {K}
          return %r : {K}
        }}
        func.func private @twice(%x: {M}) -> {vector("j")} {{
          %a = func.call @ones(%x) : ({M}) -> {N}
          %b = func.call @ones(%a) : ({N}) -> {vector("j")}
          return %b : {vector("j")}
        }}
        func.func @main(%x: {N}, %y: {FOUR}) -> ({M}, {K}) {{
          %a = func.call @twice(%x) : ({N}) -> {M}
          %b = func.call @ones(%y) : ({FOUR}) -> {K}
          return %a, %b : {M}, {K}
        }}""",
        ctx,
    )
    for passes in ([], ["inline"], ["canonicalize"]):
        lect.apply_passes(program, passes)
        assert [out.tolist() for out in run(program, X[:3], X)] == [[1, 1], [1, 1, 1]]
    assert list(program.functions) == ["main"]
    assert {op.location.line for op in program if op.name == "toy.positives"} == {3}


def calling(name, callee, visibility="private"):
    return f"""
        func.func {visibility} @{name}(%x: {FOUR}) -> {FOUR} {{
          %y = func.call @{callee}(%x) : {UNARY}
          return %y : {FOUR}
        }}"""


NEGATE = f"""
    func.func private @negate(%x: {FOUR}) -> {FOUR} {{
      %y = toy.neg(%x) : {FOUR}
      return %y : {FOUR}
    }}"""


def test_deep_calls_inline_without_recursion(ctx):
    chain = [calling(f"f{i}", f"f{i + 1}") for i in range(1500)]
    text = calling("main", "f0", "") + "".join(chain) + calling("f1500", "negate") + NEGATE
    program = lect.parse(text, ctx)
    lect.apply_passes(program, "inline")
    assert names(program) == ["neg"]


def test_recursion_is_an_error_that_shows_the_cycle(ctx):
    program = lect.parse(calling("main", "a", "") + calling("a", "b") + calling("b", "a"), ctx)
    with pytest.raises(LectError, match=r"recursive call .* @main -> @a -> @b -> @a"):
        lect.apply_passes(program, "inline")


def test_only_unused_private_functions_are_dead(ctx):
    text = [
        calling("main", "negate", ""),
        calling("exported", "helper", ""),
        calling("helper", "declared"),
        f"func.func private @declared{UNARY}",
        calling("a", "b") + calling("b", "a"),
        calling("named", "negate") + '"t.table"() {entry = [@named]} : () -> ()',
    ]
    program = lect.parse("\n".join([*text, NEGATE]), ctx, allow_unregistered=True)
    lect.apply_passes(program, "dce")
    assert list(program.functions) == ["main", "exported", "helper", "declared", "named", "negate"]


def test_a_known_function_value_is_inlined_even_into_itself(ctx):
    def applying_twice(name, function, visibility):
        return f"""
        func.func {visibility} @{name}(%x: {FOUR}) -> {FOUR} {{
          %f = func.constant @{function} : {UNARY}
          %y = func.call @twice(%f, %x) : ({UNARY}, {FOUR}) -> {FOUR}
          %z = toy.sin(%y) : {FOUR}
          return %z : {FOUR}
        }}"""

    twice = f"""
        func.func private @twice(%f: {UNARY}, %x: {FOUR}) -> {FOUR} {{
          %y = func.call_indirect %f(%x) : {UNARY}
          %z = func.call_indirect %f(%y) : {UNARY}
          return %z : {FOUR}
        }}"""
    text = applying_twice("main", "inner", "") + applying_twice("inner", "negate", "private")
    program = lect.parse(text + twice + NEGATE, ctx)
    for generic in (False, True):
        assert str(lect.parse(program.to_text(generic=generic), ctx)) == str(program)
    expected = np.sin(np.sin(np.sin(X)))
    np.testing.assert_array_equal(run(program, X), expected)
    lect.apply_passes(program, "inline")
    assert names(program) == ["neg", "neg", "sin"] * 2 + ["sin"] and len(program.functions) == 1
    np.testing.assert_array_equal(run(program, X), expected)
