"""State that a session keeps from run to run, and that grows in place where it is appended to."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lect
import lect_nn_ops as nn
from lect.testing import random_tensor


def tensor(*shape, dtype="float32"):
    return lect.IrContext.instance().foundation.tensor_type(shape, dtype)


def stateful(function, *types):
    program = lect.trace(function, *types)
    program.state = {"past": "present"}
    return program


def running_sum():
    def step(past, x):
        return {"y": past * 2, "present": past + x}

    return stateful(step, tensor("batch", 3), tensor("batch", 3))


def history(past, x):
    present = np.concatenate([past, x])
    return {"y": present.sum(0), "present": present}


def put_row(past, at, x):
    present = nn.scatter_nd(past, at[:, None], x)
    return {"y": present.sum(0), "present": present}


@pytest.fixture(scope="module")
def appending():
    return lect.compile(stateful(history, tensor("n", 3), tensor("m", 3)))


ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize("target", [None, "reference"])
def test_a_session_starts_from_zeros_and_keeps_its_state_to_itself(target):
    session = lect.compile(running_sum(), target).session()
    assert (list(session.inputs), list(session.outputs)) == (["x"], ["y"])
    assert session.state["past"].shape == (0, 3)
    assert [session.run({"x": ONES})["y"][1, 2] for _ in range(3)] == [0, 2, 4]
    session.state["past"][...] = 9
    np.testing.assert_array_equal(session.state["past"], ONES * 3)
    session.reset()
    assert session.run({"x": ONES[:1]})["y"].tolist() == [[0, 0, 0]]


def test_reset_goes_back_to_a_copy_of_the_initial_state(appending):
    initial = ONES * 5
    session = appending.session({"past": initial})
    initial[...] = 0
    for _ in range(2):
        assert [session.run({"x": ONES})["y"][0] for _ in range(2)] == [12, 14]
        session.reset()


def test_compile_can_give_or_drop_the_state():
    program = lect.trace(history, tensor("n", 3), tensor("m", 3))
    assert lect.compile(program, "reference", state={"past": "present"}).state
    assert not program.state
    assert not lect.compile(running_sum(), "reference", state={}).state


def test_a_plain_call_takes_and_gives_the_state(appending):
    past = random_tensor((5, 3))
    assert appending.outputs["present"].shape == appending.program.outputs["present"].type.shape
    results = appending.run({"past": past, "x": ONES})
    np.testing.assert_array_equal(results["present"], np.concatenate([past, ONES]))
    assert set(appending.profile([past, ONES])) == set(appending.steps)


def test_state_is_saved_with_a_program_and_a_session_with_its_state(appending, tmp_path):
    paths = [tmp_path / "sum.mlir", tmp_path / "sum.onnx"]
    for path in paths:
        lect.save(running_sum(), path)
    for program in *map(lect.load, paths), pickle.loads(pickle.dumps(running_sum())):
        assert program.state == {"past": "present"}
    lect.apply_passes(program, "cse", fetch="y")
    assert not program.state
    session = appending.session()
    session.run({"x": ONES})
    for each in copy.deepcopy(session), pickle.loads(pickle.dumps(session)), session:
        assert each.run({"x": ONES})["y"][0] == 4


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"pest": "present"}, "did you mean 'past'"),
        ({"past": "x"}, "not one of the outputs"),
        ({"past": "y"}, "cannot be the state 'past'"),
        ({"past": "present", "x": "present"}, "cannot be both"),
        (["past"], "state maps names"),
    ],
)
def test_bad_state_is_refused(state, message):
    with pytest.raises(lect.LectError, match=message):
        lect.compile(lect.trace(history, tensor("n", 3), tensor("m", 3)), state=state)


def test_bad_inputs_are_refused_and_change_nothing(appending):
    with pytest.raises(lect.InputError, match="no state 'x'"):
        appending.session({"x": ONES})
    with pytest.raises(lect.InputError, match="the state 'past' must have shape"):
        appending.session({"past": ONES.T})
    session = appending.session()
    session.run({"x": ONES})
    for inputs, message in [
        ({}, "'x' is missing"),
        ({"x": ONES, "past": ONES}, "'past' is state"),
        ({"x": ONES.T}, "must have shape"),
        ({"x": ONES > 0}, "must have dtype"),
    ]:
        with pytest.raises(lect.InputError, match=message):
            session.run(inputs)
    np.testing.assert_array_equal(session.state["past"], ONES)


def test_a_size_of_the_state_may_follow_from_an_input():
    def step(past, other, x):
        return {"present": past + x[::2], "next": other - x[::2]}

    half = tensor((lect.sizes.symbol("n") + 1) // 2)
    program, x = lect.trace(step, half, half, tensor("n")), np.ones(5, np.float32)
    executable = lect.compile(program, state={"past": "present", "other": "next"})
    session = executable.session({"other": x[:3]})
    session.run({"x": x})
    assert [array.tolist() for array in session.state.values()] == [[1, 1, 1], [0, 0, 0]]
    with pytest.raises(lect.InputError, match="'other' must have"):
        executable.session({"other": x[:2]}).run({"x": x})


def test_a_fault_after_an_append_leaves_the_state_as_it_was():
    def step(past, x, at):
        present = np.concatenate([past, x])
        return {"y": present[at], "present": present}

    program = stateful(step, tensor("n", 3), tensor("m", 3), tensor(1, dtype="int64"))
    session = lect.compile(program).session()
    session.run({"x": ONES, "at": np.int64([1])})
    with pytest.raises(lect.LectError, match="out of range"):
        session.run({"x": ONES * 2, "at": np.int64([4])})
    assert session.run({"x": ONES * 3, "at": np.int64([2])})["y"].tolist() == [[3, 3, 3]]


def test_a_fault_in_an_update_in_place_makes_the_session_unusable_until_reset():
    executable = lect.compile(stateful(put_row, tensor(4, 3), tensor(2, dtype="int64"), ONES))
    assert not any(k.op.attribute("callee").startswith("copy") for k in executable.plan.launches)
    session, good = executable.session(), {"at": np.int64([0, 1]), "x": ONES}
    session.run(good)
    with pytest.raises(lect.LectError, match="out of range"):
        session.run({"at": np.int64([2, 4]), "x": ONES})
    for use in (lambda: session.run(good)), (lambda: session.state):
        with pytest.raises(lect.LectError, match="call reset"):
            use()
    session.reset()
    assert session.run(good)["y"].tolist() == [2, 2, 2]
    past = np.zeros((4, 3), np.float32)
    assert executable(past, *good.values())[1].any()
    assert not past.any()


@pytest.mark.parametrize("axis", range(3))
def test_state_grows_along_any_axis(axis):
    def step(past, x):
        before = past.sum(axis, keepdims=True)
        present = np.concatenate([np.concatenate([past, x], axis), x * 2, before], axis)
        return {"y": present.max(axis) + past.sum(axis), "present": present, "all": present}

    def shape(extent):
        return [extent if at == axis else size for at, size in enumerate((2, 3, 5))]

    executable = lect.compile(stateful(step, tensor(*shape("n")), tensor(*shape("m"))))
    assert executable.layout.slots[0].growth.axis == axis
    session, past = executable.session(), np.zeros(shape(0), np.float32)
    for count in 1, 0, 7, 1, 20, 1, 1:
        x = random_tensor(shape(count), np.int8, -3, 3, seed=count).astype(np.float32)
        expected, results = step(past, x), session.run({"x": x})
        past = expected.pop("present")
        np.testing.assert_equal(results, expected)
        np.testing.assert_array_equal(session.state["past"], past)


def test_each_stage_of_a_program_that_grows_parses_back():
    program = stateful(history, tensor("n", 3), tensor("m", 3))
    for stage in "lower", "fuse", "schedule", "bufferize":
        lect.apply_passes(program, stage, target="cuda")
        assert "max(" in str(program.inputs["past"].type)
        assert str(lect.parse(str(program))) == str(program)


def cached_attention(past, past_values, q, k, v):
    keys, values = np.concatenate([past, k], 2), np.concatenate([past_values, v], 2)
    return {"y": nn.attention(q, keys, values), "present": keys, "values": values}


@pytest.mark.cpu
def test_attention_reads_a_long_cache_where_it_lies():
    cache, row = tensor(1, 2, "n", 32), tensor(1, 2, 1, 32)
    program = lect.trace(cached_attention, cache, cache, row, row, row)
    executable = lect.compile(
        program, threads=1, state={"past": "present", "past_values": "values"}
    )
    past = random_tensor((1, 2, 5000, 32))
    inputs = {name: random_tensor((1, 2, 1, 32), seed=seed) for seed, name in enumerate("qkv")}
    session = executable.session({"past": past, "past_values": past})
    first = session.run(inputs)["y"]
    expected = lect.compile(program, "reference")(past, past, *inputs.values())[0]
    np.testing.assert_allclose(first, expected, atol=1e-5)
    written = {value for launch in executable.plan.launches for value in launch.outputs}
    assert {value for value in written if not isinstance(value.type.shape[2], int)} == {
        executable.plan.program.inputs[name] for name in executable.state
    }
    tracemalloc.start()
    session.run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < past.nbytes / 10


def test_sessions_share_an_executable_across_threads(appending):
    def run(value):
        session = appending.session()
        return [session.run({"x": ONES * value})["y"][0] for _ in range(30)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(4))) == [
            [2 * v * k for k in range(1, 31)] for v in range(4)
        ]
