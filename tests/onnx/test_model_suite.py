"""The benchmarks' model suite, by its smallest model."""

import numpy as np
import pytest
import suite

import lect

from .text_models import oracle


@pytest.mark.slow
def test_a_model_is_exported_once_and_runs_at_both_of_its_shapes(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(suite, "FOLDER", tmp_path)
    model = suite.MODELS["lstm"]
    written = model.path().stat().st_mtime_ns
    assert model.path().stat().st_mtime_ns == written
    session, free = oracle(model.path()), lect.compile(lect.load(model.path()))
    for sizes in model.examples:
        feed, pinned = model.inputs(sizes), lect.load(model.path(), shapes=model.shapes(sizes))
        (expected,) = session.run(None, feed)
        assert expected.std() > 0.01
        for executable in free, lect.compile(pinned):
            np.testing.assert_allclose(executable.run(feed)["logits"], expected, atol=1e-5)
