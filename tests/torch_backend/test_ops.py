"""ATen's ops, against torch's own kernels. Each case is one graph of many results."""

import math

import pytest

torch = pytest.importorskip("torch")
F = torch.nn.functional

pytestmark = pytest.mark.xdist_group("torch")


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(high))


SPECIAL = torch.tensor([0.0, -0.0, 0.5, -1.5, 2.5, 30.0, math.inf, -math.inf, math.nan])
CASES = []


def case(*inputs, quick=False):
    def register(function):
        marks = [] if quick else [pytest.mark.slow]
        CASES.append(pytest.param(function, inputs, id=function.__name__, marks=marks))

    return register


@case(SPECIAL)
def functions(x):
    names = "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p floor ceil trunc round sin cos tan asin"
    names += " acos atan sinh cosh tanh asinh acosh atanh reciprocal erf neg abs sign sigmoid relu"
    names += " isnan isinf isfinite signbit logical_not square frac"
    return [getattr(x, name)() for name in names.split()] + [x**p for p in (3, 0.5, -0.5, -1, 1.7)]


@case(floats(3, 7) * 4)
def activations(x):
    plain = [F.silu, F.mish, F.hardswish, F.hardsigmoid, F.relu6, F.gelu, F.selu, F.softplus]
    return [f(x) for f in [*plain, F.logsigmoid, F.softsign, F.hardtanh, F.leaky_relu]] + [
        F.gelu(x, approximate="tanh"),
        F.elu(x, 0.3),
        F.celu(x, 2.0),
        F.prelu(x, x[0]),
        F.glu(x[:, :6]),
        x.clamp(min=0.5),
        x.clamp(x[0], x[1]),
        x.clamp_max(1),
    ]


@case(floats(2, 5), integers(-9, 9, 2, 5), integers(1, 200, 5).to(torch.uint8), quick=True)
def promotion(x, i, u):
    return [
        *(x + i, i * 0.5, i / u, u - 201, u + i.to(torch.int8), 2 - x, 2**x, i**2, i.sqrt()),
        *(x.half() * x[0, 0], x.double() + 0.1, (x > 0) + (i > 0), (x > 0) * 3, ~(x > 0)),
        *(i > 0.5, u == i, x.half() == x[0, 0], torch.where(x > 0, i, 0.5), x.to(torch.int32)),
        *(torch.add(x, i, alpha=3), torch.sub(i, u, alpha=2), i.bool(), x.masked_fill(i > 0, -1)),
    ]


@case(floats(2, 5) * 9, integers(-9, 9, 2, 5), torch.tensor([1, -2, 3, -4, 5]))
def division_and_bits(x, i, j):
    rounded = [a.div(j, rounding_mode=mode) for a in (x, i) for mode in ("floor", "trunc")]
    return [
        *(*rounded, x // j, i // j, x % j, i % j, x.fmod(j), i.fmod(j), x.atan2(j), x.copysign(j)),
        *(i & j, i | 3, i ^ j, ~i, i << j.abs(), i >> 1, x.logical_and(i), i.logical_xor(j)),
        *(x.maximum(i), i.minimum(j), x.lerp(x[0], 0.3), x.addcmul(x, x, value=2)),
    ]


@case(floats(2, 3, 4), integers(0, 3, 2, 3, 4))
def reductions(x, i):
    return [
        *(x.sum(), x.sum((0, 2), keepdim=True), (x > 0).sum(1), x.mean(), x.mean(-1), x.prod(1)),
        *(x.amax((0, 1)), x.min(), *x.max(1), *x.min(-1, keepdim=True), x.argmax(), i.argmin(1)),
        *(i.any(), i.all(2), x.var(1), x.std(), *torch.var_mean(x, 2, correction=0), x.norm(dim=1)),
        *(x.cumsum(1), (x > 0).cumsum(0), x.cumprod(-1), x.softmax(1), x.log_softmax(-1)),
        *(x.logsumexp(0), x[0, 0, 0].sum(0), x[:0].sum(0), F.normalize(x), i.sum(dtype=x.dtype)),
    ]


@case(floats(2, 3, 4), integers(0, 3, 2, 3, 4), quick=True)
def movement(x, i):
    views = [
        *(x.permute(2, 0, 1), x.mT.reshape(4, 6), x[1, -2:, ::3], x[:, None, -1], x[0].t()),
        *(x[:1].expand(5, 3, 4), *x.chunk(2, 1), *x.unbind(), x[:, 7:], x[:1].squeeze()),
    ]
    return [view + 1 for view in views] + [
        *(torch.cat([x, i, torch.tensor([])], 1), torch.stack([x, x], -1), x.repeat(2, 1, 1, 2)),
        *(x.flip(0, 2), x.tril(-1), x.triu(1), F.pad(x, (1, -1, 0, 2), value=3), x.gather(1, i)),
        *(F.embedding(i, x[0]), x.index_select(2, i[0, 0]), x[:, i[0], i[1] - 2], x.roll(1, 2)),
    ]


@case(floats(3, 6))
def creation_and_writing(x):
    y = x.clone()
    y[1] = 5
    y[:, 1:5:2] += x[:, :2]
    y[-1, 2:].mul_(2)
    made = [torch.arange(6), torch.arange(1, 4, 0.5), torch.arange(9, -3, -2), torch.eye(3, 6)]
    made += [torch.full((6,), 2), torch.ones_like(x), x.new_zeros(()), torch.linspace(0, 1, 6)]
    return [y, x * torch.tensor([[1.0], [2.0], [3.0]]), *(x + other for other in made)]


@case(floats(4, 3, 5, 2), torch.tensor([2, -1, 0]), floats(4, 3, 2))
def writing_by_index(x, i, v):
    puts = [((None, None, i), v[:, None]), ((i, None, i), v[0]), ((None, i[:, None], i), v[0, 0])]
    results = [torch.ops.aten.index_put(x, at, new, True) for at, new in puts]
    masked, rows = x.clone(), x.clone()
    masked[x > 0], masked[:, x[0] < -1], rows[i] = 0, 7, v[:1, :1].unsqueeze(0)
    copied = x.index_copy(2, i % 5, v[:, :, None].expand(-1, -1, 3, -1))
    return [*results, masked, rows, copied, x.index_add(1, i % 3, x), x.index_fill(0, i % 4, 2)]


@case(floats(4, 6), integers(0, 4, 3, 5), floats(5, 7))
def scatters(x, i, source):
    reduced = [
        x.scatter_reduce(1, i, source, reduce, include_self=includes)
        for reduce in ("prod", "amin", "mean")
        for includes in (False, True)
    ]
    means = i.scatter_reduce(1, i, i - 9, "mean"), x[0, 0].scatter(0, i[0, 0] * 0, 3)
    return [*reduced, *means, x.scatter(0, i, source), x.scatter(1, i, 2), x.scatter_add(0, i, x)]


@case(torch.cat([floats(2, 70), SPECIAL[2:].expand(2, -1)], 1), integers(0, 3, 5, 9))
def ordering(x, i):
    stable = i.sort(stable=True, dim=0, descending=True), i.argsort(stable=True)
    return x.sort(), x.topk(5), x.topk(2, 0, largest=False)[0], x[0, 0].sort(), stable


@case(floats(2, 5, 8), floats(8, 3), floats(3))
def products(x, w, b):
    return [
        *(x @ w, x @ x.mT, x[0] @ w[:, 0], b @ b, F.linear(x, w.T, b), torch.outer(b, b)),
        *(torch.addmm(b, x[0], w, beta=2, alpha=0.5), torch.addmm(b / 0, x[0], w, beta=0)),
        *(torch.baddbmm(x[..., :5], x, x.mT), torch.einsum("bij,bkj->bik", x, x)),
    ]


@case(floats(2, 4, 9, 8), floats(2, 4, 11, 8), floats(9, 11))
def attention(q, k, bias):
    attend, blind_row = F.scaled_dot_product_attention, (bias > 0) & (bias[:, :1] > 0)
    return [
        *(attend(q, k, k * 2), attend(q, k, k, bias, scale=0.2), attend(q, k, k, blind_row)),
        *(attend(q, k, k, is_causal=True), attend(q, k[:, :2], k[:, 2:], enable_gqa=True)),
        *(attend(q[:, :, :1], k, k), attend(q[0], k[0], k[0, ..., :3], blind_row)),
    ]


@case(floats(2, 4, 9, 10), floats(4, 2, 3, 3), floats(4))
def windows(x, w, b):
    return [
        F.conv2d(x, w, b, stride=2, padding=(1, 2), groups=2),
        F.conv2d(x[0, :2], w, dilation=2, padding="same"),
        F.conv1d(x[:, :2, 0], w[:, :, 0]),
        F.conv_transpose2d(x, w, stride=2, padding=1, output_padding=1),
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.max_pool1d(x[0], 2),
        F.avg_pool2d(x[0], 3, 2, 1),
        F.avg_pool2d(x, (2, 3), padding=1, count_include_pad=False, ceil_mode=True),
        F.avg_pool3d(x, 2),
        F.adaptive_avg_pool2d(x, (3, 5)),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, (5, 13), mode="bilinear"),
        *(F.pad(x, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        F.pixel_shuffle(x, 2),
    ]


@case(floats(2, 4, 3, 4), floats(4), floats(1, 4)[0])
def normalisation(x, w, b):
    return [
        *(F.layer_norm(x, (4,), w, b), F.layer_norm(x, (3, 4)), F.rms_norm(x, (4,), w)),
        *(F.group_norm(x, 2, w, b), F.instance_norm(x, weight=w, bias=b)),
        *(F.batch_norm(x, b, w.abs(), w, b), F.batch_norm(x, b, w.abs())),
    ]


@case(floats(5, 8).bfloat16(), floats(8, 8).half())
def narrow_floats(x, h):
    return [x * 0.1, x.exp(), x.sum(1), x @ x.T, F.layer_norm(x, (8,)), h.softmax(0), x + h[:5]]


@pytest.mark.parametrize(("function", "inputs"), CASES)
def test_ops_compute_what_torch_does(compiled, function, inputs):
    ours = compiled(function)
    torch.testing.assert_close(ours(*inputs), function(*inputs), equal_nan=True)
    assert ours.report.fallbacks == []
    assert len(ours.report.programs) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("activation", "norm_first"), [("relu", False), ("gelu", True)])
def test_torchs_own_encoder_layer(compiled, activation, norm_first):
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 16, activation=activation, norm_first=norm_first, batch_first=True
    ).eval()
    for parameter in layer.parameters():
        parameter.normal_(std=0.5)
    x, padding = floats(2, 9, 8), torch.arange(9) > torch.tensor([[5], [8]])
    future = torch.ones(9, 9, dtype=torch.bool).triu(1)

    def function(x):
        return layer(x, None, padding), layer(x, future, padding) if norm_first else layer(x)

    ours = compiled(function)
    torch.testing.assert_close(ours(x), function(x))
    assert ours.report.fallbacks == []


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_attention_beside_half_queries_is_computed_in_f32(compiled, dynamic):
    q, k, v = (floats(1, 2, n, 12).bfloat16() for n in (9, 11, 11))
    bias = floats(9, 11) + 1000
    expected = F.scaled_dot_product_attention(*(x.double() for x in (q, k, v, bias)))
    ours = compiled(lambda *xs: F.scaled_dot_product_attention(*xs), dynamic=dynamic)
    torch.testing.assert_close(ours(q, k, v, bias).double(), expected, rtol=2**-8, atol=2e-4)
    assert ours.report.fallbacks == []


@pytest.mark.parametrize("queries", [3, 9])
def test_hidden_keys_have_no_effect_on_attention(compiled, queries):
    def function(q, k, v, keep):
        attend = F.scaled_dot_product_attention
        return attend(q, k, v, is_causal=True), attend(q, k, v, keep)

    q, k, v = floats(1, 2, queries, 8), floats(1, 2, 12, 8), floats(1, 2, 12, 8).flip(2)
    keep = (floats(queries, 12) > 0) & (torch.arange(12) < 9)
    keep[1] = False
    expected, ours = function(q, k, v, keep), compiled(function)
    k[:, :, 9:] = torch.tensor([math.nan, math.inf, -math.inf])[:, None]
    torch.testing.assert_close(ours(q, k, v, keep), expected)
    assert [op.name for op in ours.report.programs[0]].count("nn.attention") == 2


def test_a_half_matmul_rounds_after_its_scale_and_bias(compiled):
    def function(a, bias):
        return torch.addmm(bias, a, a.T, beta=0, alpha=2**-4), torch.addmm(bias, a, a.T)

    a, bias = torch.tensor([[256.0, 1.0]]).half(), torch.tensor([-65504.0]).half()
    assert [x.item() for x in compiled(function)(a, bias)] == [4096, 33]


def test_log10_is_exact_at_powers_of_ten(compiled):
    x = torch.tensor([10.0**k for k in range(11)])
    for y in compiled(lambda x: (x.log10(), x.double().log10()))(x):
        assert y.tolist() == list(range(11))


def test_a_half_remainder_rounds_its_divisor_as_torch_does(compiled):
    def function(x):
        return x % 0.1, x.fmod(0.1)

    x = torch.tensor([1.0, -1.0, 10.0, 1000.0]).half()
    torch.testing.assert_close(compiled(function)(x), function(x))
