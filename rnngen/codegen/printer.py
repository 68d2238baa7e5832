"""Prints the tree as C. No other module spells a statement."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rnngen.codegen import tree
from rnngen.codegen.tree import Expression, Integer, Statement, Type

_WIDTH, _INDENT = 120, "    "
_ANY, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(6)
_BINDINGS = {
    "&": _ANY,
    "==": _COMPARISON,
    ">=": _COMPARISON,
    "+": _SUM,
    "-": _SUM,
    "*": _PRODUCT,
    "/": _PRODUCT,
}


def c_text(code: Integer | Statement | tree.CFunction | Sequence[Statement], depth: int = 0) -> str:
    """An expression as it is; or whole lines, each ended, at the given depth."""
    if isinstance(code, int | Expression):
        return _expression(code)
    if isinstance(code, tree.CFunction):
        parameters = ", ".join(_declarator(p, "restrict") for p in code.parameters) or "void"
        head = _wrapped(f"{'INLINE' if code.inline else 'NOINLINE'} void {code.name}({parameters}) {{", "")
        return f"{head}\n{c_text(code.body, 1)}}}\n"
    statements = code if isinstance(code, Sequence) else [code]
    return "".join(f"{line}\n" for statement in statements for line in _lines(statement, _INDENT * depth))


def comment(text: object) -> str:
    """`text` as one line of ASCII that cannot end a C comment, nest one, or form a trigraph."""
    plain = " ".join(str(text).split()).encode("ascii", "backslashreplace").decode()
    plain = "".join(character if character.isprintable() else " " for character in plain)
    for unsafe in ("*/", "/*", "??", "??"):
        plain = plain.replace(unsafe, " ".join(unsafe))
    return plain.rstrip("\\")


def digits(value: np.floating[Any]) -> str:
    """The shortest C text that reads back as this float32 or float64."""
    if not math.isfinite(value):
        return "(real)NAN" if math.isnan(value) else f"{'-' * bool(value < 0)}(real)INFINITY"
    # NumPy's own `str` follows its print options and its version, and Python's `repr` does not.
    return repr(float(np.format_float_scientific(value, unique=True))) + "f" * (value.itemsize == 4)


def _lines(statement: Statement, indent: str) -> Iterator[str]:
    match statement:
        case tree.Loop():
            head, body = indent + _loop_head(statement), statement.body
            inner = [line for part in body for line in _lines(part, indent + _INDENT)]
            if len(body) > 1 or not isinstance(body[0], tree.Assignment | tree.FunctionCall | tree.Loop):
                yield from (f"{head} {{", *inner, indent + "}")
            elif len(inner) == 1 and len(head) + len(inner[0].lstrip()) < _WIDTH:
                yield f"{head} {inner[0].lstrip()}"
            else:
                yield from (head, *inner)
        case tree.ConstantArray():
            yield from (indent + line for line in _array_lines(statement))
        case tree.Comment():
            yield f"{indent}/* {comment(statement.text)} */"
        case tree.Declaration(symbol, value, mutable):
            yield _wrapped(
                f"{_declarator(symbol, '' if mutable else 'const')} = {_expression(value)};", indent
            )
        case tree.Initializer(array, extent, values):
            listed = ", ".join(map(_expression, values))
            yield _wrapped(f"const real {array.name}[{_expression(extent)}] = {{{listed}}};", indent)
        case tree.Assignment(target, value, operator):
            yield _wrapped(f"{_expression(target)} {operator} {_expression(value)};", indent)
        case _:
            yield _wrapped(f"{_expression(statement)};", indent)


def _wrapped(code: str, indent: str) -> str:
    """Breaks a long line after the last comma or plus that fits, among those in the fewest brackets."""
    lines, margin = [], indent
    while len(margin) + len(code) > _WIDTH:
        ends = [
            gap.end()
            for gap in re.finditer(r"[,+] ", code[: _WIDTH - len(margin)])
            if gap.end() > _WIDTH // 4
        ]
        if not ends:
            break
        end = min(reversed(ends), key=lambda end: code.count("(", 0, end) - code.count(")", 0, end))
        lines.append(margin + code[: end - 1])
        code, margin = code[end:], indent + 2 * _INDENT
    return "\n".join([*lines, margin + code])


def _declarator(symbol: tree.Symbol, qualifier: str) -> str:
    if symbol.type.is_pointer:
        return f"{symbol.type.value}{qualifier} {symbol.name}"
    return f"{'const ' * (qualifier == 'const')}{symbol.type.value} {symbol.name}"


def _loop_head(loop: tree.Loop) -> str:
    i, start, stop = loop.index.name, _expression(loop.start), _expression(loop.stop)
    if loop.backwards:
        rest = f"{_expression(loop.stop - 1)}; {i} >= {start}; {i}--"
    else:
        rest = f"{start}; {i} < {stop}; {i}{'++' if loop.stride == 1 else f' += {_expression(loop.stride)}'}"
    return f"{loop.pragma} for ({loop.index.type.value} {i} = {rest})".lstrip()


def _array_lines(array: tree.ConstantArray) -> Iterator[str]:
    element = "int32_t" if array.element is Type.INT else array.element.value
    extent = "" if array.extent is None else _expression(array.extent)
    head = f"static const {element} {array.name}[{extent}]{' ALIGNED' * array.aligned} = {{"
    # A macro among the words brings its own commas.
    rows = (" ".join(word if word.startswith("FILL") else f"{word}," for word in row) for row in array.rows)
    lines = [line for row in rows for line in textwrap.wrap(row, _WIDTH, break_on_hyphens=False)]
    if array.about:
        yield f"/* {comment(array.about)} */"
    if len(lines) == 1:
        yield f"{head}{lines[0].rstrip(',')}}};"
    else:
        yield from (head, *(_INDENT + line for line in lines), "};")


def _expression(code: Integer, needed: int = _ANY) -> str:
    text, binding = _spelled(code)
    return f"({text})" if binding < needed else text


def _spelled(code: Integer) -> tuple[str, int]:
    """The text, and how tightly it binds."""
    match code:
        case tree.Symbol():
            return code.name, _ATOM
        case tree.FunctionCall():
            return f"{code.name}({', '.join(map(_expression, code.operands))})", _ATOM
        case tree.Literal():
            with np.errstate(over="ignore"):
                return digits(np.dtype(code.dtype).type(code.value)), _UNARY
        case tree.Affine():
            return _affine(code)
        case tree.Operation(operator="[]", operands=(array, index)):
            return f"{_expression(array, _ATOM)}[{_expression(index)}]", _ATOM
        case tree.Operation(operator="?", operands=operands):
            return "{} ? {} : {}".format(*(_expression(operand, _COMPARISON) for operand in operands)), _ANY
        case tree.Operation(operands=(operand,)):
            return code.operator + _expression(operand, _ATOM), _UNARY
        case tree.Operation(operands=(left, right)):
            # Rounding makes no sum or product associative, so the right side keeps its brackets.
            own = _BINDINGS[code.operator]
            return f"{_expression(left, own)} {code.operator} {_expression(right, own + 1)}", own
    return str(code), _UNARY


def _affine(code: tree.Affine) -> tuple[str, int]:
    terms = [
        (
            factor < 0,
            _expression(term, _PRODUCT)
            if abs(factor) == 1
            else f"{abs(factor)} * {_expression(term, _PRODUCT)}",
        )
        for term, factor in code.terms
    ]
    terms += [(code.constant < 0, str(abs(code.constant)))] * bool(code.constant or not terms)
    # What is subtracted comes last: C adds from the left, and no pointer may fall before its array.
    (negative, text), *rest = sorted(terms, key=lambda term: term[0])
    text = "-" * negative + text + "".join(f" {'-' if minus else '+'} {term}" for minus, term in rest)
    return text, _SUM if rest else _PRODUCT
