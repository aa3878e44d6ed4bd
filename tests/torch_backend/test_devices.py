"""CUDA tensors, as far as a machine without a GPU shows. tests/cuda has the calls on one."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("lect_cuda")


def test_a_graph_is_cut_where_its_tensors_change_devices():
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    from lect_torch.partitioning import Partitioner
    from lect_torch.subgraph import Subgraph

    def function(x, y, scalar):
        return x.exp(), y.tanh().sin() * scalar

    with FakeTensorMode():
        inputs = torch.ones(3), torch.empty(3, device="cuda:0"), torch.ones(())
    partitioner, found = Partitioner(make_fx(function, tracing_mode="fake")(*inputs), []), []

    def compile(module, inputs, ties):
        subgraph = Subgraph(module, ties)
        found.append((str(subgraph.device), [op.name for op in subgraph.program({})][-1]))
        return function

    partitioner.replace_subgraphs(compile, {})
    assert [device for device, _ in found] == ["cpu", "cuda:0"]
    assert [*partitioner.unsupported.values()] == ["its tensors are on cpu and cuda:0"]
