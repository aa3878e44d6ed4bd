"""What a release pickled or saved loads, and computes what it did."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from project import saved_objects
from project.saved_objects import EXPECTED, X

import lect

RELEASES = [
    path for path in sorted((Path(__file__).parent / "released").iterdir()) if path.is_dir()
]
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def check(name, run):
    expected = EXPECTED[name.partition("-")[0]](X)
    np.testing.assert_allclose(run(X), expected, rtol=1e-5, atol=1e-6, err_msg=name)


def test_programs(release, target):
    pickled = unpickled(release, "programs")
    assert len(pickled) >= 9 and pickled.keys() == {file.stem for file in release.glob("*.mlir")}
    for name, program in pickled.items():
        check(name, lect.compile(program, target))
        check(name, lect.compile(lect.load(release / f"{name}.mlir"), target))


def test_executables(release):
    executables = unpickled(release, "executables")
    assert len(executables) >= 3
    for name, executable in executables.items():
        check(name, executable)
    check("dense", unpickled(release, "function"))


def test_types_attributes_sizes_and_errors(release):
    assert unpickled(release, "values") == saved_objects.values()
    error = unpickled(release, "error")
    assert (type(error), str(error)) == (lect.InputError, "model.py:3: refused\n  a note")


def test_functions_and_classes(release):
    pickled, current = unpickled(release, "names"), saved_objects.public_names()
    assert ("lect", "compile") in pickled
    assert [key for key, value in pickled.items() if value != current[key]] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["programs", "executables", "values", "error"])
def test_a_process_that_has_not_imported_lect(release, name):
    script = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", script, release / f"{name}.pickle"], check=True)
