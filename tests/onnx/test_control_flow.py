"""If, Loop and Scan beyond ONNX's own cases, against ONNX Runtime."""

import numpy as np
import pytest

import lect
import lect_onnx

from .text_models import check, floats, parse

GROWING = """g (int64 count, float[n] x) => (float[?] grown, float[?] sums) <float limit = {40}> {
    go = Constant<value = bool {1}>()
    grown, sums = Loop(count, go, x) <body = b (int64 i, bool c, float[?] v)
        => (bool more, float[?] longer, float total) {
            a = Abs(v)  longer = Concat<axis = 0>(a, x)
            total = ReduceSum<keepdims = 0>(longer)  more = Less(total, limit)
        }>
}"""


def test_branches_of_different_sizes_that_use_outer_values():
    model = parse(
        """g (bool[1] c, float[n] x) => (float[?] y) <float[1] w = {3}> {
            e = Exp(x)
            r = If(c) <then_branch = a () => (float[?] p) { p = Concat<axis = 0>(e, w) },
                       else_branch = b () => (float[?] q) { q = Mul(x, w) }>
            y = Add(r, w)
        }"""
    )
    check(model, [[True], floats(3)], [[False], floats(4)], [[True], floats(0)])


def test_a_branch_on_a_known_shape_is_chosen_while_importing():
    model = parse(
        """g (float[n, 1] x) => (float[n] y) <int64[1] one = {1}> {
            s = Shape<start = 1>(x)  c = Equal(s, one)
            y = If(c) <then_branch = a () => (float[n] p) { p = Squeeze(x, one) },
                       else_branch = b () => (float[] q) { q = Identity(x) }>
        }"""
    )
    assert check(model, [floats(3, 1)]).host_ops == ()


def test_branches_of_different_ranks_are_refused():
    model = parse(
        """g (bool c, float[2, 1] x) => (float[] y) {
            [choice] y = If(c) <then_branch = a () => (float[2] p) { p = Squeeze(x) },
                                else_branch = b () => (float[2, 1] q) { q = Neg(x) }>
        }"""
    )
    with pytest.raises(lect_onnx.UnsupportedError, match=r"choice: .*rank cannot depend on data"):
        lect_onnx.from_model(model)


def test_a_loop_whose_state_grows_and_that_stops_by_itself():
    check(parse(GROWING), [3, floats(2)], [1000, np.float32([1, 2, 3])], [0, floats(2)])


def test_a_loop_survives_its_text():
    program = lect_onnx.from_model(parse(GROWING))
    arguments = np.int64(3), floats(2)
    copies = lect.compile(lect.parse(str(program)))(*arguments)
    for copy, original in zip(copies, lect.compile(program)(*arguments), strict=True):
        np.testing.assert_array_equal(copy, original)


def test_a_branch_in_a_loop_with_sizes_from_the_iteration():
    model = parse(
        """g (int64 count, float[n] x) => (float y) <int64[1] zero = {0}, float start = {0}> {
            y = Loop(count, , start) <body = b (int64 i, bool c, float v) => (bool d, float w) {
                d = Identity(c)  end = Unsqueeze(i, zero)  part = Slice(x, zero, end)
                low = Less(v, start)
                w = If(low) <then_branch = t () => (float p) { p = ReduceL1<keepdims = 0>(part) },
                    else_branch = e () => (float q) {
                        s = ReduceSum<keepdims = 0>(part)  q = Sub(s, v)
                    }>
            }>
        }"""
    )
    check(model, *([count, floats(6)] for count in range(7)))


def test_a_scan_along_other_axes_and_backwards():
    model = parse(
        """g (float[2] first, float[2, n] a, float[n, 2] b) => (float[2] last, float[2, n] all) {
            last, all = Scan(first, a, b) <num_scan_inputs = 2, scan_input_axes = [1, 0],
                scan_input_directions = [1, 0], scan_output_axes = [-1],
                scan_output_directions = [1],
                body = s (float[2] v, float[2] p, float[2] q) => (float[2] w, float[2] row) {
                    m = Mul(v, p)  w = Add(m, q)  row = Neg(w)
                }>
        }"""
    )
    check(model, *([floats(2), floats(2, n), floats(n, 2)] for n in (1, 5)))


def test_a_merged_decoder_is_one_native_call():
    """As exporters make it: one branch reads the prompt, and the other a token and the past."""

    def attend(name, keys):
        return f"""{name}t = Transpose({keys})  {name}s = MatMul(h, {name}t)
            {name}p = Softmax({name}s)  {name}y = MatMul({name}p, {keys})"""

    model = parse(
        f"""g (bool[1] use_cache, float[n, 2] x, float[past, 2] cache)
            => (float[n, 2] y, float[?, 2] present) <float[2, 2] w = {{1, 0.5, -1, 2}}> {{
            h = MatMul(x, w)
            y, present = If(use_cache) <
                then_branch = a () => (float[n, 2] ay, float[?, 2] ak) {{
                    new = MatMul(h, w)  ak = Concat<axis = 0>(cache, new)  {attend("a", "ak")} }},
                else_branch = b () => (float[n, 2] by, float[?, 2] bk) {{
                    bk = MatMul(h, w)  {attend("b", "bk")} }}>
        }}"""
    )
    calls = [[False], floats(4, 2), floats(0, 2)], [[True], floats(1, 2), floats(4, 2)]
    executable = check(model, *calls, rtol=1e-4)
    assert executable.host_ops == () and executable.driver.whole


def test_fed_sizes_stay_in_native_code():
    model = parse(
        """g (float[n] x, int64[2] shape, int64[1] k) => (float[?, ?] top, int64[?, ?] at) {
            r = Reshape(x, shape)  top, at = TopK(r, k)
        }"""
    )
    executable = check(model, [floats(12), [3, -1], [2]], [floats(6), [1, 6], [6]])
    assert executable.host_ops == () and executable.driver.whole
