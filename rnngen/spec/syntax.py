"""Parses expressions and keys with Python's `ast`. Nothing is ever evaluated."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any

from rnngen.spec import algebra, library, limits
from rnngen.spec.mistakes import Mistake, brief
from rnngen.spec.model import Expr

OPERATORS: dict[type, Callable[..., Expr]] = {
    ast.Mult: partial(algebra.call, "mul"),
    ast.Div: partial(algebra.call, "div"),
    ast.Pow: partial(algebra.call, "pow"),
    ast.FloorDiv: partial(algebra.call, "floordiv"),
    ast.Mod: partial(algebra.call, "mod"),
    ast.MatMult: algebra.product,
}
# What a formula copied from a paper holds. `·` and `×` are left out: they may mean `*` or `@`.
_TYPESET = str.maketrans(
    {"−": "-", "–": "-", "∗": "*", "⊙": "*", "∘": "*", "≤": "<=", "≥": ">=", "≠": "!=", "\u200b": ""}
)
# The first pattern that an unreadable expression matches tells the cure.
_FIXES = {
    r"\blambda\b": "'lambda' is a keyword: call it 'lam' or 'λ'.",
    r"\.[*/^]": "`*`, `/` and `**` already work element by element; the matrix product is `@`.",
    r"_\{|[₀-ₜ]": "A delay is x(k-1), and an element is x[0].",
    r"[²³⁰-⁻]": "A power is x**2.",
    r"[×·⋅]": "Write `*` for a product element by element, and `@` for the matrix product.",
    r"['’′]": "The transpose is W.T.",
    ";": "Stack vectors by concat(a, b). A matrix is [[a, b], [c, d]].",
    r"(?<![<>=!])=(?!=)": "The name goes in the key, and only the right-hand side in the quotes.",
    "": "Check the brackets, and write every product with `*` or `@`.",
}


def expression(value: Any) -> ast.expr:
    """The tree of a TOML string, number or list."""
    if type(value) in (int, float):
        return ast.Constant(algebra.number(value).value)
    if isinstance(value, list):
        limits.within(len(value), limits.OPERATIONS, "the length of a list")
        return ast.List([expression(item) for item in value])
    if not isinstance(value, str):
        raise Mistake(f"expected a number or an expression in quotes, not a {type(value).__name__}.")
    text = without_comments(value.translate(_TYPESET))
    if not text:
        raise Mistake("the expression is empty.")
    if "'" in text or '"' in text:
        raise Mistake("an expression cannot hold quotes. The transpose is W.T.")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        problem = brief(getattr(error, "msg", error)).rstrip(".")
        fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, text))
        raise Mistake(f"cannot read the expression: {problem}. {fix}") from None
    except (RecursionError, MemoryError):
        raise Mistake("the expression is too long or nested too deeply. Split it into several.") from None


def without_comments(text: str) -> str:
    """An expression of several lines, as one."""
    return " ".join(re.sub(r"#.*", "", text).split())


def legal_name(text: str) -> str:
    """The name as expressions see it: Python's parser folds look-alike letters into one."""
    limits.within(len(text), limits.NAME_LENGTH, "the length of a name")
    name = unicodedata.normalize("NFKC", text)
    if not name.isidentifier():
        raise Mistake(f"'{brief(text)}' is not a name. Use letters, digits and _, and start with a letter.")
    if keyword.iskeyword(name) or name in library.RESERVED or name == "k":
        role = "the time step" if name == "k" else "a function" if name in library.RESERVED else "a keyword"
        raise Mistake(f"'{name}' is reserved: it is {role}. Rename it, say to '{name}_'.")
    return name


def key(text: str) -> tuple[ast.expr, list[ast.comprehension]]:
    """What a key defines, and the `for` clauses that make it a family."""
    if rate := re.fullmatch(r"d(\w++)(?:\(t\))? */ *dt|(\w++)['’′](?:\(t\))?", text.strip()):
        raise Mistake(f'the key of a rate is "der({brief(rate[1] or rate[2])})".')
    if not re.search(r"[(\[,]", text):
        return ast.Name(legal_name(text.strip())), []
    tree = expression(f"({text})")
    return (tree.elt, tree.generators) if isinstance(tree, ast.GeneratorExp) else (tree, [])


def signed_terms(tree: ast.expr) -> list[tuple[bool, ast.expr]]:
    """`a - b + c` as (is it subtracted, term) pairs."""
    terms = []
    while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
        terms.append((isinstance(tree.op, ast.Sub), tree.right))
        tree = tree.left
    # Python's parser has a limit too, but it differs from version to version.
    if len(terms) >= limits.TERMS:
        raise Mistake(f"the sum is too long: the limit is {limits.TERMS:,} terms. Split it into several.")
    return [(False, tree), *reversed(terms)]


def positional(tree: ast.Call, name: str) -> list[ast.expr]:
    """A call's arguments, with NumPy's `axis=1`, `(rows, columns)` and `((a, b))` spelled plainly."""
    arguments = list(tree.args)
    if name in ("reshape", "zeros", "ones") and arguments and isinstance(arguments[-1], ast.Tuple | ast.List):
        arguments[-1:] = arguments[-1].elts
    if name == "concat" and len(arguments) == 1 and isinstance(arguments[0], ast.Tuple):
        arguments = list(arguments[0].elts)
    for named in tree.keywords:
        if named.arg != "axis" or name not in ("sum", "mean"):
            raise Mistake(f"in {quote(tree)}, give the arguments in order, without names.")
        arguments.append(named.value)
    return arguments


def is_name(tree: ast.AST, name: str) -> bool:
    return isinstance(tree, ast.Name) and tree.id == name


def names_in(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]


def quote(tree: ast.AST, length: int = 80) -> str:
    try:
        return f"`{brief(ast.unparse(tree), length)}`"
    except (RecursionError, ValueError):
        return "this expression"
