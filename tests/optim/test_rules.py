"""Each method against its published rule, written out step by step."""

from collections import Counter

import numpy as np
import pytest

from rnngen.optim import minimize
from tests.support.objectives import Rosenbrock, quadratic


def iterates(objective, start, method, count, **options):
    points = []
    minimize(objective, start, method, count, lambda progress: points.append(progress.x), **options)
    return np.array(points)


def literal_scg(objective, w, epochs, hybrid, exact, seen):
    n, lam, lbar, success, j = w.size, 1e-6, 0.0, True, 0
    g = objective.value_and_grad(w)[1]
    d = -g
    for k in range(1, epochs + 1):
        dd = d @ d
        if success:
            h = 1e-4 / np.sqrt(dd)
            delta = d @ (objective.hvp(w, d) if exact else (objective.value_and_grad(w + h * d)[1] - g) / h)
        delta += (lam - lbar) * dd
        if delta <= 0:
            seen["indefinite"] += 1
            lbar = 2 * (lam - delta / dd)
            delta = -delta + lam * dd
            lam = lbar
        mu = -g @ d
        alpha = mu / delta
        comparison = 2 * delta * (objective.value(w) - objective.value(w + alpha * d)) / mu**2
        if success := comparison >= 0:
            w, lbar = w + alpha * d, 0.0
            new = objective.value_and_grad(w)[1]
            if hybrid:
                pr, fr = new @ (new - g) / (g @ g), new @ new / (g @ g)
                branch = "periodic" if j == n - 1 else "pr" if 0 <= pr <= fr else "fr" if pr > fr else "else"
                d = -new + {"pr": pr, "fr": fr}.get(branch, 0) * d
                if -new @ d <= 0:
                    branch, d = "uphill", -new
                j = j + 1 if branch in ("pr", "fr") else 0
                seen[branch] += 1
            else:
                d = -new if k % n == 0 else -new + d * (new @ (new - g)) / mu
            g = new
            if comparison >= 0.75:
                lam /= 4
        else:
            seen["rejected"] += 1
            lbar = lam
        if comparison < 0.25:
            lam += delta * (1 - comparison) / dd
        yield w


@pytest.mark.parametrize("method", ["scg", "hybrid-scg"])
@pytest.mark.parametrize("curvature", ["exact", "finite-difference"])
def test_scaled_conjugate_gradients(method, curvature):
    seen = Counter()
    for start in np.random.default_rng(0).uniform(-1.5, 1.5, (40, 4)):
        expected = list(literal_scg(Rosenbrock(), start, 14, method != "scg", curvature == "exact", seen))
        found = iterates(Rosenbrock(), start, method, 14, curvature=curvature)
        np.testing.assert_allclose(found, expected, atol=1e-6)
    branches = {"periodic", "pr", "fr", "else", "uphill"} if method == "hybrid-scg" else set()
    assert set(seen) == {"indefinite", "rejected"} | branches


def test_the_hessian_form_ends_a_quadratic_in_n_steps():
    objective = quadratic()
    points = iterates(objective, np.zeros(6), "cg", 6, rule="hessian")
    assert np.linalg.norm(objective.value_and_grad(points[-1])[1]) < 1e-10
    steps = np.diff(points, axis=0, prepend=0) @ objective.a.T
    np.testing.assert_allclose(np.triu(steps @ steps.T, 1), 0, atol=1e-10)


@pytest.mark.parametrize("rule", ["polak-ribiere", "fletcher-reeves"])
def test_line_search_directions(rule):
    objective, start = Rosenbrock(), np.array([-1.2, 1, 0.5, 0])
    points = np.array([start, *iterates(objective, start, "cg", 5, rule=rule)])
    g = [objective.value_and_grad(w)[1] for w in points]
    d = -g[0]
    for k, step in enumerate(np.diff(points, axis=0)):
        np.testing.assert_allclose(step / np.linalg.norm(step), d / np.linalg.norm(d), atol=1e-9)
        assert abs(g[k + 1] @ d) <= 0.1 * abs(g[k] @ d)
        beta = g[k + 1] @ (g[k + 1] - (g[k] if rule == "polak-ribiere" else 0)) / (g[k] @ g[k])
        d = -g[k + 1] + beta * d
        if k == 3 or g[k + 1] @ d >= 0:
            d = -g[k + 1]


def test_nielsens_damping():
    objective = Rosenbrock()
    w = start = np.array([-1.2, 1])
    damping, growth, expected, matrices = 1e-3 * (objective.jacobian(w) ** 2).sum(axis=0).max(), 2, [], 0
    for _ in range(12):
        matrices += growth == 2
        jacobian, (value, g) = objective.jacobian(w), objective.value_and_grad(w)
        step = np.linalg.solve(jacobian.T @ jacobian + damping * np.eye(2), -g)
        gain = (value - objective.value(w + step)) / (0.5 * step @ (damping * step - g))
        if gain > 0:
            w, damping, growth = w + step, damping * max(1 / 3, 1 - (2 * gain - 1) ** 3), 2
        else:
            damping, growth = damping * growth, 2 * growth
        expected.append(w)
    np.testing.assert_allclose(iterates(objective, start, "lm", 12), expected, atol=1e-9)
    assert minimize(objective, start, "lm", 12).evaluations.matrices == matrices < 12


def test_the_trust_region_limits_the_step():
    points = iterates(quadratic(), np.zeros(6), "newton-cg", 3, radius=0.01)
    np.testing.assert_allclose(np.linalg.norm(np.diff(points, axis=0, prepend=0), axis=1), [0.01, 0.02, 0.04])


def test_adam_and_gradient_descent():
    objective, start = Rosenbrock(), np.array([-1.2, 1])
    w, mean, square = start, 0, 0
    for t, found in enumerate(iterates(objective, start, "adam", 10, rate=0.1), 1):
        g = objective.value_and_grad(w)[1]
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
        w = w - 0.1 * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        np.testing.assert_allclose(found, w)
    assert t == 10
    (found,) = iterates(objective, start, "gd", 1, rate=1e-3)
    np.testing.assert_allclose(found, start - 1e-3 * objective.value_and_grad(start)[1])
