import onnx
import pytest
from click.testing import CliRunner

from lect.testing import random_tensor
from lect_cli.main import main


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs `lect` in an empty folder, and checks its exit status. An exception is a failure."""
    monkeypatch.chdir(tmp_path)

    def invoke(line, status=0, stdin=None):
        result = CliRunner().invoke(main, line, input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture(scope="session")
def network(tmp_path_factory):
    """An ONNX file of two equal layers and a softmax, whose nodes have names."""
    layer = "[{0}_product] {0}p = MatMul({1}, {0}w)  [{0}_tanh] {0} = Tanh({0}p)"
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        network (float[batch_size, 64] x) => (float[batch_size, 64] y) {{
            {layer.format("first", "x")} {layer.format("second", "first")}
            [choice] y = Softmax(second)
        }}
    """)
    for seed, name in enumerate(["firstw", "secondw"]):
        weights = random_tensor((64, 64), seed=seed) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path := tmp_path_factory.mktemp("network") / "network.onnx")
    return path
