"""Takes the text of an expression or a key, and gives its syntax tree. Nothing is ever evaluated."""

import ast
import keyword
import re
import unicodedata
from typing import Any

from rnngen.spec import algebra, library, limits
from rnngen.spec.mistakes import Mistake, brief


def expression(value: Any) -> ast.expr:
    """The tree of a TOML string or number."""
    if type(value) in (int, float):
        return ast.Constant(algebra.number(value).value)
    if not isinstance(value, str):
        raise Mistake(f"expected a number or an expression in quotes, not a {type(value).__name__}.")
    text = without_comments(value)
    if not text:
        raise Mistake("the expression is empty.")
    if "'" in text or '"' in text:
        raise Mistake("an expression cannot hold quotes. The transpose is W.T.")
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError) as error:
        problem = brief(getattr(error, "msg", error)).rstrip(".")
        raise Mistake(f"cannot read the expression: {problem}. {_syntax_fix(text)}") from None
    except (RecursionError, MemoryError):
        raise Mistake("the expression is too long or nested too deeply. Split it into several.") from None


def without_comments(text: str) -> str:
    """An expression of several lines, as one."""
    return " ".join(re.sub(r"#.*", "", text).split())


def _syntax_fix(text: str) -> str:
    if re.search(r"\blambda\b", text):
        return "'lambda' is a keyword: call it 'lam' or 'λ'."
    if re.search(r"\.[*/^]", text):
        return "`*`, `/` and `**` already work element by element; the matrix product is `@`."
    if re.search(r"(?<![<>=!])=(?!=)", text):
        return "The name goes in the key, and only the right-hand side in the quotes."
    return "Check the brackets, and write every product with `*` or `@`."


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
    if not re.search(r"[(\[]", text):
        return ast.Name(legal_name(text.strip())), []
    tree = expression(f"({text})")
    return (tree.elt, tree.generators) if isinstance(tree, ast.GeneratorExp) else (tree, [])


def signed_terms(tree: ast.expr) -> list[tuple[bool, ast.expr]]:
    """`a - b + c` as (is it subtracted, term) pairs."""
    terms = []
    while isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add | ast.Sub):
        terms.append((isinstance(tree.op, ast.Sub), tree.right))
        tree = tree.left
    return [(False, tree), *reversed(terms)]


def is_name(tree: ast.AST, name: str) -> bool:
    return isinstance(tree, ast.Name) and tree.id == name


def names_in(tree: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]


def quote(tree: ast.AST) -> str:
    try:
        return f"`{brief(ast.unparse(tree), 80)}`"
    except (RecursionError, ValueError):
        return "this expression"
