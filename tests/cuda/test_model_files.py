import os

import numpy as np

import lect


def test_an_executable_outlives_its_file(device, tmp_path):
    x, bias = np.ones(2048, np.float32), np.arange(2048, dtype=np.float32)
    lect.save(lect.trace(lambda x: (x + bias, lect.constant(-bias)), x), tmp_path / "m.onnx")
    executable = lect.compile(lect.load(tmp_path / "m.onnx"), "cuda")
    os.truncate(tmp_path / "m.onnx", 0)
    np.testing.assert_array_equal(executable(x), [x + bias, -bias])
