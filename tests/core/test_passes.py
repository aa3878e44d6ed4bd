import enum
import io
import logging
from typing import Literal

import numpy as np
import pytest
from core.toy import context, names, plugin, run, trace

import lect
from core import toy
from lect import LectError, Tensor

X = np.linspace(-2, 2, 6, dtype=np.float32).reshape(2, 3)
ALPHA = np.array([0.5, 1, 2], np.float32)


@pytest.fixture(scope="module")
def ctx():
    return context()


def after(passes, program, **options):
    lect.apply_passes(program, passes, **options)
    return names(program)


def constants(program):
    return [op.result.constant for op in program.walk() if op.has(lect.ConstantLike)]


class TestCse:
    def test_equal_ops_merge_with_their_names(self, ctx):
        def function(x, a):
            return np.sin(x * a).named("p") / np.sin(a * x).named("q") + x / a + a / x

        program = trace(ctx, function, (3,), (3,))
        assert after("cse", program) == ["mul", "sin", "div", "div", "add", "div", "add"]
        assert len(set(program.values(["p", "q"]))) == 1
        assert not lect.apply_passes(program, "cse")

    def test_effects_attributes_and_own_sizes_keep_ops_apart(self, ctx):
        def function(x):
            ops = [toy.effect, toy.positives, toy.total]
            return *[op(x) for op in ops * 2], toy.total(x, axis=1), x + 0.0, x + -0.0

        expected = ["effect", "positives", "total", "effect", "positives", "total", "add", "add"]
        assert after("cse", trace(ctx, function, (3, 3))) == expected

    def test_large_constants_merge_only_if_every_bit_is_equal(self, ctx):
        arrays = [np.zeros(5000, np.float32) for _ in range(6)]
        arrays[1][1], arrays[2][1], arrays[3][0], arrays[4][1] = -0.0, np.nan, 1, np.nan
        program = trace(ctx, lambda: [lect.constant(array) for array in arrays])
        lect.apply_passes(program, "cse")
        assert len(program) == 4
        assert [out.tobytes() for out in run(program)] == [array.tobytes() for array in arrays]

    def test_a_region_sees_outer_values_and_hides_its_own(self, ctx):
        def function(x):
            first = np.sin(x)
            body = lect.trace_region(lambda y: y + np.sin(x) * -x, x.type)
            return toy.repeat(first, body=body, times=2), -x

        program = trace(ctx, function, (2, 3))
        expected = run(program, X)
        lect.apply_passes(program, "cse")
        walked = [op.name for op in program.walk()]
        assert (walked.count("toy.sin"), walked.count("toy.neg")) == (1, 2)
        np.testing.assert_array_equal(run(program, X), expected)


class TestDeadCode:
    def test_unused_chains_go_and_effects_stay(self, ctx):
        def function(x):
            np.sin(-x + 1)
            toy.effect(x * 2)
            return x

        program = trace(ctx, function, (3,))
        assert after("dce", program) == ["mul", "effect"] and constants(program) == [2]

    @pytest.mark.parametrize(("inner", "left"), [(toy.sin, []), (toy.effect, ["neg", "repeat"])])
    def test_an_op_with_regions_goes_unless_they_have_effects(self, ctx, inner, left):
        def function(x):
            captured = -x
            toy.repeat(x, body=lect.trace_region(lambda y: inner(captured), x.type), times=1)
            return x

        assert after("dce", trace(ctx, function, (3,))) == left

    def test_a_pure_terminator_stays(self, ctx):
        def function(x):
            body = lect.trace_region(lambda y: toy.branch(y) and None, x.type)
            return toy.repeat(x, body=body, times=1)

        assert not lect.apply_passes(trace(ctx, function, (3,)), "canonicalize")

    def test_an_op_stays_while_a_size_that_it_defines_is_mentioned(self, ctx):
        def function(x):
            toy.positives(x)
            return toy.expand(1.0, shape=toy.positives(-x).shape)

        program = trace(ctx, function, ("n",))
        assert after("canonicalize", program) == ["neg", "positives", "expand"]
        np.testing.assert_array_equal(run(program, -ALPHA), np.ones(3))


class TestFold:
    def test_constants_fold_through_kernels_and_bodies(self, ctx):
        program = trace(ctx, lambda x: x * toy.two_snakes(X, -lect.constant(ALPHA))[1], (3,))
        assert after("fold,dce", program) == ["mul"]
        np.testing.assert_allclose(run(program, ALPHA), ALPHA * toy.snake.function(-X, -ALPHA))

    def test_folders_run(self, ctx):
        program = trace(ctx, lambda x: toy.cast(toy.cast(x, to="float32"), to="int8"), ("n",))
        assert after("fold", program) == ["cast"]

    @pytest.mark.parametrize(
        "function",
        [
            lambda: toy.expand(1.0, shape=(1 << 20, 1 << 20)),
            lambda: toy.cast(np.ones(4096, np.int8), to="float32"),
            lambda: toy.sin(np.ones(1 << 20, np.float32)),
            lambda: toy.effect(ALPHA),
            lambda: toy.positives(ALPHA),
            lambda: toy.power(2, -1),  # Its kernel raises.
        ],
    )
    def test_what_would_grow_cost_or_fail_is_left(self, ctx, function):
        assert not lect.apply_passes(trace(ctx, function), "fold")

    def test_a_large_intermediate_of_a_body_is_not_computed(self):
        class Mine(lect.Dialect):
            name = "mine"

        @Mine.op
        def count(x: Tensor) -> Tensor:
            return toy.total(toy.expand(x, shape=(1 << 40,)))

        assert after("fold", trace(context(Mine), lambda: count(1.0))) == ["count"]

    def test_a_long_chain_leaves_one_constant(self, ctx):
        def chain():
            x = lect.constant(0)
            for _ in range(2000):
                x = x + 1
            return x

        program = trace(ctx, chain)
        lect.apply_passes(program, "fold")
        assert len(program) == 1 and constants(program) == [2000]


class TestDecompose:
    def test_only_primitives_remain(self, ctx):
        program = trace(ctx, toy.two_snakes, ("n", 3), (3,))
        location, expected = program[0].location, run(program, X, ALPHA)
        assert set(after("decompose", program)) == {"add", "div", "mul", "neg", "power", "sin"}
        assert {op.location for op in program} == {location}
        np.testing.assert_array_equal(run(program, X, ALPHA), expected)

    def test_a_target_has_its_own_rules_but_keeps_its_low_level_kernels(self):
        @lect.traced
        def low_level(x):
            return toy.opaque(x, body=lect.trace_region(np.sin, x.type))

        kernels = [
            lect.Kernel(toy.neg, lect.traced(lambda x: x * -1)),
            lect.Kernel(toy.sin, low_level),
        ]
        ctx = context(plugins=[plugin(lect_kernels=lambda target: _above(kernels))])
        program = trace(ctx, lambda x: np.sin(-x), (3,))
        assert after("decompose", program) == ["neg", "sin"]
        assert after("decompose", program, target="reference") == ["mul", "sin"]

    def test_an_endless_rule_is_an_error(self):
        kernels = _above([lect.Kernel(toy.neg, lect.traced(lambda x: -x))])
        ctx = context(plugins=[plugin(lect_kernels=lambda target: kernels)])
        with pytest.raises(LectError, match="without end"):
            after("decompose", trace(ctx, toy.neg, (3,)), target="reference")


def _above(kernels):
    return [lect.Kernel(kernel.op, kernel.fn, priority=1) for kernel in kernels]


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Configured(lect.Pass):
    name = "configured"
    bits: int
    scale: float = 1.0
    per_channel: bool = False
    label: str = ""
    axes: tuple[int, ...] = ()
    group: int | None = 32
    rounding: Literal["even", "down"] = "even"
    mode: Mode = Mode.FAST

    def run(self, program, target):
        RAN.append(self)
        return False


RAN = []


class TestPipelines:
    @pytest.fixture
    def program(self):
        RAN.clear()
        ctx = context(plugins=[plugin(lect_passes=lambda: [Configured])])
        return trace(ctx, lambda x: (np.sin(x).named("s") * np.sin(x)).named("y"), (2, 3))

    def test_options_are_typed(self, program):
        text = """cse, configured{bits=4 scale=2 per-channel label="a, {b}" axes=0,-1 group=none
                  rounding=down mode=exact},configured{bits=8}"""
        assert after([text, Configured(bits=2)], program) == ["sin", "mul"]
        first = Configured(
            bits=4,
            scale=2.0,
            per_channel=True,
            label="a, {b}",
            axes=(0, -1),
            group=None,
            rounding="down",
            mode=Mode.EXACT,
        )
        assert [first, Configured(bits=8), Configured(bits=2)] == RAN

    @pytest.mark.parametrize(
        ("wrong", "options", "message"),
        [
            ("decompse", {}, "did you mean 'decompose'"),
            ("configured", {}, "needs the option 'bits'"),
            ("configured{bit=4}", {}, "did you mean 'bits'"),
            ("configured{bits=4.5}", {}, "'bits' of configured must be int, not '4.5'"),
            ("configured{bits}", {}, "must be int"),
            ("configured{bits=1 bits=2}", {}, "given twice"),
            ("configured{bits=1 rounding=up}", {}, "must be .*even"),
            ("configured{bits=4", {}, "cannot read the pipeline"),
            ("dce,,dce", {}, "cannot read the pipeline"),
            (Configured, {}, "as an instance"),
            ("dce", {"target": "refrence"}, "did you mean 'reference'"),
            ("dce", {"fetch": ["s", "z"]}, "no value 'z'"),
            ("dce", {"fetch": ["s", "s"]}, "a name of its own"),
        ],
    )
    def test_nothing_changes_before_every_name_is_known(self, program, wrong, options, message):
        before = str(program)
        with pytest.raises(LectError, match=message):
            lect.apply_passes(program, ["cse", wrong], **{"fetch": ["s"], **options})
        assert str(program) == before

    def test_fetched_values_become_the_outputs(self, program):
        assert after("canonicalize", program, fetch=["s", "x"]) == ["sin"]
        outputs = lect.compile(program, target="reference").run({"x": X})
        assert list(outputs) == ["s", "x"]
        np.testing.assert_array_equal(list(outputs.values()), [np.sin(X), X])

    def test_debug_logging_shows_the_program_before_and_after(self, program, caplog):
        with caplog.at_level(logging.DEBUG, "lect"):
            lect.apply_passes(program, ["cse"])
        assert [message.count("toy.sin") for message in caplog.messages] == [2, 1]

    def test_a_pass_is_checked_when_it_is_declared(self):
        assert type("RemoveNoise", (lect.Pass,), {}).name == "remove-noise"
        with pytest.raises(lect.DeclarationError, match="must be one of"):
            type("Late", (lect.Pass,), {"phase": "link"})
        with pytest.raises(lect.DeclarationError, match="'bits' needs a default"):
            type("Always", (Configured,), {"phase": "optimize"})

    def test_timing_and_dumps(self, program):
        timer, file = lect.PassTimer(), io.StringIO()
        lect.apply_passes(program, "dce,cse,dce", instruments=[lect.IrDump(file), timer])
        assert file.getvalue() == f"// After cse\n{program}\n"
        assert [line.split()[-1] for line in str(timer).splitlines()] == ["dce", "cse", "total"]

    def test_a_phase_runs_its_passes_in_order_and_names_the_one_that_breaks(self):
        order = []

        def declare(name, priority, phase="optimize"):
            def run(self, program, target):
                order.append(name)
                if name == "vandal":
                    program.main.block.insert(program[1], program[0])
                return True

            fields = {"name": name, "priority": priority, "phase": phase, "run": run}
            return type(name, (lect.Pass,), fields)

        passes = [declare("vandal", -1), declare("b", 0), declare("z", 5), declare("a", 0)]
        ctx = context(plugins=[plugin(lect_passes=lambda: [*passes, declare("lossy", 9, None)])])
        with pytest.raises(lect.VerificationError, match="the pass vandal broke the program"):
            lect.apply_passes(trace(ctx, lambda x: -np.sin(x), (3,)), "canonicalize,optimize")
        assert order == ["z", "a", "b", "vandal"]


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_keep_their_results(ctx, seed):
    def function(x, a):
        random = np.random.default_rng(seed)
        values = [x, a, lect.constant(ALPHA), lect.constant(ALPHA), lect.constant(np.float32(-0.0))]

        def loop(p, q):
            body = lect.trace_region(lambda y: toy.affine(y, -toy.total(ALPHA)), (p + q).type)
            return toy.repeat(p + q, body=body, times=2)

        binary = [toy.add, toy.mul, toy.div, toy.snake, loop, lambda p, q: toy.cast(p, to=q.dtype)]
        for _ in range(25):
            p, q = (values[at] for at in random.integers(len(values), size=2))
            values.append(binary[random.integers(len(binary))](p, q))
        return values[-4:]

    program = trace(ctx, function, ("n", 3), (3,))
    expected = run(program, X, ALPHA)
    passes = np.random.default_rng(seed).permutation(
        ["cse", "dce", "fold", "decompose", "optimize"]
    )
    lect.apply_passes(program, passes.tolist())
    for actual, wanted in zip(run(program, X, ALPHA), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
