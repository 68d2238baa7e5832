"""Fit the constants of the vector maths.

It writes templates/maths/float64.j2 and float32.j2, and prints each fit's relative error.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

FOLDER = Path(__file__).resolve().parent.parent / "templates" / "maths"
NODES = 48
ROUNDS = 12
# Rounding may leave a reduced argument just outside its interval.
MARGIN = 1.002


def fit_rational(
    target: Callable[[mpf], mpf], low: mpf, high: mpf, degrees: tuple[int, int], dtype: str
) -> tuple[list[float], list[float], float]:
    """Fit (1 + p1 x + ...) / (1 + q1 x + ...) to the target, near-minimax in relative error.

    Returns p, q and the error. Lawson's reweighting drives least squares towards minimax. The coefficients
    are rounded to the dtype one at a time, so that those still free make up for the rounding.
    """
    points = [low + (high - low) * (1 - mp.cospi((i + mpf(0.5)) / NODES)) / 2 for i in range(NODES)]
    values = [target(x) for x in points]
    terms = sorted((power, side) for side in (0, 1) for power in range(1, degrees[side] + 1))
    rows = [
        [x**power * (-1 if side else 1 / y) for power, side in terms]
        for x, y in zip(points, values, strict=True)
    ]
    solution = [mpf(0)] * len(terms)

    def polynomial(side: int, x: mpf) -> mpf:
        return 1 + mp.fsum(c * x**p for c, (p, s) in zip(solution, terms, strict=True) if s == side)

    def errors() -> list[mpf]:
        return [abs(polynomial(0, x) / polynomial(1, x) / y - 1) for x, y in zip(points, values, strict=True)]

    weights = [mpf(1)] * NODES
    for fixed in [0] * ROUNDS + list(range(1, len(terms) + 1)):
        solution[:fixed] = [mpf(float(np.dtype(dtype).type(float(c)))) for c in solution[:fixed]]
        if fixed == len(terms):
            break
        scales = [w / polynomial(1, x) ** 2 for w, x in zip(weights, points, strict=True)]
        rest = [1 - 1 / y - mp.fdot(row[:fixed], solution) for y, row in zip(values, rows, strict=True)]
        columns = list(zip(*rows, strict=True))[fixed:]
        scaled = [[s * c for s, c in zip(scales, column, strict=True)] for column in columns]
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in scaled])
        solution[fixed:] = list(mp.lu_solve(normal, [mp.fdot(a, rest) for a in scaled]))
        if not fixed:
            weights = [w * e for w, e in zip(weights, errors(), strict=True)]
            largest = max(weights)
            weights = [w / largest for w in weights]
    p, q = ([float(c) for c, (_, s) in zip(solution, terms, strict=True) if s == side] for side in (0, 1))
    return p, q, float(max(errors()))


def split_constant(value: mpf, bits: int, count: int) -> list[float]:
    """Parts that sum to the value. All but the last have few bits, so small multiples of them are exact."""
    parts = []
    for _ in range(count - 1):
        with mp.workprec(bits):
            part = +value
        parts.append(float(part))
        value -= part
    return [*parts, float(value)]


def odd_quotient(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    """f(x) / x as a function of x squared."""
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def fit_constants(dtype: str) -> tuple[dict[str, list[float]], dict[str, float]]:
    """Every constant of one dtype, and the error of each fit."""
    wide = dtype == "float64"
    errors = {}
    with mp.workprec(300):
        constants = {
            "ln2": split_constant(mp.ln2, 42 if wide else 16, 2),
            "half_pi": split_constant(mp.pi / 2, 27, 4) if wide else split_constant(mp.pi / 2, 10, 5),
        }
        # name: target, the interval's ends, degrees in float64, degrees in float32
        fits = {
            "tanh": (odd_quotient(mp.tanh), 0, (mp.ln2 / 4) ** 2, (2, 2), (1, 1)),
            "tanh_direct": (odd_quotient(mp.tanh), 0, 64, None, (4, 4)),
            "expm1": (lambda r: mp.expm1(r) / r, -mp.ln2 / 2, mp.ln2 / 2, (10, 0), (5, 0)),
            "atanh": (odd_quotient(mp.atanh), 0, (3 - mp.sqrt(8)) ** 2, (8, 0), (4, 0)),
            "sin": (odd_quotient(mp.sin), 0, (mp.pi / 4) ** 2, (6, 0), (3, 0)),
            "cos": (lambda z: mp.cos(mp.sqrt(z)), 0, (mp.pi / 4) ** 2, (7, 0), (4, 0)),
            "atan": (odd_quotient(mp.atan), 0, (mp.sqrt(2) - 1) ** 2, (11, 0), (4, 0)),
        }
        for name, (target, low, high, double, single) in fits.items():
            if degrees := double if wide else single:
                p, q, errors[name] = fit_rational(target, low * MARGIN, high * MARGIN, degrees, dtype)
                constants |= {f"{name}_p": p, f"{name}_q": q} if q else {name: p}
    return constants, errors


def template_text(constants: dict[str, list[float]]) -> str:
    """The constants as a Jinja module."""
    head = "{# Written by benchmarks/fit_coefficients.py. Polynomials rise in degree from an implied 1. #}\n"
    return head + "".join(f"{{% set {name} = {values} %}}\n" for name, values in constants.items())


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for dtype in ("float64", "float32"):
        constants, errors = fit_constants(dtype)
        (FOLDER / f"{dtype}.j2").write_text(template_text(constants))
        for name, error in errors.items():
            print(f"{dtype} {name:12} {error:.1e}")


if __name__ == "__main__":
    main()
