"""Exchange with torch's CUDA tensors and streams, which only a GPU can show."""

import gc
import subprocess
import sys

import pytest

import lect
import lect_cuda

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU, and a build of torch for CUDA")
    return torch


@pytest.mark.parametrize("dtype", ["int64", "float32", "bfloat16"])
def test_tensors_pass_both_ways(torch, dtype):
    x = torch.arange(24, device="cuda").reshape(4, 6).to(getattr(torch, dtype))
    assert torch.from_dlpack(lect_cuda.to_device(x)).data_ptr() == x.data_ptr()
    double = lect.jit(lambda x: x + x, target="cuda")
    for view in x, x.T, x[1:, 1::2], x[:1].expand(3, 6):
        assert torch.equal(torch.from_dlpack(double(view)), view + view)


def test_a_pinned_tensor_is_taken(torch):
    x = torch.arange(8.0).pin_memory()
    assert lect.jit(lambda x: x + x, target="cuda")(x).tolist() == (x + x).tolist()


def test_a_child_can_use_the_gpu_after_its_parent_has_listed_the_targets(torch):
    script = """
import os, lect.testing, lect_cuda
assert "cuda" in lect.testing.available_targets()
if os.fork() == 0:
    os._exit(int(lect_cuda.to_device([7]).numpy()[0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "7\n"


def test_torch_keeps_a_result_alive(torch):
    add = lect.jit(lambda x, y: x + y, target="cuda")
    x = torch.ones(1 << 20, device="cuda")
    kept = torch.from_dlpack(add(x, x))
    gc.collect()
    for _ in range(8):  # These would get the same memory, had it been freed.
        add(x, 5 * x)
    assert torch.equal(kept, 2 * x)


def test_work_waits_for_torchs_stream(torch):
    add_one = lect.jit(lambda x: x + 1, target="cuda")
    x = torch.zeros(1 << 20, device="cuda")
    add_one(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(3)
        result = torch.from_dlpack(add_one(x))
        assert torch.equal(result, x + 1)


def test_torch_compile_on_a_side_stream(torch):
    import lect_torch

    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.GELU(), torch.nn.LayerNorm(32))
    report, x = lect_torch.Report(), torch.randn(64, 9, device="cuda").T
    compiled = torch.compile(model.cuda(), backend="lect", options={"report": report})
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            torch.cuda._sleep(10_000_000)
            model[0].weight.mul_(-2)
            torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
    assert report.programs and not report.fallbacks


def test_a_custom_op_and_its_gradient(torch):
    from lect_nn_ops import softmax
    from lect_torch import custom_op

    x = torch.randn(3, 5, device="cuda", dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(custom_op(softmax), x)
