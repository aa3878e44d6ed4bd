import numpy as np
import pytest

import lect
import lect_nn_ops as nn

X = np.float32([1, 2])


class Sources(lect.ForwardAnalysis[frozenset]):
    """The names of the values that each one is computed from."""

    def unknown(self, value):
        return frozenset(value.names or ["?"])

    def join(self, a, b):
        return a | b

    def transfer(self, op, operands):
        return [frozenset().union(*operands, result.names) for result in op.results]


class Live(lect.BackwardAnalysis[bool]):
    def unknown(self, value):
        return True

    def join(self, a, b):
        return True

    def transfer(self, op, results):
        return [any(results) or None] * len(op.operands) if op.has(lect.Pure) else None


def sources(program):
    facts = Sources().run(program)
    return ["".join(sorted(facts[value])) for value in program.outputs.values()]


def live(program):
    facts = Live().run(program)
    return "".join(name for name, value in program.inputs.items() if value in facts)


def rotation(keep):
    """Each iteration moves the state on by one place, and `d` stays apart."""

    def function(n, a, b, c, d):
        state = [x.named(name) for x, name in zip((a, b, c, d), "abcd", strict=True)]
        body = lect.trace_region(lambda i, a, b, c, d: (np.True_, b, c, -a, d + d), n, *state)
        results = nn.loop(n, np.True_, *state, body=body)
        return [results[at] for at in keep]

    return lect.trace(function, np.int64(3), X, X, X, X)


def test_facts_go_round_a_loop():
    assert sources(rotation([0, 3])) == ["abc", "d"]
    assert (live(rotation([0])), live(rotation([3]))) == ("nabc", "nd")


def test_branches_join():
    def function(p, a, b, c):
        then = lect.trace_region(lambda: (a.named("a"), c.named("c")))
        return nn.if_(p, then=then, otherwise=lect.trace_region(lambda: (-b.named("b"), c)))[0]

    program = lect.trace(function, np.True_, X, X, X)
    assert (sources(program), live(program)) == (["ab"], "pab")


def test_a_value_that_is_passed_on_and_also_decides_is_live():
    def function(p, a):
        body = lect.trace_region(lambda i, p, a: (p, p, -a), lect.constant(np.int64(2)), p, a)
        return nn.loop(np.int64(2), np.True_, p, a, body=body)[1]

    assert live(lect.trace(function, np.True_, X)) == "pa"


@pytest.mark.parametrize(("visibility", "expected"), [("private", ("a", "a")), ("", ("?a", "a"))])
def test_calls(visibility, expected):
    program = lect.parse(f"""
    func.func {visibility} @first(%x: i8, %y: i8) -> i8 {{ return %x : i8 }}
    func.func @main(%a: i8 {{lect.name = "a"}}, %b: i8 {{lect.name = "b"}}) -> i8 {{
      %0 = call @first(%a, %b) : (i8, i8) -> i8
      return %0 : i8
    }}""")
    for name, value in program.inputs.items():
        value.names = (name,)
    assert (*sources(program), live(program)) == expected


def test_an_unknown_region_gives_and_takes_anything():
    text = """func.func @main(%a: i8 {lect.name = "a"}, %b: i8) -> i8 {
      %0 = "x.region"() ({ ^bb0(%i: i8): "x.end"(%a, %i) : (i8, i8) -> () }) : () -> i8
      return %0 : i8
    }"""
    program = lect.parse(text, allow_unregistered=True)
    assert live(program) == "a"
    assert Sources().run(program)[program[0].regions[0].block.arguments[0]] == {"?"}


class Depth(lect.ForwardAnalysis[float]):
    join = staticmethod(max)

    def unknown(self, value):
        return 0 if value.owner.parent is None or value.names else np.inf

    def transfer(self, op, operands):
        return [max(operands, default=0) + 1]


def test_a_fact_that_keeps_growing_is_widened():
    program = rotation([3])
    assert Depth().run(program)[program.outputs["output0"]] == np.inf


def test_a_wrong_transfer_is_named():
    class Wrong(Depth):
        def transfer(self, op, operands):
            return 1

    with pytest.raises(lect.LectError, match=r"nn\.exp: Wrong\.transfer must give a list of 1"):
        Wrong().run(lect.trace(np.exp, X))
