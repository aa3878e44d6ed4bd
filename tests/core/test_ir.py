import copy
import random
from collections import Counter

import numpy as np
import pytest

import lect
from lect import Block, LectError, Operation, Region, Value


class Graph(lect.Dialect):
    name = "graph"


@Graph.op
def node(*inputs: Value) -> lect.Type:
    return lect.Builder.current().ir_context.foundation.element_type("int8")


CTX = lect.IrContext(["builtin"], autoload=False)
I8 = CTX.foundation.element_type("int8")


def make(*operands, regions=()):
    return Operation(CTX.op_kind(node), operands, [I8], regions=regions)


def filled(count):
    block = Block([I8])
    return block, [block.insert(make()) for _ in range(count)]


@pytest.mark.parametrize("seed", range(10))
def test_random_edits_agree_with_a_plain_list(seed):
    rng, block = random.Random(seed), Block([I8, I8])
    model = []  # Each op, with the operands that it should have.
    for _ in range(300):
        values = [*block.arguments, *(op.result for op, _ in model)]
        some = rng.choices(values[: rng.choice([2, len(values)])], k=rng.randrange(4))
        at = rng.randrange(len(model)) if model else None
        action = rng.choice(["insert", "insert", "move", "set", "replace", "erase"])
        if action == "insert" or at is None:
            before = None if at is None else model[at][0]
            model.insert(at or 0, (block.insert(make(*some), before), some))
        elif action == "move":
            block.insert(model[at][0])
            model.append(model.pop(at))
        elif action == "set":
            model[at][0].set_operands(some)
            model[at][1][:] = some
        elif action == "replace":
            old, new = rng.choice(values), rng.choice(values)
            old.replace_with(new)
            for _, operands in model:
                operands[:] = [new if value is old else value for value in operands]
        elif not model[at][0].result.is_used:
            model.pop(at)[0].erase()
        assert [(op, list(op.operands)) for op in block] == model
        assert len(block) == len(model)
    assert list(reversed(block)) == [op for op, _ in model][::-1]
    for value in (*block.arguments, *(op.result for op, _ in model)):
        assert Counter(value.users) == Counter(op for op, used in model if value in used)


def test_iteration_survives_erasing_and_inserting():
    block, ops = filled(6)
    seen, added = [], make()
    for op in block:
        seen.append(op)
        if op is ops[0]:
            op.erase()
            ops[1].erase()
        elif op is ops[2]:
            block.insert(added, ops[3])
            ops[4].erase()
    assert seen == [ops[0], ops[2], added, ops[3], ops[5]]


def test_edits_that_would_corrupt_a_block_are_refused():
    block, (first, second) = filled(2)
    second.set_operands(first.results)
    with pytest.raises(LectError, match="while its results are used"):
        first.erase()
    with pytest.raises(LectError, match="same block"):
        Block().insert(make(), first)
    with pytest.raises(LectError, match="got 0"):
        first.replace_with([])
    assert list(block) == [first, second]


def test_erasing_an_op_releases_what_its_regions_use():
    block, (outer,) = filled(1)
    inner = Block([I8])
    inner.insert(make(outer.result, inner.arguments[0], block.arguments[0]))
    holder = block.insert(make(regions=[Region([inner])]))
    assert holder.regions[0].captures() == [outer.result, block.arguments[0]]
    assert inner.first.parent_op is holder
    holder.erase()
    assert not outer.result.is_used


def test_walk_goes_outermost_first_and_skips_what_was_erased():
    inner = [filled(2) for _ in range(3)]
    block = Block()
    first = block.insert(make(regions=[Region([inner[0][0]]), Region([inner[1][0]])]))
    second = block.insert(make(regions=[Region([inner[2][0]])]))
    root, seen = make(regions=[Region([block])]), []
    for op in root.walk():
        seen.append(op)
        if op is second:
            op.erase()
    assert seen == [root, first, *inner[0][1], *inner[1][1], second]


def test_names_follow_a_replacement():
    _, (old, new) = filled(2)
    old.result.names, new.result.names = ("a",), ("b",)
    old.replace_with(new.results)
    assert new.result.names == ("b", "a")


@pytest.mark.parametrize("clone", [lect.Program.clone, copy.copy, copy.deepcopy])
def test_a_clone_shares_no_op_or_value(clone):
    text = """
        "f.graph"() ({
          %a = "f.use"(%b) {lect.names = ["first"]} : (i8) -> i8
          %b = "f.use"(%a) : (i8) -> i8
        }, {
          "f.jump"()[^second] : () -> ()
        ^first:
          "f.jump"(%late)[^second] : (i8) -> ()
        ^second:
          %late = "f.make"() : () -> i8
          "f.jump"()[^first] : () -> ()
        }) : () -> ()
    """
    program = lect.parse(text, CTX, allow_unregistered=True)
    twin = clone(program)
    twin.verify()
    assert str(twin) == str(program) and twin.ir_context is CTX

    def parts(program):
        return {p for op in program.walk() for p in (op, *op.operands, *op.results, *op.successors)}

    assert not parts(twin) & parts(program)


def test_a_program_is_a_sequence_of_the_ops_of_main():
    program = lect.trace(lambda x: node(node(x), lect.constant(1)), I8)
    assert [op.name for op in program] == ["graph.node", "lect.constant", "graph.node"]
    assert len(program) == 3 and program[-1].operands == (program[0].result, program[1].result)
    assert {op.location.file for op in program.walk()} == {__file__}
    assert lect.trace(lambda x: x, I8)


def test_nothing_recurses_along_a_long_chain():
    def chain(x):
        for _ in range(5000):
            x = node(x, x)
        return x

    program = lect.trace(chain, I8).clone()
    assert len(lect.parse(str(program), CTX)) == 5000


def test_an_error_shows_one_op_without_its_weights():
    program = lect.trace(lambda: node(*[lect.constant(np.arange(1e5))] * 100), ctx=CTX)
    for op in program:
        assert len(str(op.error("is wrong"))) < 500
