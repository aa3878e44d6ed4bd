"""Converters that other plugins give through `lect_torch_converters`."""

from types import SimpleNamespace

import numpy as np
import pytest

import lect

torch = pytest.importorskip("torch")


@pytest.fixture
def provide(monkeypatch):
    def provide(converters):
        plugin = SimpleNamespace(lect_torch_converters=lect.hookimpl(lambda: converters))
        monkeypatch.setattr(lect.IrContext, "_default", lect.IrContext([plugin]))

    return provide


def test_a_plugin_adds_ops_and_replaces_converters_and_decompositions(compiled, provide):
    provide(
        {
            "aten.lgamma.default": lambda x: x + 1,
            torch.ops.aten.digamma.default: np.negative,
            "aten::round": lambda result, x: x * result.shape[0],  # lect's is for one overload.
            "aten.sinc": lambda x: x - 2,  # torch would decompose it.
        }
    )
    f = compiled(lambda x: (x.lgamma(), x.digamma(), x.round(), x.sinc()), target="reference")
    x = torch.rand(3)
    torch.testing.assert_close(f(x), (x + 1, -x, x * 3, x - 2))
    assert f.report.fallbacks == []


def test_a_converter_that_raises_leaves_its_op_to_torch(compiled, provide):
    def refuse(x):
        raise lect.LectError("only for squares")

    provide({"aten.lgamma.default": refuse})
    f, x = compiled(torch.lgamma), torch.rand(3)
    torch.testing.assert_close(f(x), x.lgamma())
    assert [fallback.reason for fallback in f.report.fallbacks] == ["only for squares"]
