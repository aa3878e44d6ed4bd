from __future__ import annotations

import enum
import inspect
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pytest

import lect
from lect import DeclarationError, LectError, Region, Size, Tensor, Value
from lect.testing import check_text

X = np.zeros(3, np.float32)


class Demo(lect.Dialect):
    name = "demo"


class Signedness(enum.IntEnum):
    SIGNLESS, SIGNED, UNSIGNED = range(3)


class Word(enum.Enum):
    """Its members read like a type and a truth value."""

    index = 1
    true = 2


@Demo.type
class IntType(lect.Type):
    width: int
    signedness: Signedness = Signedness.SIGNLESS

    def verify(self):
        if self.width < 1:
            raise LectError("the width must be positive")


@Demo.type
class Chain(lect.Type):
    element: lect.ElementType
    rest: Chain | None = None


@Demo.attribute
class Settings(lect.Attribute):
    scale: float
    label: str
    words: Sequence[Word]
    shape: tuple[Size, ...]
    mode: Literal["fast", "exact"]
    inner: lect.Attribute | None


@Demo.type
class Grid(lect.Type):
    rows: int
    columns: int

    def spelling(self):
        return f"!demo.grid<{self.rows} by {self.columns}>"

    @classmethod
    def parse(cls, parser):
        parser.expect("<")
        rows, _, columns = parser.integer(), parser.expect("by"), parser.integer()
        parser.expect(">")
        return cls.get(parser.ir_context, rows, columns)


@Demo.op
def gather(x: Tensor, bias: Tensor | None = None, rest: Sequence[Tensor] = ()) -> lect.Type:
    return x.type


@Demo.op
def halves(x: Tensor, *, sign: Signedness = Signedness.SIGNED) -> tuple[lect.Type, lect.Type]:
    return x.type, x.type


@Demo.op
def repeat(x: Tensor, *, body: Region, times: int) -> lect.Type:
    return x.type


@repeat.verifier
def at_least_once(op):
    if op.attribute("times") < 1:
        raise LectError("must run at least once")


@Demo.op
def width_of(x: Value[IntType]) -> Value: ...


@pytest.fixture
def ctx():
    context = lect.IrContext(["builtin"], autoload=False)
    context.get_or_register_dialect(Demo)
    return context


def test_fields_are_converted_to_their_annotations(ctx):
    signed = IntType.get(ctx, 4, Signedness.SIGNED)
    assert all(IntType.get(ctx, 4, given) is signed for given in (1, "signed", "SIGNED"))
    assert signed.signedness is Signedness.SIGNED
    assert IntType.get(ctx, 4).signedness is Signedness.SIGNLESS
    assert str(Chain.get(ctx, "float32")) == "!demo.chain<f32, unit>"


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (("4",), "'width' must be int, not '4'"),
        ((True,), "'width' must be int"),
        ((4.0,), "'width' must be int"),
        ((4, 3), "'signedness' must be one of signless, signed, unsigned, not 3"),
        ((0,), "the width must be positive"),
        ((), "missing a required argument: 'width'"),
        ((1, 1, 1), "too many"),
        (({4},), "cannot take these parameters"),
    ],
)
def test_wrong_parameters_are_refused(ctx, parameters, message):
    IntType.get(ctx, 4), IntType.get(ctx, 1)
    with pytest.raises(LectError, match=message):
        IntType.get(ctx, *parameters)


def test_declared_types_and_attributes_print_and_parse(ctx):
    n = lect.sizes.symbol("n")
    inner = ctx.foundation.attribute((1, "a"))
    settings = Settings.get(ctx, 2, 'a"é', [Word.index, Word.true], [n + 1, 3], "exact", inner)
    expected = {
        IntType.get(ctx, 4, 1): "!demo.int<4, signed>",
        Chain.get(ctx, "int8", Chain.get(ctx, "bool")): "!demo.chain<i8, !demo.chain<i1, unit>>",
        Grid.get(ctx, 2, 3): "!demo.grid<2 by 3>",
        settings: '#demo.settings<2.0, "a\\22é", [index, true], [#lect.size<"n + 1">, 3], '
        '"exact", [1, "a"]>',
    }
    for item, text in expected.items():
        assert str(item) == text
        parser = lect.Parser(text, ctx)
        assert (parser.type() if isinstance(item, lect.Type) else parser.attribute()) is item
    assert lect.Parser("!demo.int<4>", ctx).type() is IntType.get(ctx, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("!demo.int<4, sined>", "1:14: expected one of signless, signed, unsigned"),
        ("!demo.int<0>", "1:1: the width must be positive"),
        ("!demo.itn<4>", "no type 'itn'; did you mean 'int'"),
    ],
)
def test_mistakes_in_a_type_are_located(ctx, text, message):
    with pytest.raises(lect.ParseError, match=message):
        lect.Parser(text, ctx).type()


def test_a_field_may_stand_for_a_property_of_its_base(ctx):
    class Local(lect.Dialect):
        name = "local"

    @Local.type
    class Narrow(lect.ElementType):
        bits: int

    assert Narrow.get(ctx, 3).bits == 3


def test_optional_and_variadic_operands_keep_their_groups(ctx):
    def function(x):
        return gather(x), gather(x, x), gather(x, None, [x, x]), gather(x, rest=[x], bias=x)

    program = lect.parse(str(lect.trace(function, X, ctx=ctx)), ctx)
    groups = [gather.arguments(op, range(len(op.operands))) for op in program]
    assert groups == [[0, None, []], [0, 1, []], [0, None, [1, 2]], [0, 1, [2]]]


def test_results_regions_and_verifiers(ctx):
    def function(x, times=2):
        body = lect.trace_region(lambda y: halves(y, sign="unsigned")[1], x.type)
        return repeat(halves(x)[0], body=body, times=times)

    program = lect.trace(function, X, ctx=ctx)
    check_text(program)
    signs = [halves.keywords(op)["sign"] for op in program.walk() if op.definition is halves]
    assert signs == [Signedness.SIGNED, Signedness.UNSIGNED]
    with pytest.raises(lect.VerificationError, match=r"demo\.repeat: must run at least once"):
        lect.trace(lambda x: function(x, 0), X, ctx=ctx).verify()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: halves(x, x), r"takes the operands \(x\), but got 2"),
        (lambda x: halves(x, x=x), "got the operand 'x' twice"),
        (lambda x: gather(x, None, x), "the operand 'rest' must be a list"),
        (lambda x: halves(), "needs the operand 'x'"),
        (lambda x: halves(x, sing=1), "no attribute 'sing'; did you mean 'sign'"),
        (lambda x: halves(x, sign=7), "'sign' must be one of"),
        (lambda x: repeat(x, body=Region()), "needs the attribute 'times'"),
        (lambda x: repeat(x, times=1), "needs a new Region"),
        (lambda x: width_of(x, results=x.type), "must be a IntType, not tensor<3xf32>"),
    ],
)
def test_a_wrong_call_is_reported_at_its_line(ctx, call, message):
    with pytest.raises(LectError, match=message) as raised:
        lect.trace(call, X, ctx=ctx)
    assert raised.value.location == lect.Location(__file__, call.__code__.co_firstlineno)


def test_an_op_that_breaks_its_own_declaration_is_refused(ctx):
    class Local(lect.Dialect):
        name = "local"

    @Local.op
    def forgets(x: Tensor) -> lect.Type:
        pass

    @Local.op
    def frames(x: Tensor, *, width: int) -> lect.Type:
        return x.type.with_shape([x.shape[0] // width])

    with pytest.raises(LectError, match="is declared with 1 results, but has 0"):
        lect.trace(forgets, X, ctx=ctx)
    with pytest.raises(LectError, match=r"local\.frames: its function raised ZeroDivisionError"):
        lect.trace(lambda x: frames(x, width=0), X, ctx=ctx)


def test_annotations_may_name_local_classes_and_interfaces_attach_from_outside(ctx):
    class Local(lect.Dialect):
        name = "local"

    @Local.type
    class Token(lect.Type):
        pass

    @Local.op
    def consume(token: Value[Token]) -> None: ...

    class Cost(lect.Interface):
        pass

    @Local.attach(IntType)
    class WidthCost(Cost):
        def cost(self):
            return self.subject.width

    Local.attach(halves)(Cost)
    program = lect.trace(halves, X, ctx=ctx)
    assert not program[0].has(Cost) and IntType.get(ctx, 5).interface(Cost) is None
    lect.trace(lambda token: consume(token) and None, Token.get(ctx)).verify()
    assert program[0].has(Cost) and IntType.get(ctx, 5).interface(Cost).cost() == 5


MISTAKES = {
    "@D.op\ndef f(x) -> Tensor: ...": "'x' needs an annotation",
    "@D.op\ndef f(x: Tensor): ...": "the return annotation must be",
    "@D.op\ndef f(x: Tensor, axis: int) -> Tensor: ...": "an attribute or a region goes after",
    "@D.op\ndef f(x: 'Tensr') -> Tensor: ...": "'Tensr' is not defined",
    "@D.op\ndef f(x: Value[int]) -> None: ...": "a Value of a class of types",
    "@D.op\ndef f(*, a: set[int]) -> None: ...": "which the IR cannot hold",
    "@D.op\ndef f(*, a: int = 1.5) -> None: ...": "the default of 'a' must be int",
    "@D.op\ndef f(**a: int) -> None: ...": "name each attribute",
    "@D.op\ndef f(*, body: Region) -> Tensor: ...": "has regions",
    "@D.op(traits=['Pure'])\ndef f() -> None: ...": "subclasses of lect.Interface",
    "@D.op(name='a b')\ndef f() -> None: ...": "cannot be the name of an op",
    "@D.op(name='taken')\ndef f() -> None: ...": "declared twice",
    "@D.type\nclass T: ...": "must be a subclass of lect.Type",
    "class T(lect.Type): a: set[int]": "which the IR cannot hold",
    "class T(lect.Type): a: 'Missing'": "'Missing' is not defined",
    "class T(lect.Type): a: int = 'one'": "the default of 'a' must be int",
    "class T(lect.Type): a: int = 1; b: int": "non-default argument follows",
    "class T(lect.Attribute): dialect: str": "'dialect' cannot name a field",
    "class E(lect.Dialect): ...": "needs a `name`",
    "@D.op\ndef f(x: Tensor = None) -> Tensor: ...": "'x' cannot have this default",
    "@D.op\ndef f(x: Tensor | None = 1.0) -> Tensor: ...": "'x' cannot have this default",
    "@D.op\ndef f(*, x: Tensor | None) -> Tensor: ...": "'x' is an operand, so it goes before",
    "@D.op\ndef f(x: lect.ShapedType) -> None: ...": r"Value\[ShapedType\]",
    "taken.verifier(lambda: None)": r"a verifier of d.taken must be a function that takes \(op\)",
    "taken.folder(lambda op: None)": r"a folder of d.taken must be a function that takes \(\)",
    "@D.type\nclass T(lect.Type): __init__ = print": "no need for @dataclass",
    "@D.type\nclass T(lect.Type): __eq__ = print": "cannot have its own __eq__",
    "@D.type\nclass T(lect.Type): __str__ = print": "`spelling` and `parse`",
    "@D.rewrite\ndef r(op): return op.operands": "a rewrite is declared as in",
    "D.rewrite(taken, phase='optimise')": "is spelt 'optimize'",
    "D.rewrite(taken, phase=())": "cannot be the name of a pass",
    "D.rewrite(taken, benefit='high')": "a benefit is an integer",
    "D.rewrite(taken, when=True)": "`when` is a function",
    "D.rewrite(taken, when=lambda: True)(lambda op: None)": "the condition of the rewrite",
    "class P(lect.Pass): name = 'a b'": "cannot be the name of a pass",
    "class P(lect.Pass): axes: list[int] = []": "mutable default",
    "class P(lect.Pass): run = lambda self, program: 0": r"takes \(self, program, target\)",
    "lect.Kernel(print, taken)": "takes an op or its name, and then a function",
    "lect.Kernel(taken, print, when=lambda: True)": "the condition of a kernel for d.taken",
}


@pytest.mark.parametrize("source", MISTAKES)
def test_a_mistake_is_reported_at_the_authors_line(source):
    prelude = inspect.cleandoc("""
        import lect
        from lect import Region, Tensor, Value
        class D(lect.Dialect): name = "d"
        @D.op
        def taken() -> None: ...
    """)
    code = compile(f"{prelude}\n{source}", "author.py", "exec", dont_inherit=True)
    with pytest.raises(DeclarationError, match=MISTAKES[source]) as raised:
        exec(code, {"__name__": "author"})
    assert raised.value.location == lect.Location("author.py", 6)
