"""Updates that torch's version counter does not record."""

import pytest

torch = pytest.importorskip("torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close

pytestmark = pytest.mark.xdist_group("torch")


def train(model, x, optimizer):
    with torch.enable_grad():
        model(x).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()


@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, lr=0.1, fused=True),
        lambda weights: torch.optim.SGD(weights, lr=0.01, fused=True),
        lambda weights: torch.optim.Adam(weights, lr=0.1, foreach=True),
    ],
    ids=["fused AdamW", "fused SGD", "foreach Adam"],
)
def test_an_optimisers_step_is_seen(compiled, make):
    model, x = torch.nn.Linear(48, 40), torch.randn(5, 48)
    ours, optimizer = compiled(model), make(model.parameters())
    for _ in range(4):
        assert_close(ours(x), model(x))
        train(model, x, optimizer)


def test_a_fused_step_on_one_row_is_seen_and_spares_other_models(compiled, executables):
    model, teacher = (torch.nn.Linear(16, 3000, bias=False) for _ in range(2))
    call, x = compiled(lambda model, x: model(x)), torch.randn(5, 16)
    teacher.requires_grad_(False)
    optimizer = torch.optim.SGD([model.weight, teacher.weight], lr=1, fused=True)
    for count, row in enumerate((1, 1234, 2999), 2):
        for module in (model, teacher, model, teacher):
            assert_close(call(module, x), module(x))
        assert len(executables) == count
        model.weight.grad = torch.zeros(3000, 16).index_fill_(0, torch.tensor(row), 1)
        optimizer.step()
    assert_close(call(model, x), model(x))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*script_method")  # From importing Inductor.
def test_a_compiled_optimiser_is_seen_and_needs_no_more_graphs(compiled):
    model, x = torch.nn.Linear(48, 40), torch.randn(5, 48)
    ours, optimizer = compiled(model), torch.optim.SGD(model.parameters(), lr=0.1, foreach=True)
    graphs = []
    step = torch.compile(optimizer.step, backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(3):
        assert_close(ours(x), model(x))
        for weight in model.parameters():
            weight.grad = torch.ones_like(weight)
        step()
    assert len(graphs) == 1


def test_batch_norm_statistics_are_seen_after_calibration(compiled):
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3))
    ours, x = compiled(model), torch.randn(4, 2, 3, 3)
    for _ in range(2):
        model.eval()
        assert_close(ours(x), model(x))
        model.train()(x * 3 + 5)


@pytest.mark.parametrize(
    "layout", [lambda w: w, lambda w: w.T.contiguous().T, lambda w: w.repeat(1, 2)[:, :64]]
)
def test_dense_writes_through_data_are_seen(compiled, executables, layout):
    model, x = torch.nn.Linear(64, 64), torch.randn(5, 64)
    weight = model.weight = torch.nn.Parameter(layout(model.weight.data))
    ours = compiled(model)
    changes = [
        lambda: None,
        lambda: weight.data.lerp_(torch.randn(64, 64), 0.001),  # A moving average.
        lambda: torch._foreach_mul_([weight.data], 0.5),
        lambda: weight.data[:, 32:].zero_(),
        lambda: weight.data[32:].zero_(),
        lambda: weight.detach().numpy().fill(0.25),
        lambda: model.bias.data[17].add_(1),  # Small weights are compared whole.
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_close(ours(x), model(x))
        assert len(executables) == count


def test_swapped_weights_are_seen(compiled):
    model = torch.nn.Sequential(torch.nn.Linear(40, 40), torch.nn.Linear(40, 40))
    (a, b), ours, x = model, compiled(model), torch.randn(5, 40)
    assert_close(ours(x), model(x))
    a.weight, b.weight = b.weight, a.weight
    assert_close(ours(x), model(x))
    a.weight.data, b.weight.data = b.weight.data, a.weight.data
    assert_close(ours(x), model(x))


def test_a_table_that_is_only_indexed_is_read_at_each_call(compiled, executables):
    table = torch.nn.Embedding(3000, 8)
    ours = compiled(lambda: table(torch.arange(4)) * 2)
    for row in range(3):
        table.weight.data[row] += 1
        assert_close(ours(), table.weight[:4] * 2)
    assert len(executables) == 1
