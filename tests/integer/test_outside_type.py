"""An element type that no package knows of gets what `IntegerType` gets, by public names alone."""

import numpy as np
import pytest
from plans import prepared_bytes

import lect
from lect import LectError


class Dsp(lect.Dialect):
    name = "dsp"


@Dsp.type
class Fixed(lect.ElementType):
    """A number from -1 to just under 1, in steps of `2 ** (1 - width)`. Arrays hold it as f32."""

    width: int

    @property
    def bits(self):
        return self.width

    @property
    def dtype(self):
        return np.dtype(np.float32)

    @property
    def carrier(self):
        return self.ir_context.foundation.element_type(np.float32)

    def decode(self, raw):
        return raw.astype(np.float32) * 2.0 ** (1 - self.width) - 1

    def encode(self, value):
        half = 1 << self.width - 1
        level = np.clip(np.rint(value * half), -half, half - 1) + half
        return level.astype(np.min_scalar_type(2 * half - 1))

    def check_values(self, array):
        if (self.decode(self.encode(array)) != array).any():
            raise LectError(f"{self} does not hold these values")


def context():
    ctx = lect.IrContext()
    ctx.get_or_register_dialect(Dsp)
    return ctx


def nearest(x, width):
    step = 2.0 ** (1 - width)
    return np.float32(np.clip(np.rint(x / step) * step, -1, 1 - step))


@pytest.mark.parametrize("width", [5, 12])
def test_it_is_packed_saved_rounded_and_fused(width, target, tmp_path):
    ctx = context()
    fixed = Fixed.get(ctx, width)
    x, gains = nearest(np.random.default_rng(0).uniform(-1, 1, (2, 4000)), width)

    def model(x):
        return x * lect.constant(gains, fixed) + x

    type = ctx.foundation.tensor_type(x.shape, fixed)
    lect.save(lect.trace(model, type, ctx=ctx), tmp_path / "model.mlir")
    assert f"tensor<4000x!dsp.fixed<{width}>>" in (tmp_path / "model.mlir").read_text()
    (weights,) = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size < 4000 * width // 8 + 200

    executable = lect.compile(lect.load(tmp_path / "model.mlir", ctx=context()), target)
    expected = nearest(nearest(x * gains, width) + x, width)
    np.testing.assert_array_equal(executable(x), expected, strict=True)
    if target == "cpu":
        assert len(executable.steps) == 1 and not executable.host_ops
    with pytest.raises(LectError, match="does not hold these values"):
        executable(x + 1e-4)


@pytest.mark.cpu
@pytest.mark.parametrize(("width", "scale"), [(5, None), (12, np.float32(3))])
def test_it_is_an_operand_of_the_fast_matmul(width, scale):
    ctx, random = context(), np.random.default_rng(0)
    x = random.standard_normal((7, 256), np.float32)
    weights = nearest(random.uniform(-1, 1, (256, 128)), width)

    def model(x):
        w = lect.constant(weights, Fixed.get(ctx, width)).astype(np.float32)
        return x @ (w if scale is None else w * scale)

    executable = lect.compile(lect.trace(model, x, ctx=ctx), "cpu")
    np.testing.assert_allclose(executable(x), x.astype(float) @ weights * (scale or 1), atol=1e-4)
    assert not executable.expanded_weights
    assert sum(a.nbytes for a in executable.data.values()) <= 1.25 * weights.size * width / 8
    assert prepared_bytes(executable), "only the tuned kernel lays its weights out"


LEVELS = np.float32([-1, -0.4, -0.1, 0, 0.05, 0.2, 0.5, 1])


@Dsp.type
class Companded(Fixed):
    def decode(self, raw):
        return LEVELS[raw]

    def encode(self, value):
        return sum((value > edge).astype(np.uint8) for edge in (LEVELS[1:] + LEVELS[:-1]) / 2)


def test_decode_may_look_up_in_a_table(target):
    ctx, random = context(), np.random.default_rng(0)
    companded, weights = Companded.get(ctx, 3), random.choice(LEVELS, (40, 24))
    x = random.choice(LEVELS, (24, 40))

    def model(x):
        w = lect.constant(weights, companded).astype(np.float32)
        return x @ w, (x * 1.01).astype(companded).astype(np.float32) + w.T

    product, total = lect.jit(model, target=target, ctx=ctx)(x)
    np.testing.assert_allclose(product, x.astype(float) @ weights, atol=1e-5)
    np.testing.assert_array_equal(total, x + weights.T)
