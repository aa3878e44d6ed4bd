"""`torch.compile(model, backend="lect")`: sizes, memory, weights, and what stays with torch."""

import copy
import functools
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lect
import lect_gguf

torch = pytest.importorskip("torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close

pytestmark = pytest.mark.xdist_group("torch")


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(48, 40)
        self.register_buffer("shift", torch.randn(40))

    def forward(self, x):
        return self.linear(x).relu() + self.shift


@pytest.mark.slow
def test_torch_finds_the_backend_with_no_import():
    script = """
import sys, torch
assert "lect" not in sys.modules
print(torch.compile(lambda x: x.relu() + 1, backend="lect")(torch.tensor([-1.0, 2.0])).tolist())
print("lect_cpu.executable" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[1.0, 3.0]", "True"], done.stderr


def test_the_backend_takes_the_name_that_newer_torch_passes():
    from lect_torch.backend import compile_graph

    named = torch.compile(lambda x: x + 1, backend=functools.partial(compile_graph, name="add"))
    assert named(torch.ones(2)).tolist() == [2, 2]


def test_one_compilation_serves_every_size(compiled, executables):
    def function(x, rows):
        doubled = torch.cat([x, x * x.shape[1]]).cummax(0).values  # Its rows are no symbol.
        return doubled[1:].softmax(0).flatten()[::2] / x.shape[0], x[:, -2:].expand(
            rows, -1, -1
        ) + 1

    ours = compiled(function, dynamic=True)
    for *shape, rows in ((3, 5, 4), (8, 9, 2), (21, 6, 7)):
        x = torch.randn(shape)
        assert_close(ours(x, rows), function(x, rows))
    assert [fallback.what for fallback in ours.report.fallbacks] == ["aten.cummax.default"]
    assert len(executables) == 2


def test_python_numbers_may_change_between_calls(compiled):
    def function(x, factor, step):
        return (x * factor + step).exp()

    ours, x = compiled(function, dynamic=None), torch.randn(4)
    for factor, step in ((0.5, 2), (0.25, 3), (-1.5, -4)):
        assert_close(ours(x, factor, step), function(x, factor, step))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_tensors_cross_without_a_copy_and_keep_their_layout(compiled, monkeypatch, layout):
    from lect_cpu.executable import CpuExecutable

    seen, execute = [], CpuExecutable.execute

    def watched(self, inputs):
        seen.extend([*inputs, *(outputs := execute(self, inputs))])
        return outputs

    monkeypatch.setattr(CpuExecutable, "execute", watched)
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=layout)
    y = compiled(lambda x: x * 2, target="cpu")(x)
    assert_close(y, x * 2, check_stride=True)
    assert [array.ctypes.data for array in seen] == [x.data_ptr(), y.data_ptr()]
    assert all(array.flags.c_contiguous for array in seen)
    x.resize_(1000)  # Lending it has not pinned its memory.


def test_inputs_may_be_strided_expanded_or_empty(compiled):
    x = torch.randn(4, 6)
    inputs = x[1:, ::2], x[0, :3].expand(3, 3), x[2, 2], x[:0]

    def function(a, b, c, d):
        return a + b * c, d + 1

    assert_close(compiled(function)(*inputs), function(*inputs))


def test_views_alias_and_writes_land_as_in_eager(compiled):
    def function(x):
        x[0] += 1
        y = x * 2
        return x.t(), y, y[1]

    x = torch.zeros(2, 3)
    transposed, y, row = compiled(function)(x)
    row += 5
    assert transposed.data_ptr() == x.data_ptr()
    assert (x[:, 0].tolist(), y[:, 0].tolist()) == ([1, 0], [2, 5])


def test_weights_are_packed_again_when_they_change(compiled, executables):
    model, x = Layer(), torch.randn(5, 48)
    ours, weight = compiled(model), model.linear.weight
    changes = [
        lambda: None,
        lambda: weight.mul_(2),
        lambda: model.shift.add_(1),
        lambda: model.load_state_dict(Layer().state_dict()),
        lambda: setattr(weight, "data", torch.randn_like(weight)),
        lambda: setattr(model, "shift", torch.randn(40)),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_close(ours(x), model(x))
        assert len(executables) == count
    assert sum(reference() is not None for reference in executables) == 1


def test_a_weight_that_changes_before_every_call_becomes_an_input(compiled, executables):
    model, x = Layer(), torch.randn(5, 48)
    ours = compiled(model)
    for _ in range(8):
        model.shift += 1
        assert_close(ours(x), model(x))
    assert len(executables) == 3
    assert len(executables[-1]().inputs) == 2


def test_weights_without_a_version_counter_are_read_at_each_call(compiled):
    with torch.inference_mode():
        model, x = Layer(), torch.randn(5, 48)
        ours = compiled(model)
        for _ in range(2):
            assert_close(ours(x), model(x))
            model.linear.weight.mul_(2)


def test_instances_share_a_graph_and_take_their_executables_with_them(compiled, executables):
    models, x = [Layer(), Layer()], torch.randn(5, 48)
    call = compiled(lambda model, x: model(x))
    for at in (0, 1, 0, 1):
        assert_close(call(models[at], x), models[at](x))
    assert (len(call.report.programs), len(executables)) == (1, 2)
    del models[1]
    gc.collect()
    assert [reference() is None for reference in executables] == [False, True]


def test_a_buffer_that_the_model_writes_is_no_constant(compiled, executables):
    class Running(Layer):
        def forward(self, x):
            return self.shift.add_(self.linear(x).mean(0)) * 2

    model, x = Running(), torch.randn(5, 48)
    ours = compiled(copy.deepcopy(model))
    for _ in range(3):
        assert_close(ours(x), model(x))
    assert len(executables) == 1


def test_threads_share_a_compiled_model(compiled):
    model, inputs = Layer(), torch.randn(64, 5, 48)
    ours = torch.no_grad()(compiled(model))
    ours(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        assert_close(torch.stack([*pool.map(ours, inputs)]), model(inputs))


def test_what_lect_lacks_stays_with_torch_and_is_reported(compiled, caplog):
    def function(x):
        smooth = torch.lgamma(x.exp()) + 1
        return torch.fft.rfft(smooth).abs() * 2, x.as_strided((2, 2), (1, 2)) - x[x > -9][0]

    caplog.set_level("INFO", "lect.torch")
    ours, x = compiled(function), torch.randn(8)
    assert_close(ours(x), function(x))
    reasons = {fallback.what: fallback.reason for fallback in ours.report.fallbacks}
    assert reasons["aten.lgamma.default"] == "lect has no such op"
    assert reasons["aten.abs.default"] == "tensors of torch.complex64 are not supported"
    assert "aten.mul.Tensor" not in reasons
    line = (
        f"{__file__}:{function.__code__.co_firstlineno + 1}: aten.lgamma.default stays with torch"
    )
    assert line in str(ours.report)
    assert line in caplog.text


def test_random_numbers_are_torchs_own(compiled):
    def function(x):
        return F.dropout(x + 1, 0.5) * 2 + torch.rand_like(x)

    x, results = torch.ones(50), []
    for variant in (function, compiled(function)):
        torch.manual_seed(1)
        results.append(variant(x))
    assert_close(*results)


def test_what_needs_gradients_stays_with_torch(compiled, caplog):
    model, x = Layer(), torch.randn(5, 48)
    ours = compiled(model)
    with torch.enable_grad():
        gradients = [torch.autograd.grad(f(x).sum(), model.linear.weight) for f in (ours, model)]
    assert_close(*gradients)
    assert ours.report.programs == []
    assert "needs gradients" in str(ours.report)
    assert "torch.no_grad()" in caplog.text
    assert_close(ours(x), model(x))
    assert len(ours.report.programs) == 1


def test_a_model_that_turns_gradients_off_itself_is_compiled(compiled):
    model, x = Layer(), torch.randn(5, 48)

    def function(x):
        with torch.no_grad():
            return model(x)

    with torch.enable_grad():
        ours = compiled(function)
        assert_close(ours(x), function(x))
    assert (len(ours.report.programs), ours.report.fallbacks) == (1, [])


def test_pooling_to_an_empty_result_stays_with_torch(compiled):
    ours = compiled(lambda x: F.adaptive_avg_pool2d(x, (0, 2)) + 1)
    assert ours(torch.randn(1, 2, 4, 4)).shape == (1, 2, 0, 2)
    assert [fallback.reason for fallback in ours.report.fallbacks] == ["it has no windows"]


def test_a_subgraph_that_fails_to_compile_runs_in_torch(compiled, monkeypatch):
    def refuse(program, **options):
        raise lect.LectError("no room")

    monkeypatch.setattr(lect, "compile", refuse)
    model, x = Layer(), torch.randn(5, 48)
    ours = compiled(model)
    for _ in range(2):
        assert_close(ours(x), model(x))
    assert [fallback.reason for fallback in ours.report.fallbacks] == ["no room"]


@pytest.mark.parametrize("index", [3, -1])
def test_an_index_out_of_range_is_an_error_at_the_models_line(compiled, index):
    ours = compiled(lambda i, table: F.embedding(i, table) + 1)
    with pytest.raises(lect.LectError, match=r"test_backend.py:\d+: .*out of range"):
        ours(torch.tensor([0, index]), torch.randn(3, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 1}, "no option 'thread'"),
        ({"precision": "half"}, "precision must be one of"),
        ({"target": "abacus"}, "unknown target"),
        ({"report": True}, "must be a lect_torch.Report"),
    ],
)
def test_bad_options_are_refused(compiled, options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


class Signal(lect.Dialect):
    name = "signal"


@Signal.op
def snake(x: lect.Tensor, alpha: lect.Tensor, *, gain: float = 1.0) -> lect.Tensor:
    return (x + np.sin(alpha * x) ** 2 / alpha) * gain


def test_a_plugins_op_is_fused_with_its_neighbours(compiled, executables):
    import lect_torch

    op = lect_torch.custom_op(snake)
    x, alpha = torch.randn(3, 8), torch.rand(8) + 1
    ours = compiled(lambda x, alpha: op(x * 2, alpha, gain=0.5).relu(), target="cpu")
    expected = x * 2 + torch.sin(alpha * x * 2) ** 2 / alpha
    assert_close(ours(x, alpha), (expected * 0.5).relu())
    assert "signal.snake" in str(ours.report.programs[0])
    assert len(executables[0]().steps) == 1 and not executables[0]().host_ops
    assert_close(op(x * 2, alpha), expected)  # With no torch.compile.
    assert lect_torch.custom_op(snake) is op


def test_custom_ops_take_every_form_of_operand_and_attribute(compiled):
    import lect_nn_ops as nn
    from lect_torch import custom_op

    concat, split, clip, cast, gelu = map(
        custom_op, (nn.concat, nn.split, nn.clip, nn.cast, nn.gelu)
    )

    def function(x):
        head, rest = split(concat(x, x, axis=1), sizes=[1, 2 * x.shape[1] - 1], axis=1)
        return cast(clip(rest, None, head), to=torch.float64), gelu(clip(x), approximate="tanh")

    ours = compiled(function, dynamic=True)
    for x in (torch.randn(3, 4), torch.randn(5, 7)):
        below = torch.cat([x, x], 1)[:, 1:].minimum(x[:, :1]).double()
        assert_close(ours(x), (below, F.gelu(x, approximate="tanh")))
    assert_close(function(x), ours(x))
    assert (len(ours.report.programs), ours.report.fallbacks) == (1, [])
    with pytest.raises(lect.LectError, match=r"nn\.if takes more than tensors"):
        custom_op(nn.if_)


def test_the_option_quantize_rounds_matrices_and_embeddings(compiled):
    model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 24))
    ids, before = torch.tensor([[3, 49, 0]]), model[1].weight.clone()
    actual = compiled(model, quantize="gguf.q4_0")(ids)
    assert torch.equal(model[1].weight, before)
    q4_0 = lect_gguf.Q4_0.get(lect.IrContext.instance())
    for layer in model:
        layer.weight.copy_(torch.from_numpy(q4_0.dequantize(q4_0.quantize(layer.weight.numpy()))))
    torch.testing.assert_close(actual, model(ids))
    with pytest.raises(Exception, match="block format 'q4'"):
        compiled(torch.sin, quantize="q4")(before)
