import itertools

import numpy as np
import pytest

import lect
from core import toy
from lect import VerificationError

T = "tensor<3xf32>"


@pytest.fixture(scope="module")
def ctx():
    return toy.context()


def function(body, name="main"):
    return f"func.func @{name}(%x: {T}) {{\n{body}\n}}"


def parse(ctx, text):
    return lect.parse(text, ctx, allow_unregistered=True, verify=False)


DEFINE, USE = '%v = "t.define"() : () -> i32', '"t.use"(%v) : (i32) -> ()'


def jump(*blocks):
    return f'"t.jump"()[{", ".join(f"^b{n}" for n in blocks)}] : () -> ()' if blocks else "return"


def holding(*lines):
    body = "\n".join(lines)
    return f'"t.holder"() ({{\n{body}\n}}) : () -> ()'


@pytest.mark.parametrize(
    "text",
    [
        holding(USE, DEFINE),
        f"{USE}\n{DEFINE}",
        function(f"{DEFINE}\n{holding(holding(USE))}\nreturn"),
        function('"t.end"() : () -> ()'),
        function(f"{jump(2)}\n^b1:\n{USE}\n{jump(1)}\n^b2:\n{DEFINE}\n{jump(1)}"),
        function(f"return\n^b1:\n{USE}\n{jump(1)}\n^b2:\n{DEFINE}\nreturn"),
        function(f"func.call @later(%x) : ({T}) -> ()\nreturn") + f"func.func private @later({T})",
    ],
)
def test_valid_programs_pass_and_print_again(ctx, text):
    program = parse(ctx, text)
    program.verify()
    assert str(parse(ctx, str(program))) == str(program)


CALLEE = f"func.func private @callee({T}) -> {T}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function(f"{USE}\n{DEFINE}\nreturn"), "used before it is defined"),
        (function(f"{holding(USE)}\n{DEFINE}\nreturn"), "used before it is defined"),
        (function('%v = "t.loop"(%v) : (i32) -> i32\nreturn'), "used before it is defined"),
        (
            function(f"{jump(1, 2)}\n^b1:\n{DEFINE}\n{jump(2)}\n^b2:\n{USE}\nreturn"),
            "does not dominate",
        ),
        (function(f"%0 = toy.sin(%x) : {T}"), "does not end in a terminator"),
        (function("return\nreturn"), "must be the last op"),
        (function(f"{jump(1)}\nreturn\n^b1:\nreturn"), "must be the last op"),
        (holding("^b0:", jump(1), "^b1:", jump(0)), "branches to the entry block"),
        (holding(jump(1), "^b1:"), "does not end in a terminator"),
        (function("return") * 2, "@main is defined twice"),
        (function("func.call @mian() : () -> ()\nreturn"), "did you mean 'main'"),
        (CALLEE + function(f"%0 = func.call @callee() : () -> {T}\nreturn"), "does not match"),
        (CALLEE + function(f"%0 = func.call @callee(%x) : ({T}) -> i1\nreturn"), "does not match"),
        (CALLEE + function("%0 = func.constant @callee : () -> ()\nreturn"), "the type of @callee"),
        (
            CALLEE + f"module {{ {function('func.call @callee() : () -> () return')} }}",
            "no function",
        ),
        (function("%0 = toy.sin(%x) : tensor<4xf32>\nreturn"), "must give tensor<3xf32>"),
        (
            function(f"%0 = toy.sin(%x) : {T}\n%1 = toy.sin(%x) : tensor<3xf64>\nreturn"),
            "must give tensor<3xf32>",
        ),
        (function(f"return %x : {T}"), "does not return what"),
    ],
)
def test_invalid_programs_are_refused_at_the_op(ctx, text, message):
    with pytest.raises(VerificationError, match=message) as caught:
        parse(ctx, text).verify()
    assert caught.value.location.line > 0


def test_values_must_not_cross_a_function_or_leave_a_region(ctx):
    text = function(f"{holding(DEFINE)}\n%0 = toy.sin(%x) : {T}\nreturn")
    program = parse(ctx, text + function("return", "other"))
    sine = program[1]
    sine.set_operands([program[0].regions[0].block.first.result])
    with pytest.raises(VerificationError, match="not defined in a region that holds this op"):
        program.verify()
    module = program.module.regions[0].block
    outside = lect.Builder(ctx, module, module.first).create(toy.effect, [], [sine.result.type])
    sine.set_operands(outside.results)
    with pytest.raises(VerificationError, match="takes the operands"):
        program.verify()
    with lect.Builder.at(outside):
        sine.set_operands([lect.constant(np.zeros(3, np.float32)).value])
    outside.erase()
    with pytest.raises(VerificationError, match=r"outside func\.func, which is isolated"):
        program.verify()
    sine.operands[0].op.detach()
    with pytest.raises(VerificationError, match="has been erased"):
        program.verify()


def test_types_and_attributes_of_another_context_are_refused(ctx):
    other = toy.context().foundation
    program = toy.trace(ctx, lambda x: toy.total(x, axis=0), (3,))
    program[0].attributes = {"axis": other.attribute(0)}
    with pytest.raises(VerificationError, match="belongs to another context"):
        program.verify()
    program = toy.trace(ctx, np.sin, (3,))
    program[0].result.type = other.tensor_type((3,), "float32")
    with pytest.raises(VerificationError, match="belongs to another context"):
        program.verify()


def random_graph(seed, size=6):
    random = np.random.default_rng(seed)
    return [random.integers(1, size, random.integers(1, 3)).tolist() for _ in range(size)]


def graph_text(edges, defining, using):
    lines = []
    for block, successors in enumerate(edges):
        lines += [f"^b{block}:"] * (block > 0) + [DEFINE] * (block == defining)
        lines += [USE] * (block == using) + [jump(*successors)]
    return function("\n".join(lines))


def is_valid(ctx, text):
    try:
        parse(ctx, text).verify()
    except VerificationError:
        return False
    return True


@pytest.mark.parametrize("seed", range(20))
def test_dominance_is_that_no_path_avoids_the_definition(ctx, seed):
    edges = random_graph(seed)
    for defining, using in itertools.permutations(range(len(edges)), 2):
        reached = {0} - {defining}
        for _ in edges:
            reached |= {after for block in reached for after in edges[block]} - {defining}
        assert is_valid(ctx, graph_text(edges, defining, using)) == (using not in reached)


def test_a_long_chain_of_blocks_needs_no_recursion(ctx):
    edges = [[block + 1] for block in range(3000)] + [[]]
    assert is_valid(ctx, graph_text(edges, 1, 3000))
    assert not is_valid(ctx, graph_text(edges, 3000, 1))
