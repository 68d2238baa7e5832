"""Spells a formula in plain text or in LaTeX."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rnngen.derive.listing.formula import ROLES, Formula

# A matrix product binds less tightly than an element-wise one, but each is bracketed inside the other.
_ANY, _PRODUCT, _FACTOR, _POWER, _ATOM = range(5)

# Kind: text, LaTeX, how tightly it binds, and how tightly its first arguments must.
_FORMS: Mapping[str, tuple[str, str, int, tuple[int, ...]]] = {
    "value": ("<0>", "<0>", _ATOM, ()),
    "target": ("target{<0>}", r"\mathrm{target}\{<0>\}", _ATOM, ()),
    "scale": ("scale{<0>}", r"\mathrm{scale}\{<0>\}", _ATOM, ()),
    "error": ("error{<0>}", r"\mathrm{error}\{<0>\}", _ATOM, ()),
    "direction": ("V_<0>", "V_{<0>}", _ATOM, ()),
    "tangent": ("Psi{<0>}", r"\Psi_v\{<0>\}", _ATOM, ()),
    "adjoint": ("delta{<0>}", r"\delta\{<0>\}", _ATOM, ()),
    "curvature": ("Psi{delta{<0>}}", r"\Psi_v\{\delta\{<0>\}\}", _ATOM, ()),
    "gauss": ("gamma{<0>}", r"\gamma\{<0>\}", _ATOM, ()),
    "gradient": ("dE/d<0>", r"\frac{\partial E}{\partial <0>}", _PRODUCT, ()),
    "hvp": ("Hv{<0>}", r"(Hv)\{<0>\}", _ATOM, ()),
    "gnvp": ("JtJv{<0>}", r"(J^\top Jv)\{<0>\}", _ATOM, ()),
    "neg": ("-<0>", "-<0>", _ANY, (_PRODUCT,)),
    "sub": ("<0> - <1>", "<0> - <1>", _ANY, (_ANY, _PRODUCT)),
    "mul": ("<0> * <1>", r"<0> \odot <1>", _FACTOR, (_FACTOR, _FACTOR)),
    "div": ("<0> / <1>", r"<0> \oslash <1>", _FACTOR, (_FACTOR, _POWER)),
    "pow": ("<0>^<1>", "<0>{}^{<1>}", _POWER, (_ATOM, _ATOM)),
    "product": ("<0> <1>", r"<0>\,<1>", _PRODUCT, (_POWER, _POWER)),
    "transpose": ("<0>^T", r"<0>{}^\top", _POWER, (_ATOM,)),
    "total": ("sum_k(<0>)", r"\sum_k (<0>)", _FACTOR, ()),
    "if_lt": ("where(<0> < <1>, <2>, <3>)", r"\mathrm{where}(<0> < <1>, <2>, <3>)", _ATOM, ()),
    "if_le": ("where(<0> <= <1>, <2>, <3>)", r"\mathrm{where}(<0> \le <1>, <2>, <3>)", _ATOM, ()),
    "if_eq": ("where(<0> == <1>, <2>, <3>)", r"\mathrm{where}(<0> = <1>, <2>, <3>)", _ATOM, ()),
    "history": ("[<0>; ...; <1>]", r"[<0>; \dots; <1>]", _ATOM, ()),
    "elements": ("<0>[<1>]", "<0>{}_{[<1>]}", _ATOM, (_ATOM,)),
    "block": ("<0>[<1>, <2>]", r"<0>{}_{[<1>,\,<2>]}", _ATOM, (_ATOM,)),
    "all": (":", "{:}", _ATOM, ()),
    "slice": ("<0>:<1>", "<0>{:}<1>", _ATOM, ()),
    "stride": ("<0>:<1>:<2>", "<0>{:}<1>{:}<2>", _ATOM, ()),
}
# Kinds with any number of arguments: what opens, parts and closes them.
_LISTS = {
    "add": ("", " + ", ""),
    "stack": ("[", "; ", "]"),
    "beside": ("[", ", ", "]"),
    "list": ("[", ", ", "]"),
}


@dataclass(frozen=True)
class Notation:
    latex: bool
    words: Callable[[str], str]  # any text, as text

    def write(self, formula: Formula, binding: int = _ANY) -> str:
        text, own = self._write(formula)
        return f"({text})" if own < binding else text

    def _write(self, formula: Formula) -> tuple[str, int]:
        kind, args = formula.kind, formula.args
        if kind == "number":
            return self._number(formula.text)
        if kind not in _FORMS:
            call = rf"\mathrm{{{kind}}}(" if self.latex else f"{kind}("
            opening, comma, closing = _LISTS.get(kind, (call, ", ", ")"))
            comma += r"\allowbreak " if self.latex and closing else ""
            return opening + comma.join(map(self.write, args)) + closing, _ATOM if closing else _ANY
        text, latex, own, bindings = _FORMS[kind]
        written = [self.write(arg, *bindings[i : i + 1]) for i, arg in enumerate(args)]
        template = (latex if self.latex else text).replace("{", "{{").replace("}", "}}")
        for i in range(4):
            template = template.replace(f"<{i}>", f"{{{i}}}")
        return template.format(*([self._symbol(formula)] if kind in ROLES else written)), own

    def _symbol(self, formula: Formula) -> str:
        name = self.words(formula.text)
        if self.latex and not (len(name) == 1 and name.isalpha()):
            name = rf"\textit{{{name}}}"
        return name + {None: "", 0: "(k)"}.get(formula.step, f"(k{formula.step or 0:+})")

    def _number(self, digits: str) -> tuple[str, int]:
        binding = _ANY if digits.startswith("-") else _ATOM
        if self.latex and "e" in digits:
            mantissa, exponent = digits.split("e")
            return rf"{mantissa} \cdot 10^{{{int(exponent)}}}", _ANY
        return digits.replace("inf", r"\infty ") if self.latex else digits, binding


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


_SPECIAL = {
    **{c: "\\" + c for c in "#$%&_{}"},
    **{c: rf"\texttt{{\symbol{{{ord(c)}}}}}" for c in '\\^~<>|"`'},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK_NAMES.split(), strict=True))


def _latex_character(character: str) -> str:
    """Only what LaTeX's base fonts have; any other character is given by its code point."""
    if character.isascii():
        return _SPECIAL.get(character, character)
    if character in _GREEK:
        return rf"\ensuremath{{\{_GREEK[character]}}}"
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"[U+{ord(character):04X}]"


TEXT = Notation(False, _one_line)
LATEX = Notation(True, lambda text: "".join(map(_latex_character, _one_line(text))))
