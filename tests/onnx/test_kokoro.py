"""A speech model, with the snake activation of an outside plugin, against ONNX Runtime.

The model makes a source signal, and feeds the phases of its spectrum to a network. Where the
signal is constant, or a bin is real, those phases are nothing but the Fourier transform's rounding
errors. So the waveforms are alike only as far as the two transforms round alike.
"""

import subprocess

import kokoro
import numpy as np
import onnx
import onnx_runtime
import pytest
from onnx import helper

import lect
import lect_onnx

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kokoro")]

SIGNAL = "/decoder/decoder/generator/Squeeze_output_0"
SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


@pytest.fixture(scope="module")
def path(download):
    return download(kokoro.REPOSITORY, "onnx/model.onnx")


@pytest.fixture(scope="module")
def feed(download):
    try:
        voice = kokoro.download_voice()
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"npm cannot fetch a voice: {error}")
    return kokoro.feed_of(download(kokoro.REPOSITORY, "tokenizer.json"), voice)


@pytest.fixture(scope="module")
def expected(path, feed):
    """ONNX Runtime's waveform, and its spectrum of the source signal."""
    model = onnx.load(path)
    model.graph.output.add(name=SPECTRUM)
    return onnx_runtime.run(model, feed)


@pytest.fixture(scope="module")
def program(path):
    program = lect.load(path, ctx=kokoro.audio_context())
    lect.apply_passes(program, ["restore-atan2", "canonicalize"], fetch=["waveform", SIGNAL])
    return program


@pytest.fixture(scope="module")
def executable(program):
    return lect.compile(program)


@pytest.fixture(scope="module")
def spoken(executable, feed):
    return executable.run(feed)


@pytest.fixture(scope="module")
def speak_with(path, feed):
    """The waveform for a given spectrum of the source signal."""
    model = with_input(onnx.load(path), SPECTRUM, [1, 22, "frames"])
    executable = lect.compile(lect_onnx.from_model(model, ctx=kokoro.audio_context()))
    return lambda spectrum: executable.run(feed | {SPECTRUM: spectrum})["waveform"]


def with_input(model, name, shape):
    model.graph.node.remove(next(node for node in model.graph.node if name in node.output))
    model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model


def spectrum_by_onnx_runtime(path, signal):
    model = with_input(onnx.load(path), SIGNAL, signal.shape)
    needed, nodes = {SPECTRUM}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    ends = model.graph.input[-1:], [onnx.ValueInfoProto(name=SPECTRUM)]
    graph = helper.make_graph(nodes[::-1], "spectrum", *ends, weights)
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return onnx_runtime.run(part, {SIGNAL: signal})[0]


def test_the_plugin_finds_every_snake(program):
    names = [op.name for op in program]
    assert (names.count("audio.snake"), names.count("nn.atan2")) == (48, 1)


def test_only_the_fourier_transform_needs_python(executable):
    assert executable.host_ops == ("nn.stft",)


def test_the_model_speaks(spoken, expected):
    assert spoken["waveform"].shape == expected[0].shape
    assert kokoro.likeness(spoken["waveform"], expected[0]) >= 0.995


def test_with_the_same_fourier_transform_the_spectrograms_agree(path, spoken, speak_with, expected):
    waveform = speak_with(spectrum_by_onnx_runtime(path, spoken[SIGNAL]))
    assert kokoro.likeness(waveform, expected[0]) >= 0.999


def test_with_the_same_spectrum_the_samples_agree(speak_with, expected):
    waveform, spectrum = expected
    np.testing.assert_allclose(speak_with(spectrum), waveform, rtol=0, atol=1e-4, strict=True)
