"""`rnngen derive`: what it prints is readable, and evaluates to the oracle's numbers."""

import functools
import shutil
import subprocess

import numpy as np
import pytest

from rnngen.codegen.kernels.source import generate
from rnngen.codegen.variant import Variant
from rnngen.derive.listing.equations import list_equations
from rnngen.derive.listing.formula import ROLES, Formula, form, number
from rnngen.derive.listing.notation import LATEX, TEXT
from rnngen.derive.listing.page import page
from rnngen.derive.recursions import derive
from rnngen.ir.step import translate
from rnngen.oracle import Problem
from rnngen.oracle.interpreter import spans
from rnngen.spec import builtin_names, load, parse
from tests.support.paths import FIXTURES
from tests.support.random_specs import random_spec

STEPS = 13
CELLS = FIXTURES / "cells"

# Names that the listing also uses, text that LaTeX would run, and matrices cut in every way.
AWKWARD = r"""
name = "awk_ward"
description = '\input{/nowhere} 100% $x^2$ & #1 _ ~ } é 北 ^^5c \end{document}'
[inputs]
u = 3
[outputs]
y = 3
[states]
x = 3
t1 = 3
[parameters]
W = [3, 3]
V_W = [3, 6]
E = [3]
"θ_é北" = []
[equations]
M = "W - W.T + outer(E, E) * θ_é北"
t1 = "tanh(M @ x + V_W[:, 1:4] @ u + V_W[:, ::2].T @ t1(k-2))"
"x(k+1)" = "tanh(sum(M * u, 0) + sum(W * x, 1) + x(k-1)[::-1])"
y = "t1 @ M + W[1] * x + (M @ W)[:, 2] + diag(E) @ u"
"""

SPECS = {
    **{name: functools.partial(load, name) for name in builtin_names()},
    **{
        f"{name}, {lags} lags": functools.partial(load, name, {"nu": 2, "ny": 2, "nh": 3, "lags": lags})
        for name in ("grnn", "lrnn", "ofrnn", "frnn", "narx")
        for lags in (3, 10)
    },
    "lrnn, 18 lags": functools.partial(load, "lrnn", {"lags": 18}),
    "awkward": functools.partial(parse, AWKWARD),
    **{path.stem: functools.partial(load, path) for path in sorted(CELLS.glob("*.toml"))},
    **{f"random{seed}": functools.partial(parse, random_spec(seed)) for seed in range(20)},
}


def recursions_of(spec):
    return derive(translate(spec), ("hvp", "gnvp"))


def printed(spec, notation=TEXT):
    return page(spec, notation)


def times(a, b):
    return np.where((a == 0) | (b == 0), 0, a * b)


def scatter(values, positions, size):
    return np.bincount(positions, values.ravel(), size)[:, None]


def shape(rows, columns=1):
    return rows, columns


# The legend's meanings, over 2-D arrays.
ELEMENTWISE = {
    **{name: getattr(np, name) for name in ("tanh", "exp", "log", "sqrt", "sin", "cos", "abs", "sign")},
    **{"atan": np.arctan, "min": np.minimum, "max": np.maximum, "pow": np.power, "mul": times},
    **{"neg": np.negative, "sub": np.subtract, "div": np.divide, "add": lambda *terms: sum(terms)},
    "sigmoid": lambda a: 1 / (1 + np.exp(-a)),
    "finite": lambda a: np.where(np.isfinite(a), a, 0),
    "softplus": lambda a: np.logaddexp(a, 0),
    "if_lt": lambda a, b, x, y: np.where(a < b, x, y),
    "if_le": lambda a, b, x, y: np.where(a <= b, x, y),
    "if_eq": lambda a, b, x, y: np.where(a == b, x, y),
}
MATRIX = {
    "product": np.matmul,
    "transpose": np.transpose,
    "stack": lambda *parts: np.vstack(parts),
    "beside": lambda *parts: np.hstack(parts),
}
INDEXED = {
    "elements": lambda a, at: a[np.atleast_1d(at)],
    "block": lambda a, rows, columns: a[np.r_[: len(a)][rows].ravel()][:, np.r_[: len(a.T)][columns].ravel()],
    "reshape": lambda a, *lengths: a.reshape(shape(*lengths)),
    "sum": lambda a, axis=None: np.reshape(a.sum(axis), (-1, 1)),
    "scatter": scatter,
}
POSITIONS = {
    "all": lambda: slice(None),
    "slice": np.arange,
    "stride": np.arange,
    "list": lambda *at: np.array(at),
    "loop": lambda starts, count, stride: np.add.outer(starts, stride * np.arange(count)).ravel(),
    "zeros": lambda *lengths: np.zeros(shape(*lengths)),
    "ones": lambda *lengths: np.ones(shape(*lengths)),
}


def positions(formula):
    if formula.kind == "number":
        return int(formula.text)
    return POSITIONS[formula.kind](*map(positions, formula.args))


class Reader:
    """Evaluates a listing in its order, as its legend says, knowing nothing of the nodes."""

    def __init__(self, spec, w, v, u, y, weight):
        self.values = {}
        self.outside = {}
        for p, span in zip(
            spec.parameters, spans({p.name: p.size for p in spec.parameters}).values(), strict=True
        ):
            for role, vector in (("value", w), ("direction", v), ("tangent", v)):
                self.values[role, p.name, None] = vector[span].reshape(shape(*p.shape or (1,)))
        scale = np.where(np.isnan(y), 0, np.sqrt(weight))
        for role, array, sizes in (
            ("value", u, spec.inputs),
            ("target", y, spec.outputs),
            ("scale", scale, spec.outputs),
        ):
            for name, span in spans(sizes).items():
                self.outside[role, name] = np.zeros((sizes[name], 1))
                self.values.update({(role, name, k): array[k, span, None] for k in range(STEPS)})
        for memory in spec.memories:
            for role in ("value", "tangent"):
                self.outside[role, memory.label] = np.zeros((memory.size, 1))
                if memory.name != memory.label:
                    self.values[role, memory.label, 0] = np.zeros((memory.size, 1))

    def run(self, statements, steps):
        for s in statements:
            self.outside[s.symbol.kind, s.symbol.text] = np.zeros(s.shape)
        stepped = [s for s in statements if s.symbol.step is not None]
        last = statements.index(stepped[-1]) if stepped else -1
        for k in steps:
            for statement in statements[: last + 1]:
                self.assign(statement, k)
        for statement in statements[last + 1 :]:
            self.assign(statement, None)

    def assign(self, statement, k):
        value = self.evaluate(statement.value, k)
        assert value.shape == statement.shape, TEXT.write(statement.value)
        self.values[self.key(statement.symbol, k)] = value

    def key(self, symbol, k):
        return symbol.kind, symbol.text, None if symbol.step is None else k + symbol.step

    def evaluate(self, formula, k):
        kind, args = formula.kind, formula.args
        if kind == "number":
            return np.array([[float(formula.text)]])
        if kind in ROLES:
            key = self.key(formula, k)
            inside = key[2] is None or 0 <= key[2] < STEPS or key in self.values
            return self.values[key] if inside else self.outside[key[:2]]
        if kind in POSITIONS:
            return positions(formula)
        if kind in INDEXED:
            return INDEXED[kind](self.evaluate(args[0], k), *map(positions, args[1:]))
        if kind == "total":
            return sum(self.evaluate(args[0], step) for step in range(STEPS))
        if kind == "history":
            return np.vstack([self.evaluate(args[0], k + j) for j in range(args[1].step - args[0].step + 1)])
        if kind in ("taps", "echo"):
            a, b = map(positions, args[1:])
            if kind == "taps":
                return np.hstack([self.evaluate(args[0], k - j) for j in range(a, b + 1)]).reshape(-1, 1)
            return sum(np.split(self.evaluate(args[0], k + j), b - a + 1)[b - j] for j in range(a, b + 1))
        values = [self.evaluate(arg, k) for arg in args]
        if kind in MATRIX:
            return MATRIX[kind](*values)
        assert len({value.shape for value in values} - {(1, 1)}) <= 1, TEXT.write(formula)
        return ELEMENTWISE[kind](*values)


@pytest.mark.parametrize("name", SPECS)
def test_the_printed_equations_give_the_oracles_numbers(name):
    spec, rng = SPECS[name](), np.random.default_rng(0)
    w, v = rng.uniform(-0.4, 0.4, (2, spec.n_weights))
    u, y = rng.uniform(-1, 1, (STEPS, spec.n_inputs)), rng.uniform(-1, 1, (STEPS, spec.n_outputs))
    y[3, 0], weight = np.nan, rng.uniform(0.5, 2, y.shape)
    reader = Reader(spec, w, v, u, y, weight)
    with np.errstate(all="ignore"):
        for sweep, statements in list_equations(recursions_of(spec)).items():
            reader.run(statements, range(STEPS)[:: 1 if sweep in ("forward", "tangent") else -1])
    expected = Problem(spec, u, y, weight).differentiate(w, v)
    loss = reader.values.get(("value", "E'", None), reader.values["value", "E", None])
    assert loss.item() == pytest.approx(expected.value, rel=1e-10)
    for role in ("gradient", "hvp", "gnvp"):
        found = np.concatenate([reader.values[role, p.name, None].ravel() for p in spec.parameters if p.size])
        np.testing.assert_allclose(found, getattr(expected, role), rtol=1e-8, atol=1e-11, err_msg=role)


def test_grnn_reads_like_the_chapter():
    lines = [line.strip() for line in printed(load("grnn", {"lags": 2})).splitlines()]
    for expected in (
        "x(k) = taps(z(k), 1, 2)",
        "Psi{s(k)} = A Psi{x(k)} + V_A x(k) + V_B [u(k); 1]",
        "Psi{z(k)} = (1 - z(k)^2) * Psi{s(k)}",
        "Psi{y(k)} = C [Psi{z(k)}; 0] + V_C [z(k); 1]",
        "delta{z(k)} = A[:, 0:9:2]^T delta{s(k+1)} + A[:, 1:10:2]^T delta{s(k+2)} + C[:, 0:5]^T delta{y(k)}",
        "dE/dA = sum_k(delta{s(k)} x(k)^T)",
    ):
        assert expected in lines


def test_a_matrix_state_reads_as_a_matrix():
    tables = 'inputs.u = 2\noutputs.y = 3\nstates.M = [3, 2]\nparameters.a = [3]\n[equations]\ny = "M @ u"\n'
    assert "M(k) = M(k-1) + reshape(a u(k)^T, 6)" in printed(parse(tables + 'M = "M(k-1) + outer(a, u)"'))


def test_control_characters_never_reach_the_terminal():
    assert all(line.isprintable() for line in printed(load(CELLS / "names.toml")).split("\n"))


def test_brackets_keep_the_meaning():
    a, b, c = (Formula("value", text=name) for name in "abc")
    for formula, expected in (
        (form("sub", a, form("add", b, c)), "a - (b + c)"),
        (form("sub", a, form("sub", b, c)), "a - (b - c)"),
        (form("div", a, form("mul", b, c)), "a / (b * c)"),
        (form("mul", form("product", a, b), c), "(a b) * c"),
        (form("product", a, form("mul", b, c)), "a (b * c)"),
        (form("transpose", form("product", a, b)), "(a b)^T"),
        (form("pow", form("neg", a), number(-1.5)), "(-a)^(-1.5)"),
        (form("neg", form("add", a, b)), "-(a + b)"),
        (form("elements", form("add", a, b), 0), "(a + b)[0]"),
    ):
        assert TEXT.write(formula) == expected


def test_the_listing_grows_linearly():
    def length(depth):
        equations = f'"a[0]" = "w * u"\n"a[i] for i in range(1, {depth})" = "sin(a[i-1]) * cos(a[i-1] + w)"'
        head = "[inputs]\nu = 2\n[outputs]\ny = 2\n[parameters]\nw = [2]\n[equations]\n"
        return len(printed(parse(f'{head}{equations}\ny = "a[{depth - 1}]"')))

    assert length(60) < 2.2 * length(30)


def test_the_listings_own_names_give_way_to_the_specs():
    text = printed(parse(AWKWARD))
    assert "  E' = " in text and "Psi{W}" in text
    assert text.count("  t1(k) = ") == 1


def test_the_c_has_the_equations_in_ascii():
    def code(spec):
        return generate(spec, Variant("float64", ("hvp",)), "net").code

    assert "/* Psi{z(k)} = (1 - z(k)^2) * Psi{s(k)} */" in code(load("grnn"))
    assert code(parse(AWKWARD)).isascii()


def test_text_stays_text_in_latex():
    document = printed(parse(AWKWARD), LATEX)
    assert document.isascii()
    assert r"\input" not in document and "^^" not in document
    assert document.count(r"\end{document}") == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed (texlive-latex-base)")
@pytest.mark.parametrize("name", ["awkward", "names", "prnn", "random3"])
def test_the_latex_compiles(name, tmp_path):
    (tmp_path / "page.tex").write_text(printed(SPECS[name](), LATEX))
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
