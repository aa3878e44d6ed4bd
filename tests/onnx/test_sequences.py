"""Sequences whose length, and whose items' sizes, are known only in a call."""

import numpy as np
import pytest

import lect

from .free_models import agrees, floats, graph, session_agrees

NUMBERS = {"zero": 0, "one": 1, "first": [0], "yes": True}


def collected(item, after):
    """A model that appends `item`, made of `x` and the iteration `i`, for each row of x."""
    return graph(
        f"""(float[t, 3] x, int64 at) => (y) {{
        shape = Shape(x)  count = Gather(shape, zero)  none = SequenceEmpty<dtype = 1>()
        all = Loop(count, yes, none) <body = step (int64 i, bool go, list) => (more, b) {{
            more = Identity(go)  next = Add(i, one)  end = Unsqueeze(next, first)
            {item}  b = SequenceInsert(list, item) }}>
        {after} }}""",
        **NUMBERS,
    )


ROW, HEAD = "item = Gather(x, i)", "item = Slice(x, first, end)"
TURNED = "head = Slice(x, first, end)  item = Transpose(head)"


@pytest.mark.parametrize(
    ("item", "after"),
    [
        (ROW, "y = ConcatFromSequence<axis = 1, new_axis = 1>(all)"),
        (ROW, "y = ConcatFromSequence<axis = 0>(all)"),
        (ROW, "y = SequenceAt(all, at)"),
        (HEAD, "y = SequenceAt(all, at)"),
        (HEAD, "y = SequenceLength(all)"),
        (HEAD, "y = ConcatFromSequence<axis = 0>(all)"),
        (TURNED, "y = ConcatFromSequence<axis = -1>(all)"),
        (HEAD, "more = SequenceInsert(all, x, at)  y = ConcatFromSequence<axis = 0>(more)"),
        (HEAD, "fewer = SequenceErase(all, at)  y = ConcatFromSequence<axis = 0>(fewer)"),
    ],
)
def test_a_list_that_a_loop_builds(item, after):
    feeds = [{"x": (t, 3), "at": np.array(at)} for t, at in [(4, 1), (2, -1), (7, 0)]]
    assert agrees(collected(item, after), *feeds).host_ops == ()


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("y = SequenceAt(all, at)", "position|out of range"),
        ("y = ConcatFromSequence<axis = 0, new_axis = 1>(all)", "differ in size on axis 0"),
    ],
)
def test_errors(after, message):
    executable = agrees(collected(HEAD, after), {"x": (1, 3), "at": np.array(0)})
    with pytest.raises(lect.LectError, match=message):
        executable(floats(2, 3), np.array(2))


@pytest.mark.parametrize(
    ("node", "split"),
    [
        ("SplitToSequence<axis = 1, keepdims = 0>(x)", np.int64([0])),
        ("SplitToSequence<axis = 1>(x, two)", np.int64([0])),
        ("SplitToSequence<axis = 1>(x, split)", np.int64([2, 0, 3])),
    ],
)
def test_a_split_of_a_free_axis(node, split):
    model = graph(f"(float[2, t, 3] x, int64[n] split) => (y) {{ y = {node} }}", two=2)
    session_agrees(model, {"x": (2, 5, 3), "split": split})


def test_a_branch_that_inserts():
    model = graph("""(float[n] x, bool c) => (y) { none = SequenceEmpty<dtype = 1>()
        y = If(c) <then_branch = a () => (s) { s = SequenceInsert(none, x) },
                   else_branch = b () => (t) { t = Identity(none) }> }""")
    session_agrees(model, *[{"x": (3,), "c": np.array(c)} for c in (True, False)])


def test_a_sequence_that_goes_in_and_out():
    model = graph("""(seq(float[a, 2]) xs) => (seq(float[b, 2]) ys) {
        ys = SequenceMap(xs) <body = each (float[a, 2] x) => (float[b, 2] y) {
            y = Concat<axis = 0>(x, x) }> }""")
    session = session_agrees(model, {"xs": [floats(3, 2), floats(0, 2), floats(1, 2)]})
    assert session.run(None, {"xs": []}) == [[]]
