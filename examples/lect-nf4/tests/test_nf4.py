import numpy as np

import lect
from lect.testing import check_format
from lect_nf4 import TABLE, Nf4


def plain_numpy(blocks):
    codes = np.stack([blocks["codes"] & 15, blocks["codes"] >> 4], -1)
    return blocks["scale"][..., None, None] * TABLE[codes]


def test_the_format():
    check_format(Nf4, reference=plain_numpy, max_error=0.1)


def test_the_levels_are_those_of_the_paper():
    np.testing.assert_allclose(TABLE[[0, 1, 7, 8, 14]], [-1, -0.6962, 0, 0.0796, 0.723], atol=1e-4)


def test_a_model_is_quantised_by_the_format_s_name():
    random = np.random.default_rng(0)
    x, weights = random.standard_normal((2, 256), "f4"), random.standard_normal((256, 96), "f4")
    program = lect.trace(lambda x: x @ weights, x)
    lect.apply_passes(program, "quantize-weights{format=quant.nf4}")
    assert "tensor<96x4x!quant.nf4>" in str(program)
    error = lect.compile(program)(x) - x @ weights
    assert np.linalg.norm(error) < 0.12 * np.linalg.norm(x @ weights)
