"""Whole programs, and the driver's layer on stand-ins for NVIDIA's libraries."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from cuda_emulator.architectures import compile_for_gpus
from random_programs import check, generate

import lect
import lect_autodiff
import lect_cuda
import lect_kernel as kernel
import lect_nn_ops as nn
from lect.testing import assert_close, random_tensor
from lect_cuda.codegen import prelude
from lect_cuda.devices import KernelSource

slow = pytest.mark.slow


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(s, marks=slow) for s in range(3, 40))])
def test_random_programs(seed, device):
    check(generate(seed), "cuda")


@pytest.mark.parametrize("seed", [pytest.param(s, marks=slow) for s in range(4000, 4004)])
def test_random_control_flow(seed, device):
    check(generate(seed, with_control_flow=True), "cuda")


def test_a_sessions_state_stays_on_the_device(emulator, and_for_gpus):
    def step(past, x):
        present = np.concatenate([past, x + nn.random_uniform(shape=[1]) // 1], axis=1)
        return {"y": present.sum(1), "present": present}

    x = np.ones((3, 1), np.float32)
    past = lect.IrContext.instance().foundation.tensor_type([3, "n"], np.float32)
    executable = lect.compile(lect.trace(step, past, x), "cuda", state={"past": "present"})
    session, given = executable.session(), lect_cuda.to_device(x)
    session.run({"x": given})
    emulator.counts.clear()
    results = [session.run({"x": given})["y"] for _ in range(8)]
    assert emulator.counts["copy"] == 0
    assert results[-1].numpy().tolist() == [9, 9, 9]
    assert session.state["past"].tolist() == [[1] * 9] * 3


def transformer_block(x, mask, heads=2):
    random, (batch, length, width) = np.random.default_rng(0), x.shape

    def dense(x, outputs=width):
        weights = random_tensor((x.shape[-1], outputs), seed=random) / 4
        return x @ weights + random_tensor(outputs, seed=random)

    q, k, v = (dense(x).reshape(batch, length, heads, width // heads).swapaxes(1, 2) for _ in "qkv")
    attended = nn.softmax(q @ k.mT / 4 + np.where(mask, 0, np.float32(-1e9))[:, None, None]) @ v
    x = nn.layer_norm(x + dense(attended.swapaxes(1, 2).reshape(x.shape)))
    return nn.layer_norm(x + dense(nn.gelu(dense(x, 4 * width))))


@pytest.mark.parametrize("sizes", [[2, 12], pytest.param(["batch", "length"], marks=slow)], ids=str)
def test_a_transformer_block(sizes, agrees):
    x, mask = random_tensor((2, 12, 32)), np.arange(12) < np.array([[12], [7]])
    shapes = [[*sizes, 32], sizes]
    executable = agrees(transformer_block, x, mask, shapes=shapes, tolerance=2e-5)
    assert executable.host_ops == ()
    for shift in range(3):  # The last of these replays a graph.
        expected = transformer_block(x + shift, mask)
        assert_close(executable(x + shift, mask), expected, rtol=2e-5, atol=2e-5)


@slow
@pytest.mark.xdist_group("minilm")
def test_minilm(download, device):
    from onnx_runtime import session

    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    program = lect.load(path)
    texts = lect_cuda.sources(program)
    compile_for_gpus(
        [KernelSource(name, text.removeprefix(prelude())) for name, text in texts.items()]
    )
    executable = lect.compile(program, "cuda", allow_host_steps=False)
    inputs = {
        "input_ids": random_tensor((2, 9), "int64", 0, 30521),
        "attention_mask": (np.arange(9) < np.array([[9], [5]])).astype(np.int64),
        "token_type_ids": random_tensor((2, 9), "int64", 0, 1),
    }
    (actual,), (expected,) = executable.run(inputs).values(), session(path).run(None, inputs)
    assert_close(actual, expected, rtol=0, atol=1e-4)


@slow
@pytest.mark.emulator
def test_the_bundle_runs_on_stand_ins_for_the_driver(tmp_path):
    """NVRTC, cuda.core and nvmath are real here, and pass their calls on to the emulator.

    The interpreter has what a GPU machine does: no lect, no llvmlite and no pytest.
    """
    root, bundle, bare = Path(__file__).parents[2], tmp_path / "bundle", tmp_path / "bare"
    version = "{}.{}".format(*sys.version_info)
    make = ["make", "-o", "environment", "gpu-bundle", f"BUNDLE={bundle}", f"VENV={sys.prefix}"]
    subprocess.run([*make, f"BUNDLE_PYTHON={version}"], cwd=root, check=True)
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 40e6
    uv = os.environ.get("UV", root / ".tools/bin/uv")
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, bare], check=True)
    present = ["pip", "numpy", "nvidia-cublas<14", "nvidia-cuda-nvrtc<14", "nvidia-cuda-runtime<14"]
    subprocess.run([uv, "pip", "install", "--quiet", "--python", bare, *present], check=True)
    chosen = (
        "there_and_back or gathered or jit or bound_call or stream or thread or out_of_memory or "
        "steps or bad_index or as_cuda_c or loaded_once or test_products and (float64 or bfloat16)"
    )
    options = f"-p cuda_emulator.libraries -s -k 'not with_torch and ({chosen})'"
    environment = {"PYTHON": str(bare / "bin/python"), "JOBS": "0", "PYTEST_ADDOPTS": options}
    command = [bundle / "run", tmp_path / "logs", "tests"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    log = (tmp_path / "logs/tests.log").read_text()
    assert " passed" in log and "Traceback" not in log


@slow
def test_the_benchmark_compares_equal_results(emulator, monkeypatch):
    """Small, with torch on the CPU, and untimed."""
    torch, gpu = pytest.importorskip("torch"), pytest.importorskip("gpu")
    small = {"DEVICE": "cpu", "ELEMENTS": 1 << 14, "LAYERS": 1, "SENTENCES": [(2, 8)], "CALLS": 1}
    small["race"] = lambda contestants: {name: run() or 1.0 for name, run in contestants.items()}
    for name, value in small.items():
        monkeypatch.setattr(gpu, name, value)
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    peers = Counter(row.peer for row in gpu.rows())
    assert peers == {"PyTorch eager": 10, "torch.compile": 10, "a copy": 9}


def test_looking_for_a_gpu_loads_nothing_where_there_is_no_driver():
    script = """
import sys, lect.testing, lect_cuda.discovery as gpus
print(gpus._has_driver() or ("cuda" in lect.testing.available_targets(), "cuda" in sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.strip() in ("True", "(False, False)")


@slow
def test_gradients(agrees, and_for_gpus):
    def loss(x, w, gates):
        h = kernel.scan(x.shape, lambda h, t, c: gates[t, c] * h + x[t, c])
        y = nn.attention(h, h, nn.layer_norm(x @ w), causal=True)
        return np.sin(nn.gather(y, np.int64([0, 3, 3]))).sum()

    arrays = [random_tensor(shape, seed=at) for at, shape in enumerate([(5, 8), (8, 8), (5, 8)])]
    agrees(lect_autodiff.grad(loss, (0, 1, 2)), *arrays, tolerance=1e-4, allow_host_steps=False)


@slow
def test_a_gguf_model_generates_the_tokens_of_the_reference(device, and_for_gpus, tmp_path):
    pytest.importorskip("lect_gguf")
    from gguf_files.test_models import small_model

    small_model(tmp_path / "model.gguf", "llama", "Q4_0")
    program = lect.load(tmp_path / "model.gguf")

    def generated(executable):
        session, tokens = executable.session(), [np.int64([5, 17, 80])]
        for _ in range(6):
            tokens.append(session.run({"tokens": tokens[-1]})["logits"].argmax(keepdims=True))
        return np.concatenate(tokens).tolist()

    executable = lect.compile(program, "cuda", allow_host_steps=False)
    assert not executable.expanded_weights
    assert generated(executable) == generated(lect.compile(program, "reference"))
    assert generated(executable) == generated(lect.compile(program))
