"""Small objectives with known minima, and the optimisers to run on them."""

from types import SimpleNamespace

import numpy as np
import pytest

from rnngen.optim import METHODS


class LeastSquares:
    """|A w - b|^2 / 2."""

    def __init__(self, a, b):
        self.a, self.b = np.asarray(a, float), np.asarray(b, float)
        self.visited = []

    def residual(self, w):
        return self.a @ w - self.b

    def jacobian(self, w):
        return self.a

    def value(self, w):
        self.visited.append(w.copy())
        residual = self.residual(w)
        return 0.5 * residual @ residual

    def value_and_grad(self, w):
        return self.value(w), self.jacobian(w).T @ self.residual(w)

    def gnvp(self, w, v):
        return self.jacobian(w).T @ (self.jacobian(w) @ v)

    hvp = gnvp


class Rosenbrock(LeastSquares):
    def __init__(self):
        self.visited = []

    def residual(self, w):
        return np.concatenate([10 * (w[1:] - w[:-1] ** 2), 1 - w[:-1]])

    def jacobian(self, w):
        eye = np.eye(w.size)
        return np.vstack([10 * eye[1:] - 20 * w[:-1, None] * eye[:-1], -eye[:-1]])

    def hvp(self, w, v):
        return self.gnvp(w, v) - 200 * np.append(w[1:] - w[:-1] ** 2, 0) * v


def quadratic(seed=0, rows=20, columns=6):
    rng = np.random.default_rng(seed)
    return LeastSquares(rng.normal(size=(rows, columns)), 3 * rng.normal(size=rows))


def only(objective, *names, **more):
    return SimpleNamespace(**{name: getattr(objective, name) for name in names}, **more)


STRONG = [
    ("hybrid-scg", {}),
    ("hybrid-scg", {"curvature": "gauss-newton"}),
    ("scg", {}),
    ("scg", {"curvature": "finite-difference"}),
    ("cg", {}),
    ("cg", {"rule": "fletcher-reeves"}),
    ("cg", {"rule": "hessian"}),
    ("lm", {}),
    ("lm", {"scaling": "diagonal"}),
    ("newton-cg", {}),
    ("newton-cg", {"curvature": "gauss-newton"}),
    ("lbfgs", {}),
]
ALL = [*STRONG, ("gd", {}), ("gd", {"rate": 0.02}), ("adam", {"rate": 0.05})]
strong = pytest.mark.parametrize(("method", "options"), STRONG, ids=str)
every_form = pytest.mark.parametrize(("method", "options"), ALL, ids=str)
every_method = pytest.mark.parametrize("method", METHODS)
