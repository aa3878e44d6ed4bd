"""What an author's function does wrong is a `LectError` that points to the author's line."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import lect
from lect import LectError, Tensor, Value

X = np.float32(2)


@pytest.fixture
def dialect():
    return type("Mine", (lect.Dialect,), {"name": "mine"})


def traced(dialect, function, kernels=()):
    plugin = SimpleNamespace(
        lect_dialects=lect.hookimpl(lambda: [dialect]),
        lect_kernels=lect.hookimpl(lambda target: kernels),
    )
    return lect.trace(function, X, ctx=lect.IrContext([plugin]))


def same(x: Tensor) -> lect.Type:
    return x.type


def slip(*arguments):
    return np.reshape(np.ones(3), 2)


def in_a_body(dialect):
    @dialect.op
    def op(x: Tensor) -> Tensor:
        return slip()

    traced(dialect, op)


def in_a_verifier(dialect):
    (op := dialect.op(same)).verifier(slip)
    traced(dialect, op).verify()


def in_a_type(dialect):
    dialect.type(type("Odd", (lect.Type,), {"verify": slip})).get(lect.IrContext())


def in_a_folder(dialect):
    (op := dialect.op(same)).folder(slip)
    lect.apply_passes(traced(dialect, op), "fold")


def in_a_rewrite(dialect):
    dialect.rewrite("nn.sin")(slip)
    lect.apply_passes(traced(dialect, np.sin), "canonicalize")


def in_a_pass(dialect):
    lect.apply_passes(traced(dialect, np.sin), [type("Odd", (lect.Pass,), {"run": slip})()])


def in_a_kernel(dialect):
    op = dialect.op(same)
    lect.compile(traced(dialect, op, [lect.Kernel(op, slip)]))(X)


@pytest.mark.parametrize(
    "use", [in_a_body, in_a_verifier, in_a_type, in_a_folder, in_a_rewrite, in_a_pass, in_a_kernel]
)
def test_an_exception_names_the_authors_line_and_not_numpys(dialect, use):
    with pytest.raises(LectError, match="raised ValueError") as caught:
        use(dialect)
    assert f"raised at {__file__}:{slip.__code__.co_firstlineno + 1}" in caught.value.notes
    assert isinstance(caught.value.__cause__, ValueError)


def test_results_must_be_what_the_annotation_says(dialect):
    @dialect.type
    class Pcm(lect.Type): ...

    @dialect.op
    def a_type(x: Tensor) -> Tensor:
        return x.type

    @dialect.op
    def a_class(x: Tensor) -> Pcm:
        return Pcm

    @dialect.op
    def another(x: Tensor) -> tuple[lect.Type, Pcm]:
        return x.type, x.type

    @dialect.op
    def given(x: Tensor) -> Value[Pcm]: ...

    for function, message in [
        (a_type, "annotated `-> lect.Type`"),
        (a_class, "returned the class Pcm"),
        (another, "is declared to give a Pcm, not tensor<f32>"),
        (lambda x: given(x, results=x.type), "is declared to give a Pcm, not tensor<f32>"),
    ]:
        with pytest.raises(LectError, match=message):
            traced(dialect, function).verify()


def test_a_verifier_may_answer_false_and_also_guards_a_call_on_arrays():
    class Guarded(lect.Dialect):
        name = "guarded"

    @Guarded.op
    def scale(x: Tensor, *, by: int) -> Tensor:
        return x * by

    scale.verifier(lambda op: op.attribute("by") > 0)
    assert scale(X, by=3) == 6
    with pytest.raises(lect.VerificationError, match="its verifier refuses it"):
        scale(X, by=0)


def test_false_is_not_taken_for_a_constant(dialect):
    dialect.rewrite("nn.sin")(lambda op: False)
    with pytest.raises(LectError, match=r"it gave False; .* None to decline"):
        lect.apply_passes(traced(dialect, np.sin), "canonicalize")


def test_a_condition_on_a_tensor_is_told_how_to_get_a_constant(dialect):
    dialect.rewrite(lambda x, a: x * a, when=lambda a: a == 1)(lambda x: x)
    with pytest.raises(LectError, match="annotate the rewrite's parameter as float"):
        lect.apply_passes(traced(dialect, lambda x: x * 2), "canonicalize")


def test_examples_must_suit_the_function_that_is_called():
    def product(a, b):
        return a * b

    with pytest.raises(LectError, match=r"must be a function that takes \(a\)"):
        lect.trace(product, X)
    squared = functools.wraps(product)(lambda a: product(a, a))
    assert [op.name for op in lect.trace(squared, X)] == ["nn.multiply"]


def test_a_regions_arguments_are_types_or_values():
    with pytest.raises(LectError, match="given by a type or a value"):
        lect.trace(lambda: lect.trace_region(np.sin, (2, 3)))
