"""Storage offsets, gaps, lazy flags and sizes that may be 0, against eager mode."""

import tracemalloc

import pytest

torch = pytest.importorskip("torch")
F, assert_close = torch.nn.functional, torch.testing.assert_close

pytestmark = pytest.mark.xdist_group("torch")


def read_after_partial_write(x):
    x[1:].mul_(2)
    return [x.as_strided((2,), (1,), 3) + 1]


def read_after_whole_write(x):
    x.mul_(2)
    return [torch.as_strided(x, (2,), (1,), 18) + 1, x.as_strided((2, 2), (8, 1)) + 1]


def write_through_as_strided(x):
    x.as_strided((2,), (1,), 18).mul_(5)
    return [x + 1]


def views_of_a_written_argument(x):
    x[0] += 1
    return [x[1:], x.t(), x.diagonal(1) + 1]


def scatters_keep_the_storage(x):
    window = (x * 2)[1:, ::2]
    inner = window.slice_scatter(window[:1] + 1, 0, 0, 1).as_strided((2,), (1,), 1)
    return [x.slice_scatter(x[:1] * 2, 0, 0, 1), window.select_scatter(x[0, ::2], 0, 0), inner + 1]


def result_with_gaps(x):
    return [torch.empty_strided((2, 2), (10, 2)).copy_(x[:2, :2])]


def lazy_flags(x):
    return [x._neg_view() + 1, torch.complex(x, x * 2).conj().imag * 2]


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "function",
    [
        read_after_partial_write,
        read_after_whole_write,
        write_through_as_strided,
        scatters_keep_the_storage,
        *(
            pytest.param(function, marks=pytest.mark.slow)
            for function in (views_of_a_written_argument, result_with_gaps, lazy_flags)
        ),
    ],
)
def test_windows_of_a_tensor_behave_as_in_eager(compiled, function, dynamic):
    ours = compiled(function, dynamic=dynamic)
    # The first two differ only in their offsets, so one graph serves both.
    for window in (lambda x: x[:3], lambda x: x[2:5], lambda x: x[1:5, 1:7:2]._neg_view()):
        bases = [torch.arange(48.0).reshape(6, 8) for _ in range(2)]
        got, expected = ours(window(bases[0])), function(window(bases[1]))
        assert_close(got, expected, check_stride=True)
        assert [x.storage_offset() for x in got] == [x.storage_offset() for x in expected]
        assert_close(*bases)


def test_a_write_to_a_window_stays_in_lect_if_nothing_reads_the_storage(compiled):
    def function(cache, x):
        cache[1] = x
        return cache, cache.sum(0), x.add(1).as_strided((2,), (2,))

    ours, bases, x = compiled(function), torch.zeros(2, 5, 8), torch.randn(4)
    assert_close(ours(bases[0, 1:4, :4], x), function(bases[1, 1:4, :4], x))
    assert_close(*bases)
    assert [fallback.what for fallback in ours.report.fallbacks] == ["aten.as_strided.default"]


def test_a_negated_size_that_is_zero_counts_from_the_front(compiled):
    def function(x):
        y, tail = x.clone(), x.shape[0] % 4
        y[-tail:] = 0
        return y, x[-tail:] * 2, x[:-tail] * 2, x[-tail] + 1

    ours = compiled(function, dynamic=True)
    for x in (torch.randn(6), torch.randn(7), torch.randn(8)):
        assert_close(ours(x), function(x))
    assert ours.report.fallbacks == []


def test_a_write_by_index_happens_in_the_arguments_own_memory(compiled):
    def function(cache, at, row):
        cache.index_copy_(1, at, row)
        return cache[:, 0] + 1

    cache, row, ours = torch.zeros(2, 4096, 8), torch.ones(2, 1, 8), compiled(function)
    ours(cache, torch.tensor([5]), row)
    tracemalloc.start()
    result = ours(cache, torch.tensor([0]), row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cache.nbytes / 4
    assert (result.sum(), cache.sum()) == (32, 32)


def keeps_the_old_value(x, at):
    old, other = x.clone(), x.index_put([at], x[0] * 2)
    x[at] = 7
    return old, other, x.clone()


def lets_torch_read_the_old_value(x, at):
    new = x.index_put([at], x[0] + 1)
    old = x.lgamma()
    x.copy_(new)
    x[at + 1] = 3
    return old, new


@pytest.mark.slow
@pytest.mark.parametrize("function", [keeps_the_old_value, lets_torch_read_the_old_value])
def test_results_stay_apart_from_an_argument_that_is_written(compiled, function):
    ours, outcomes = compiled(function), []
    for run in ours, function:
        whole = torch.arange(1.0, 25.0).reshape(4, 6)
        arguments = whole[:, :3].contiguous(), whole[:, ::2], whole.T
        results = [run(x, torch.tensor([k])) for x in arguments for k in (1, 2)]
        outcomes.append((results, arguments))
    torch.testing.assert_close(*outcomes)
