# /// script
# dependencies = ["mpmath", "numpy"]
# ///
"""Fits the polynomials of `lect_cpu.math` and writes its `coefficients.py`.

Run it with `uv run --script plugins/cpu/tools/fit_coefficients.py`.

Each fit is a weighted minimax fit by Lawson's algorithm, on Chebyshev nodes, against mpmath. The
coefficients are rounded to their float type one at a time from the lowest, and the rest are
fitted again each time, so that they make up for the rounding.
"""

import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
OUTPUT = Path(__file__).parents[1] / "src/lect_cpu/math/coefficients.py"
NODES = 400


def minimax(basis, target):
    """The combination of `basis`'s columns whose greatest distance from `target` is least."""
    scale = np.abs(basis).max(axis=0)
    basis = basis / scale
    emphasis = np.ones(len(target))
    for _ in range(150):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        emphasis *= np.abs(basis @ solution - target) + 1e-300
        emphasis /= emphasis.max()
    return solution / scale


def fit(function, weight, low, high, terms, dtype):
    """Coefficients of the P that minimises `weight(x) * |P(x) - function(x)|`, and that maximum."""
    angles = (np.arange(NODES) + 0.5) * np.pi / NODES
    nodes = [mp.mpf(x) for x in float(low) + float(high - low) * (1 + np.cos(angles)) / 2]
    weights = [abs(weight(x)) for x in nodes]
    values = [function(x) for x in nodes]
    basis = np.vander(np.array(nodes, float), terms, increasing=True)
    basis *= np.array(weights, float)[:, None]
    coefficients = [mp.mpf(0)] * terms

    def residual():
        highest_first = coefficients[::-1]
        points = zip(nodes, values, weights, strict=True)
        return np.array([w * (y - mp.polyval(highest_first, x)) for x, y, w in points], float)

    def refine(first):
        # Only the correction is solved for in double precision, so the result can be finer.
        for index, change in enumerate(minimax(basis[:, first:], residual()), first):
            coefficients[index] += change

    refine(0)
    for index in range(terms):
        refine(index)
        coefficients[index] = mp.mpf(float(dtype(coefficients[index])))
    return [float(c) for c in coefficients], np.abs(residual()).max()


def series(function, lead, power, low, high, terms, dtype):
    """P in `function(x) = lead(x) + x**power * P(x)`, for the least relative error."""
    return fit(
        lambda x: (function(x) - lead(x)) / x**power,
        lambda x: x**power / function(x),
        *(low, high, terms, dtype),
    )


def series_in_square(function, lead, power, high, terms, dtype):
    """P in `function(x) = lead(x) + x**power * P(x * x)`, for the least relative error."""
    return fit(
        lambda z: (function(mp.sqrt(z)) - lead(mp.sqrt(z))) / mp.sqrt(z) ** power,
        lambda z: mp.sqrt(z) ** power / function(mp.sqrt(z)),
        *(0, high**2, terms, dtype),
    )


def odd_series(function, high, terms, dtype):
    return series_in_square(function, lambda x: x, 3, high, terms, dtype)


def pieces(function, step, limit, terms):
    """32 polynomials in `x - k * step`, as one table for each power. The last reaches `limit`."""
    first, worst = series(function, lambda x: 0, 1, 0, step / 2, terms - 1, np.float32)
    rows = [[0.0, *first]]
    for k in range(1, 32):
        centre = k * step
        high = limit - centre if k == 31 else step / 2
        row, error = fit(
            lambda r, centre=centre: function(centre + r),
            lambda r, centre=centre: 1 / function(centre + r),
            *(-step / 2, high, terms, np.float32),
        )
        rows.append(row)
        worst = max(worst, error)
    return list(zip(*rows, strict=True)), worst


def erf_root(terms):
    """P in `erfc(x) = (1 + (x + x * P(x)) / 8)**-8`, for the least relative error in erf."""

    def root(x):
        return mp.erfc(x) ** (-mp.mpf(1) / 8)

    return fit(
        lambda x: 8 * (root(x) - 1) / x - 1,
        lambda x: x * mp.erfc(x) / root(x) / mp.erf(x),
        *(0, 5, terms, np.float32),
    )


def both(fit_for, single, double):
    """One polynomial for each float type, with so many terms."""
    return {32: fit_for(single, np.float32), 64: fit_for(double, np.float64)}


def catalogue():
    """Each polynomial's name, what it satisfies, and its fit."""
    half_ln2 = mp.log(2) / 2 * 1.001
    eighth_turn = mp.pi / 4 * 1.02  # Rounding lets a reduced argument stray a little.
    yield (
        "EXP",
        "exp(r) = 1 + r P(r) for |r| <= ln(2) / 2",
        both(lambda *n: series(mp.exp, lambda r: 1, 1, -half_ln2, half_ln2, *n), 5, 11),
    )
    yield (
        "EXP_NEAR_ZERO",
        "exp(r) = 1 + r P(r) for |r| <= ln(2) / 64",
        series(mp.exp, lambda r: 1, 1, -half_ln2 / 32, half_ln2 / 32, 2, np.float32),
    )
    yield (
        "EXPM1",
        "expm1(r) = r + r^2 P(r) for |r| <= ln(2) / 2",
        both(lambda *n: series(mp.expm1, lambda r: r, 2, -half_ln2, half_ln2, *n), 5, 10),
    )
    yield (
        "LOG1P",
        "log1p(f) = f + f^2 P(f) for -1/4 <= f <= 1/2",
        series(mp.log1p, lambda f: f, 2, -0.25, 0.5, 8, np.float32),
    )
    yield (
        "ATANH",
        "atanh(s) = s + s^3 P(s^2) for |s| <= 1/5",
        odd_series(mp.atanh, 0.2, 7, np.float64),
    )
    yield (
        "POWER_LOG2",
        "log2((1 + s) / (1 - s)) = s P(s^2) for |s| <= 1/5",
        series_in_square(lambda s: 2 * mp.atanh(s) / mp.log(2), lambda s: 0, 1, 0.2, 5, np.float64),
    )
    yield (
        "POWER_EXP2",
        "2^r = 1 + r P(r) for |r| <= 1/2",
        series(lambda r: 2**r, lambda r: 1, 1, -0.5, 0.5, 6, np.float64),
    )
    yield (
        "SIN",
        "sin(r) = r + r^3 P(r^2) for |r| <= pi / 4",
        both(lambda *n: odd_series(mp.sin, eighth_turn, *n), 3, 6),
    )
    yield (
        "COS",
        "cos(r) = 1 + r^2 P(r^2) for |r| <= pi / 4",
        both(lambda *n: series_in_square(mp.cos, lambda r: 1, 2, eighth_turn, *n), 4, 7),
    )
    yield (
        "ASIN",
        "asin(s) = s + s^3 P(s^2) for |s| <= 1/2",
        both(lambda *n: odd_series(mp.asin, 0.5, *n), 5, 12),
    )
    yield (
        "ATAN",
        "atan(s) = s + s^3 P(s^2) for |s| <= tan(pi / 8)",
        both(lambda *n: odd_series(mp.atan, mp.tan(mp.pi / 8), *n), 4, 11),
    )
    yield "ERF_ROOT", "erfc(x) = (1 + (x + x P(x)) / 8)^-8 for 0 <= x <= 5", erf_root(8)
    yield "ERF_PIECES", "erf(k/8 + r) = P[k](r) up to 5", pieces(mp.erf, 1 / 8, 5, 5)
    yield "TANH_PIECES", "tanh(k/4 + r) = P[k](r) up to 9.25", pieces(mp.tanh, 1 / 4, 9.25, 6)


def literal(values, bits, indent=4):
    """Nested tuples of floats, each in the fewest digits that identify it."""
    margin = " " * indent
    if isinstance(values[0], float):
        text = " ".join(f"{np.dtype(f'f{bits // 8}').type(value)!s}," for value in values)
        body = textwrap.fill(text, 100, initial_indent=margin, subsequent_indent=margin)
    else:
        body = "\n".join(f"{margin}{literal(row, bits, indent + 4)}," for row in values)
    return f"(\n{body}\n{margin[4:]})"


def definition(name, meaning, fitted):
    if isinstance(fitted, dict):
        errors = " and ".join(f"{error:.1e}" for _, error in fitted.values())
        rows = [f"    {bits}: {literal(p, bits, 8)},\n" for bits, (p, _) in fitted.items()]
        value = "{\n" + "".join(rows) + "}"
    else:
        polynomial, error = fitted
        errors = f"{error:.1e}"
        value = literal(polynomial, 32 if np.all(np.float32(polynomial) == polynomial) else 64)
    return f"# {meaning}, within {errors}\n{name} = {value}\n"


HEADER = '''"""Minimax polynomials, lowest power first, with the relative error of each fit.

Dictionaries are keyed by the float type's bits. `plugins/cpu/tools/fit_coefficients.py` says how
they are fitted, and writes this file.
"""

# fmt: off
'''

if __name__ == "__main__":
    OUTPUT.write_text("\n".join([HEADER, *(definition(*entry) for entry in catalogue())]))
