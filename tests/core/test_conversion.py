"""Dialect conversion, on fractions that become two tensors."""

import pickle

import numpy as np
import pytest
from click.testing import CliRunner

import lect
import lect_builtin
import lect_nn_ops as nn
from lect import LectError, Tensor, Value
from lect.testing import CheckError, check_op, check_text, run_and_check
from lect_cli.main import main

ONE, TWO, THREE = map(np.int64, (1, 2, 3))


def scalar(t):
    return t.ir_context.foundation.tensor_type([], "int64")


@pytest.fixture
def q():
    """A dialect in a context of its own, to which a test may add."""

    class Q(lect.Dialect):
        name = "q"

    @Q.type
    class Ratio(lect.Type):
        pass

    @Q.op(traits=[lect.Pure])
    def ratio(a: Tensor, b: Tensor) -> Ratio:
        return Ratio.get(a.ir_context)

    @Q.op(traits=[lect.Pure])
    def add(a: Value[Ratio], b: Value[Ratio]) -> Ratio:
        return a.type

    @Q.op(traits=[lect.Pure])
    def scale(a: Value[Ratio], *, by: int, unused: int = 0) -> Ratio:
        return a.type

    @Q.op(traits=[lect.Pure])
    def floor(a: Value[Ratio]) -> lect.ShapedType:
        return scalar(a.type)

    Q.convert_type(Ratio)(lambda t: (scalar(t), scalar(t)))
    Q.convert(ratio)(lambda a, b: (a, b))
    Q.convert(add)(lambda a, b: (a[0] * b[1] + b[0] * a[1], a[1] * b[1]))
    Q.convert(scale)(lambda a, *, by: (a[0] * by, a[1]))
    Q.convert(floor)(lambda a: a[0] // a[1])
    Q.ctx = lect.IrContext()
    Q.ctx.get_or_register_dialect(Q)
    Q.Ratio, Q.t = Ratio, Ratio.get(Q.ctx)
    Q.ratio, Q.add, Q.scale, Q.floor = ratio, add, scale, floor
    return Q


def run(program, target, *inputs):
    return [int(x) for x in lect.compile(program, target).execute(inputs)]


def test_an_executable_takes_and_gives_the_converted_types(q, target):
    program = lect.trace(lambda a, n: {"sum": q.add(a, q.ratio(n, n + 1)), "n": n}, q.t, TWO)
    before = str(program)
    executable = lect.compile(program, target)
    outputs = executable.run({"a.0": ONE, "a.1": TWO, "n": TWO})
    assert outputs == {"sum.0": 7, "sum.1": 6, "n": 2}
    assert str(program) == before


def test_calls_and_function_values(q, target):
    text = """
    func.func private @declared(!q.ratio) -> !q.ratio
    func.func private @double(%a: !q.ratio) -> !q.ratio {
      %0 = q.scale(%a) {by = 2} : !q.ratio
      return %0 : !q.ratio
    }
    func.func @main(%a: !q.ratio) -> !q.ratio {
      %0 = call @double(%a) : (!q.ratio) -> !q.ratio
      %f = constant @double : (!q.ratio) -> !q.ratio
      %1 = call_indirect %f(%0) : (!q.ratio) -> !q.ratio
      return %1 : !q.ratio
    }"""
    program = lect.parse(text, q.ctx)
    assert run(program, target, THREE, TWO) == [12, 2]
    assert lect.apply_passes(program, "convert")
    check_text(program)
    assert "q." not in str(program)
    assert not lect.apply_passes(program, "convert")


@pytest.mark.parametrize(("count", "expected"), [(0, [3, 2, 3]), (3, [48, 16, 10])])
def test_loops_and_branches(q, target, count, expected):
    def function(a, count):
        def body(i, total, steps):
            then = lect.trace_region(lambda: q.add(total, a))
            otherwise = lect.trace_region(lambda: q.add(total, q.ratio(0 * i, 0 * i + 2)))
            (chosen,) = nn.if_(i == 1, then=then, otherwise=otherwise)
            return np.True_, chosen, steps + q.floor(chosen), i

        three = lect.constant(THREE)
        region = lect.trace_region(body, count, a, three)
        total, steps, _ = nn.loop(count, np.True_, a, three, body=region)
        return total, steps

    program = lect.trace(function, q.t, ONE)
    check_text(program)
    assert run(program, target, THREE, TWO, np.int64(count)) == expected


def test_a_conversion_gets_its_regions_converted(q, target):
    @q.op(traits=[lect.Pure])
    def twice(a: Value, *, body: lect.Region) -> lect.Type:
        return a.type

    @q.convert(twice)
    def unroll(a, *, body):
        values = [part.value for part in a]
        for _ in range(2):
            values = lect.Builder.current().inline(body.block, values)
        return values

    def function(a, b):
        return twice(a, body=lect.trace_region(lambda x: q.add(x, b), a))

    program = lect.trace(function, q.t, q.t)
    assert run(program, target, ONE, TWO, ONE, THREE) == [21, 18]
    lect.apply_passes(program, "convert")
    assert all(user.parent for v in program.inputs.values() for user in v.users)


def test_a_type_converts_to_one_that_converts_further(q, target):
    Ratio = q.Ratio

    @q.type
    class Interval(lect.Type):
        pass

    @q.op
    def widen(i: Value[Interval], by: Value[Ratio]) -> Interval:
        return i.type

    q.convert_type(Interval)(lambda t: (q.t, q.t))
    q.convert(widen)(lambda i, by: (q.add(i[0], q.scale(by, by=-1)), q.add(i[1], by)))
    executable = lect.compile(lect.trace(widen, Interval.get(q.ctx), q.t), target)
    assert list(executable.inputs) == ["i.0.0", "i.0.1", "i.1.0", "i.1.1", "by.0", "by.1"]
    assert executable(ONE, ONE, TWO, ONE, ONE, TWO) == (1, 2, 5, 2)


def test_an_op_of_tensors_with_converted_ops_in_its_body(q):
    @q.op
    def sum_of_reciprocals(a: Tensor, b: Tensor) -> Tensor:
        return q.floor(q.scale(q.add(q.ratio(1, a), q.ratio(1, b)), by=12))

    check_op(sum_of_reciprocals, TWO, THREE, ctx=q.ctx, awkward=False, reference=lambda a, b: 10)


def test_sizes_that_depend_on_data(q, target):
    @q.op(traits=[lect.Pure])
    def distinct(x: Tensor) -> lect.ShapedType:
        return x.type.with_shape([lect.sizes.fresh()])

    q.convert(distinct)(lambda x: nn.unique(x)[0])
    x = np.int64([3, 1, 3])
    program = lect.trace(lambda x: distinct(x) + 1, x, ctx=q.ctx)
    assert lect.compile(program, target)(x).tolist() == [2, 4]


def test_the_test_kit_feeds_converted_types(q):
    check_op(q.scale, q.t, by=3, reference=lambda a, by: (a[0] * by, a[1]))
    run_and_check(lambda a: (q.scale(a, by=2), a), q.t, reference=lambda a: ((a[0] * 2, a[1]), a))
    with pytest.raises(CheckError):
        check_op(q.scale, q.t, by=3, reference=lambda a, by: (a[0], a[1] * by))


def test_state_of_a_converted_type(q, target):
    program = lect.trace(lambda total, a: {"next": q.add(total, a)}, q.t, q.t)
    executable = lect.compile(program, target, state={"total.0": "next.0", "total.1": "next.1"})
    session = executable.session({"total.1": ONE})
    for _ in range(2):
        session.run({"a.0": ONE, "a.1": THREE})
    assert dict(session.state) == {"total.0": 6, "total.1": 9}


@pytest.mark.cpu
def test_rewrites_and_folders_see_ops_before_they_go_but_not_on_the_reference(q):
    q.rewrite(lambda a: q.add(a, a))(lambda a: q.scale(a, by=2))
    q.scale.folder(lambda a, *, by, unused: a if by == 1 else None)
    program = lect.trace(lambda a: q.add(q.scale(a, by=1), a), q.t)
    assert run(program, "cpu", ONE, THREE) == [2, 3]
    assert run(program, "reference", ONE, THREE) == [6, 9]


def test_the_default_context_converts_for_calls_pickles_and_the_command(q, monkeypatch, tmp_path):
    monkeypatch.setattr(lect.IrContext, "_default", q.ctx)
    assert q.ratio(ONE, TWO) == (1, 2)
    assert lect.jit(lambda a: q.floor(q.ratio(a, a - 1)))(TWO) == 2
    program = lect.trace(lambda a: q.scale(a, by=2), q.t)
    assert pickle.loads(pickle.dumps(lect.compile(program)))(ONE, THREE) == (2, 3)
    lect.save(program, tmp_path / "q.mlir")
    arguments = ["run", str(tmp_path / "q.mlir"), "--check", "-o", str(tmp_path / "out.npz")]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    assert list(np.load(tmp_path / "out.npz")) == ["output0.0", "output0.1"]


def refusal(program):
    before = str(program)
    with pytest.raises(LectError) as caught:
        lect.apply_passes(program, "convert")
    assert str(program) == before
    return str(caught.value)


def test_what_is_left_over_is_named(q):
    Ratio = q.Ratio

    @q.op
    def negate(a: Value[Ratio]) -> Ratio:
        return a.type

    @q.op
    def anything(a: Value) -> None: ...

    @q.op
    def given(x: Tensor) -> Value: ...

    @q.op
    def sign(x: Tensor) -> lect.Type:
        return x.type

    @q.type
    class Handle(lect.Type):
        pass

    assert "q.negate: has no conversion" in refusal(lect.trace(lambda a: negate(q.add(a, a)), q.t))
    assert "'a' is one operand, not 2" in refusal(lect.trace(lambda a: (anything(a), a)[1], q.t))
    made = lect.trace(lambda x: given(x, results=q.t), ONE, ctx=q.ctx)
    assert "q.given: has no conversion" in refusal(made)
    assert "q.sign: has no conversion" in refusal(lect.trace(sign, ONE, ctx=q.ctx))
    assert "cannot hold the 2 types" in refusal(lect.trace(lect_builtin.combine, q.t))
    kept = lect.trace(lambda h: h, Handle.get(q.ctx))
    assert "the type !q.handle has no conversion" in refusal(kept)
    q.convert_type(Handle)(lambda t: t)
    assert not lect.apply_passes(kept, "convert")
    text = 'func.func @main(%a: !q.ratio) { "x.use"(%a) : (!q.ratio) -> () \n return }'
    assert "x.use: has no conversion" in refusal(lect.parse(text, q.ctx, True))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.astype("float32"), "it gave tensor<f32> in place of tensor<i64>"),
        (lambda x: (x, x), "it gave 2 values for 1 results"),
        (lambda x: None, "cannot decline"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x, *, op: op.definition(x), "does not come to an end"),
    ],
)
def test_a_wrong_conversion_is_named(q, function, message):
    @q.op
    def sign(x: Tensor) -> lect.Type:
        return x.type

    q.convert(sign)(function)
    text = refusal(lect.trace(sign, ONE, ctx=q.ctx))
    assert message in text and "q.sign" in text


def test_wrong_declarations(q):
    @q.type
    class Deep(lect.Type):
        depth: int

    for declare, message in [
        (lambda: q.convert(q.Ratio), "convert takes an op"),
        (lambda: q.convert_type(q.t), "takes a class of types"),
        (lambda: q.convert(q.add)(lambda a, b: a), "already"),
        (lambda: q.convert(nn.add)(lambda a: a), "must be a function that takes"),
        (lambda: q.convert(nn.softmax)(lambda x, *, axis: x), "did you mean 'axes'"),
    ]:
        with pytest.raises(lect.DeclarationError, match=message):
            declare()
    q.convert_type(Deep)(lambda t: Deep.get(q.ctx, t.depth + 1) if t.depth >= 0 else "int64")
    assert "does not come to an end" in refusal(lect.trace(lambda a: a, Deep.get(q.ctx, 0)))
    assert "gave 'int64'" in refusal(lect.trace(lambda a: a, Deep.get(q.ctx, -1)))
