"""Each way to install lect, into a fresh environment and away from the checkout.

The dependencies are downloaded once. Every installation after that has no index to ask, which also
shows that none of them looks for a lect name on PyPI.
"""

import json
import re
import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import lect

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("installation")]

ROOT = Path(__file__).parents[2]
PROJECTS = [ROOT, ROOT / "core", *(file.parent for file in ROOT.glob("plugins/*/pyproject.toml"))]
EXAMPLES = sorted(file.parent for file in ROOT.glob("examples/lect-*/pyproject.toml"))
PIP = [sys.executable, "-m", "pip"]


def run(*command, cwd=None):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_tree(folder):
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """A folder with `lect/`, the wheels built from a tree that is gone, and `others/`."""
    folder = tmp_path_factory.mktemp("wheels")
    tree = copy_of_tree(folder / "tree")
    wanted = [tree, "hatchling", "editables", "pytest", "filecheck", "ziglang"]
    run(*PIP, "wheel", "--no-build-isolation", "--wheel-dir", folder / "others", *wanted)
    shutil.rmtree(tree)
    (folder / "lect").mkdir()
    for wheel in list(folder.glob("others/lect*.whl")):
        shutil.move(wheel, folder / "lect")
    return folder


class Environment:
    """A fresh virtual environment, with a small model as .mlir and as .onnx in its folder."""

    def __init__(self, folder, wheels, *, own_pip=False):
        venv.create(folder / "venv", symlinks=True, with_pip=own_pip)
        self.folder, self.wheels, self.bin = folder, wheels, folder / "venv/bin"
        python = self.bin / "python"
        self.pip = [python, "-m", "pip"] if own_pip else [*PIP, "--python", python]
        x = np.ones((3, 5), np.float32)
        lect.save(lect.trace(lambda x: np.tanh(x + x), x), folder / "model.mlir")
        text = '<ir_version: 8, opset_import: ["" : 17]> m (float[3,5] x) => (float[3,5] y)'
        onnx.save(onnx.parser.parse_model(text + "{ y = Tanh(x) }"), folder / "model.onnx")

    def install(self, *arguments):
        offline = ["--no-index", "--find-links", self.wheels / "others"]
        run(*self.pip, "install", "--no-compile", *offline, *arguments, cwd=self.folder)

    def run(self, program, *arguments):
        return run(self.bin / program, *arguments, cwd=self.folder)

    def python(self, code):
        return self.run("python", "-W", "error", "-c", f"import lect, numpy as np\n{code}").strip()

    def check_the_command(self):
        result = json.loads(self.run("lect", "run", "model.onnx", "--check", "--json"))
        assert (result["target"], result["host_ops"]) == ("cpu", {})


@pytest.fixture(scope="module")
def installed(tmp_path_factory, wheels):
    """After `pip install .`, with the pip that comes with Python."""
    environment = Environment(tmp_path_factory.mktemp("installed"), wheels, own_pip=True)
    tree = copy_of_tree(environment.folder / "a tree")
    environment.install(tree, "pytest", "hatchling", "editables")
    shutil.rmtree(tree)
    return environment


def test_from_a_source_tree(installed):
    installed.check_the_command()
    assert "nn.tanh" in installed.run("lect", "view", "model.onnx", "-o", "-")


def test_the_extra_for_building(installed, wheels):
    installed.install("--find-links", wheels / "lect", "lect[build]")
    installed.run("lect", "build", "model.onnx")
    assert "3x5" in installed.run("lect", "run", "model.so")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_plugin(installed, example):
    """Each is alone in the environment, so that none leans on another."""
    plugin = shutil.copytree(example, installed.folder / example.name)
    installed.install("--no-build-isolation", f"{plugin}[test]")
    try:
        shutil.rmtree(plugin / "src")
        summary = installed.run("pytest", "-q", plugin).splitlines()[-1]
        assert re.fullmatch(r"\d+ passed in .*", summary)
    finally:
        run(*installed.pip, "uninstall", "--yes", example.name)


def test_a_new_plugin(installed):
    installed.run("lect", "new", "my-signal")
    installed.install("--no-build-isolation", "-e", "./my-signal[test]")
    assert "my_signal.softsign" in installed.run("lect", "ops")
    assert "6 passed" in installed.run("pytest", "my-signal")


def test_from_git(tmp_path, wheels):
    tree = copy_of_tree(tmp_path / "tree")
    git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *step)
    environment = Environment(tmp_path, wheels)
    environment.install("hatchling")
    environment.install("--no-build-isolation", f"git+{tree.as_uri()}")
    shutil.rmtree(tree)
    environment.check_the_command()


def test_from_wheels_one_at_a_time(tmp_path, wheels):
    environment = Environment(tmp_path, wheels)
    text = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }"
    copy = "lambda x: kernel.compute(x.shape, lambda i: x[i] * 2)"
    ones = "np.ones((3, 5), np.float32)"
    steps = {
        "lect-builtin": (f"p = lect.parse({text!r}); p.verify(); print(p)", "func.func @main"),
        "lect-kernel": (f"import lect_kernel as kernel; print(lect.jit({copy})([1, 2]))", "[2 4]"),
        "lect-nn-ops": (f"print(lect.compile(lect.load('model.mlir'))({ones}))", "0.964"),
        "lect-cpu": (f"print(lect.compile(lect.load('model.mlir'), 'cpu')({ones}))", "0.964"),
        "lect-gguf": ("import lect_gguf; print(lect_gguf.Q4_K.size)", "256"),
        "lect-autodiff": ("import lect_autodiff as a; print(a.grad(lambda x: x * x)(3.0))", "6.0"),
        "lect-onnx": (f"print(lect.compile(lect.load('model.onnx'))({ones}))", "0.761"),
        "lect-integer": ("import lect_integer; print(lect_integer.saturating_add(1, 2))", "3"),
    }
    for distribution, (code, expected) in steps.items():
        environment.install("--find-links", wheels / "lect", distribution)
        assert expected in environment.python(code), distribution
    environment.install("--find-links", wheels / "lect", "lect")
    environment.check_the_command()


@pytest.mark.parametrize("project", PROJECTS, ids=lambda path: path.name if path != ROOT else "cli")
def test_a_distribution_is_complete_and_names_no_path(project, tmp_path):
    backend = tomllib.loads((project / "pyproject.toml").read_text())["build-system"]
    build = f"import {backend['build-backend']} as backend; backend.build_wheel({str(tmp_path)!r})"
    path = f"import sys; sys.path += {backend.get('backend-path', [])}"
    run(sys.executable, "-c", f"{path}; {build}", cwd=project)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        files = {Path(name).name: name for name in wheel.namelist()}
        fields, _, readme = wheel.read(files["METADATA"]).decode().partition("\n\n")
    assert {"py.typed", "LICENSE"} <= files.keys()
    assert readme.strip()
    for field in ("Summary: ", "License-Expression: Apache-2.0", "Requires-Python: >=3.11"):
        assert field in fields
    assert "file:" not in fields
