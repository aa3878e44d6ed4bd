import weakref

import pytest

import lect


@pytest.fixture
def compiled():
    """`compiled(f)` is f under the lect backend, with its `report`. Gradients are off."""
    import torch

    import lect_torch

    def compile(function, dynamic=False, fullgraph=True, **options):
        report = lect_torch.Report()
        options = {"report": report, **options}
        result = torch.compile(
            function, backend="lect", dynamic=dynamic, fullgraph=fullgraph, options=options
        )
        result.report = report
        return result

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield compile


@pytest.fixture
def executables(monkeypatch):
    """A weak reference to each executable that gets compiled."""
    made, compile = [], lect.compile

    def watched(*arguments, **options):
        made.append(weakref.ref(executable := compile(*arguments, **options)))
        return executable

    monkeypatch.setattr(lect, "compile", watched)
    return made
