"""The image classifiers that come with the onnx package."""

import models
import numpy as np
import onnx
import onnx_runtime
import pytest

import lect
import lect_onnx


def with_logits(name):
    """The model with random weights. A softmax hides most errors, so its input is an output too."""
    model = models.with_random_weights(name)
    softmax = model.graph.node[-1]
    assert softmax.op_type == "Softmax"
    model.graph.output.add(name=softmax.input[0])
    return model


def assert_agree(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(
            found, wanted, rtol=0, atol=1e-4 * abs(wanted).max(), strict=True
        )


def test_there_are_nine_light_models():
    assert len(models.LIGHT_MODELS) == 9


@pytest.mark.slow
@pytest.mark.parametrize("name", models.LIGHT_MODELS)
def test_a_light_model_gives_its_recorded_output(name):
    path = models.LIGHT_FOLDER / f"light_{name}.onnx"
    executable = lect.compile(lect.load(path))
    recorded = onnx.numpy_helper.to_array(
        onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb"))
    )
    # ONNX's own runner feeds this ramp.
    image = (np.arange(3 * 224 * 224) / (3 * 224 * 224)).astype(np.float32).reshape(1, 3, 224, 224)
    np.testing.assert_allclose(executable(image), recorded, rtol=1e-3, atol=1e-7)
    assert executable.host_ops == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "shufflenet", "squeezenet"])
def test_with_random_weights_a_model_agrees_with_onnx_runtime(name):
    model = with_logits(name)
    inputs = models.random_inputs(model)
    outputs = lect.compile(lect_onnx.from_model(model)).run(inputs)
    assert_agree(outputs.values(), onnx_runtime.run(model, inputs))


@pytest.mark.parametrize("passes", [[], ["canonicalize", "optimize"]], ids=["plain", "optimized"])
@pytest.mark.slow
def test_resnet50_survives_import_and_export(passes, tmp_path):
    model = with_logits("resnet50")
    inputs, program = models.random_inputs(model), lect_onnx.from_model(model)
    lect.apply_passes(program, passes)
    lect.save(program, tmp_path / "out.onnx")
    assert_agree(onnx_runtime.run(tmp_path / "out.onnx", inputs), onnx_runtime.run(model, inputs))
