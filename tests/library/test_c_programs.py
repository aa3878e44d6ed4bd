"""Libraries in C programs, under valgrind, and for other processors under qemu."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from driver import Driver, compile_driver
from random_programs import generate
from random_programs.bounds import enclose
from random_programs.checking import compare

import lect
import lect_gguf
import lect_nn_ops as nn
from lect.testing import assert_relative_error, random_tensor

pytest.importorskip("ziglang")
pytestmark = pytest.mark.slow

VALGRIND = ["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"]
MINILM, TOKENS = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), np.int64([[101, 7592, 2088, 102]])
FEED = [TOKENS, TOKENS * 0 + 1, TOKENS * 0]


def need(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"needs {' and '.join(programs)}")


def tensor(shape):
    return lect.IrContext.instance().foundation.tensor_type(shape, "float32")


@pytest.fixture(scope="module")
def minilm(download):
    program = lect.load(download(*MINILM))
    return program, lect.compile(program, "reference")(*FEED)


def test_a_host_with_two_models(tmp_path):
    def append(past, x):
        return (present := np.concatenate([past, x], axis=1)).sum(1), present

    need("cc", "c++", "valgrind")
    scale = lect.trace(lambda x: x * np.float32([1, 2, 3, 4]), tensor(["n", 4]))
    cache = lect.trace(append, tensor(["batch", "n"]), tensor(["batch", 1]))
    lect.build(scale, tmp_path / "scale.so", cpu="sse2")
    lect.build(cache, tmp_path / "cache.so", cpu="sse2", state={"past": "output1"})
    source, flags = Path(__file__).with_name("host.c"), ["-Wall", "-Wextra", "-Werror", "-I."]
    for command in (
        ["c++", *flags, "-fsyntax-only", "-xc++", "cache.h"],
        ["cc", *flags, source, "-pthread", "./scale.so", "./cache.so"],
        [*VALGRIND, "./a.out"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True)


def test_the_example(tmp_path, download, minilm):
    need("make", "cc", "valgrind")
    shutil.copytree(Path(__file__).parents[2] / "examples/embed_in_c", tmp_path, dirs_exist_ok=True)
    # Valgrind cannot run AVX-512.
    options = [f"MODEL={download(*MINILM)}", f"LECT={sys.executable} -m lect_cli", "CPU=avx2"]
    subprocess.run(["make", *options], cwd=tmp_path, check=True)
    assert (tmp_path / "model.so").stat().st_size < 10**6
    command = [*VALGRIND, "./embed", "model.weights", *map(str, TOKENS[0])]
    printed = subprocess.check_output(command, cwd=tmp_path).split()
    np.testing.assert_allclose([*map(float, printed)], minilm[1][0].mean(0)[:4], atol=2e-5)


def test_a_processor_that_lacks_a_feature(tmp_path):
    need("qemu-x86_64-static")
    weights = random_tensor((32, 32))
    program = lect.trace(lambda x: x @ (weights @ lect.constant(weights)), weights)
    library = lect.build(program, tmp_path / "model.so", cpu="avx512-vnni")[0]
    command = ["qemu-x86_64-static", "-cpu", "Nehalem", compile_driver(tmp_path / "driver")]
    with Driver(command, library) as driver:
        assert driver.wait() == 1
        assert b"avx2, avx512f, " in driver.stderr.read()


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    """`on_arm(program, cpu)` is a driver, on a processor with just the features of that level."""
    need("qemu-aarch64-static")
    folder = tmp_path_factory.mktemp("arm")
    driver = compile_driver(folder / "driver", "aarch64")

    def start(program, cpu, runs_on=None, **options):
        library = lect.build(program, folder / "model.so", cpu=cpu, **options)[0]
        core = {"neon": "cortex-a53", "neon-dotprod": "cortex-a76"}[runs_on or cpu]
        emulator = ["qemu-aarch64-static", "-L", "/usr/aarch64-linux-gnu", "-cpu", core]
        return Driver([*emulator, driver], library, threads=2)

    return start


def test_arm_minilm(on_arm, minilm):
    with on_arm(minilm[0], "neon") as driver:
        assert_relative_error(driver.run(FEED)[0], minilm[1], 1e-5)


@pytest.mark.parametrize("cpu", ["neon", "neon-dotprod"])
def test_arm_convolutions(on_arm, cpu):
    def network(x):
        x = nn.relu(nn.conv(x, random_tensor((32, 3, 3, 3)), strides=[2, 2], pads=[1] * 4))
        x = nn.silu(nn.conv(x, random_tensor((32, 32, 3, 3)) / 8, pads=[1] * 4))
        x = nn.conv(x, random_tensor((32, 1, 3, 3)), pads=[1] * 4, groups=32)
        x = nn.max_pool(nn.channel_shuffle(x, groups=2), kernel=[2, 2], strides=[2, 2])
        return nn.softmax(nn.conv(x, random_tensor((10, 32, 1, 1)) / 8).mean(axis=(2, 3)))

    program, x = lect.trace(network, tensor([1, 3, "h", "w"])), random_tensor((1, 3, 37, 42))
    with on_arm(program, cpu) as driver:
        assert_relative_error(driver.run([x])[0], lect.compile(program, "reference")(x), 1e-4)


@pytest.mark.parametrize("cpu", ["neon", "neon-dotprod"])
@pytest.mark.parametrize(("precision", "bound"), [("full", 1e-5), ("int8", 0.02)])
def test_arm_block_formats(on_arm, cpu, precision, bound):
    def products(x):
        for format in lect_gguf.Q4_0, lect_gguf.Q8_0:
            type = format.get(x.ir_context)
            blocks = type.encode(random_tensor((40, 256 // type.size, type.size)))
            yield x @ nn.decode_blocks(lect.constant(blocks, type)).T

    program = lect.trace(lambda x: [*products(x)], tensor(["n", 256]))
    with on_arm(program, cpu, precision=precision) as driver:
        for x in random_tensor((1, 256)), random_tensor((37, 256)):
            for pair in zip(driver.run([x]), lect.compile(program, "reference")(x), strict=True):
                assert_relative_error(*pair, bound)


def integer_product():
    x, weights = (
        random_tensor((9, 70), np.uint8, 0, 255),
        random_tensor((70, 33), np.int8, -128, 127),
    )
    program = lect.trace(lambda x: x.astype(np.int32) @ lect.constant(weights).astype(np.int32), x)
    return program, x, np.int32(x) @ np.int32(weights)


@pytest.mark.parametrize("cpu", ["neon", "neon-dotprod"])
def test_arm_integer_products_are_exact(on_arm, cpu):
    program, x, expected = integer_product()
    with on_arm(program, cpu) as driver:
        np.testing.assert_array_equal(driver.run([x])[0], expected)


def test_arm_without_dot_products_refuses_a_library_with_them(on_arm, tmp_path):
    with on_arm(program := integer_product()[0], "neon-dotprod", runs_on="neon") as driver:
        assert driver.wait() == 1
        assert b"with dotprod, which this one lacks" in driver.stderr.read()
    with pytest.raises(lect.LectError, match="built for aarch64"):
        lect.load_executable(lect.build(program, tmp_path / "model.so", cpu="neon")[0])


@pytest.mark.parametrize("seed", range(10))
def test_arm_random_programs(on_arm, seed):
    case = generate(seed, with_control_flow=seed % 3 == 0)
    with on_arm(case.program, "neon-dotprod" if seed % 2 else "neon") as driver:
        for inputs in case.runs:
            outputs = dict(zip(case.program.outputs, driver.run(inputs), strict=True))
            compare(outputs, enclose(case.program, inputs))
