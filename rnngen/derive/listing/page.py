"""The page of text, or the LaTeX document, that `rnngen derive` prints: the equations and their legend."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from rnngen.derive.listing.equations import list_equations
from rnngen.derive.listing.formula import Formula, form
from rnngen.derive.listing.notation import Notation
from rnngen.derive.recursions import BACKWARD, CURVATURE, GAUSS, TANGENT, derive
from rnngen.ir.step import FORWARD, translate
from rnngen.spec.model import Spec

TITLES = {
    FORWARD: "Forward equations and loss, for k rising",
    BACKWARD: "Gradient, for k falling",
    TANGENT: "Psi recursions, for k rising",
    CURVATURE: "Hessian times v: Psi of the gradient, for k falling",
    GAUSS: "Gauss-Newton product, for k falling",
}
_RULES = (
    "Vectors are columns, and indexes count from 0. Before the first step, a delayed value is the initial "
    "state and its Psi is zero. After the last step, scale and all adjoints are zero. An element-wise "
    "product with a zero factor is zero, even if the other is not finite. t1, t2, ... are temporaries."
)


def _symbol(role: str, name: str, step: int | None = None) -> Formula:
    return Formula(role, text=name, step=step)


_A, _B, _I, _N, _S, _W = (_symbol("value", name) for name in "abinsW")
_X = _symbol("value", "x", 0)
_LEGEND = (
    (form("product", _W, _A), "matrix product"),
    (form("mul", _A, _B), "product element by element, like quotients, powers and functions"),
    (form("stack", _A, _B), "a above b"),
    (form("beside", _A, _B), "a beside b"),
    (form("block", _W, form("all"), form("slice", _A, _B)), "columns a to b-1; a third number is a stride"),
    (form("loop", _I, _N, _S), "each position i, then i+s, i+2s, ...: n in all"),
    (form("reshape", _A, _N), "the elements of a, row by row, in another shape"),
    (form("sum", _A), "the sum of all elements; with 0 or 1, of each column or each row, as a vector"),
    (form("scatter", _A, _I, _N), "n zeros, with the elements of a added at the positions i"),
    (form("taps", _X, _A, _B), "the first element of x from k-a to k-b, then the second, and so on"),
    (form("echo", _X, _A, _B), "the sum for j = a to b of part b-j of x(k+j), cut into b-a+1 equal parts"),
    (form("finite", _A), "a, with zero for each element that is not finite"),
    (form("total", _X), "the sum over all steps and sequences"),
    (_symbol("target", "y", 0), "the target for y; NaN, and unequal to itself, if it is missing"),
    (_symbol("scale", "y", 0), "the square root of that sample's weight: 1 by default, 0 if it is missing"),
    (
        _symbol("adjoint", "x", 0),
        "the adjoint: the derivative of E by x(k), through its uses once simplified",
    ),
    (_symbol("direction", "W"), "the part of the direction v that belongs to W"),
    (_symbol("tangent", "x", 0), "the derivative of x(k) along v"),
    (_symbol("hvp", "W"), "the part of H v that belongs to W"),
    (_symbol("gauss", "x", 0), "the adjoint of x(k) in the Gauss-Newton product"),
    (_symbol("gnvp", "W"), "the part of that product that belongs to W; J is the Jacobian of scale times y"),
)

# Inline mathematics, because only that breaks into lines by itself.
_PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\usepackage[margin=2cm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{4pt}
\newcommand{\statement}[1]{{\raggedright\hangindent=4em\quad$\displaystyle #1$\par}}
\begin{document}"""


def page(spec: Spec, notation: Notation) -> str:
    return "\n".join(_lines(spec, notation)) + "\n"


def _lines(spec: Spec, notation: Notation) -> Iterator[str]:
    latex, words, write = notation.latex, notation.words, notation.write

    def heading(text: str) -> str:
        return f"\n\\subsection*{{{words(text)}}}" if latex else f"\n{text}"

    def paragraph(text: str) -> str:
        return rf"{words(text)}\par" if latex else words(text)

    yield f"{_PREAMBLE}\n\\section*{{{words(spec.name)}}}" if latex else spec.name
    sizes = ", ".join(f"{name} = {size}" for name, size in spec.sizes.items())
    shapes = ", ".join(f"{p.name} ({' x '.join(map(str, p.shape or (1,)))})" for p in spec.parameters)
    yield from map(paragraph, filter(None, (spec.description, sizes and f"Sizes: {sizes}")))
    yield paragraph(f"Parameters: {shapes or 'none'}")

    used: set[str] = set()
    for sweep, statements in list_equations(derive(translate(spec), ("hvp", "gnvp"))).items():
        if statements:
            yield heading(TITLES[sweep])
        for statement in statements:
            used.update(statement.symbol.kinds(), statement.value.kinds())
            equation = f"{write(statement.symbol)} = {write(statement.value)}"
            yield rf"\statement{{{equation}}}" if latex else f"  {equation}"

    yield heading("Notation")
    for example, meaning in _LEGEND:
        if example.kind in used:
            yield f"${write(example)}$: {paragraph(meaning)}" if latex else f"  {write(example):<18}{meaning}"
    yield (
        paragraph(_RULES)
        if latex
        else textwrap.fill(_RULES, 100, initial_indent="  ", subsequent_indent="  ")
    )
    if latex:
        yield r"\end{document}"
