"""Expands an expression's syntax tree: looks up names, and writes out families and functions.

Only the forms handled here are part of the language.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

from rnngen.spec import algebra, library, limits, precedence, syntax
from rnngen.spec.deferred import SignalRef, Term, apply
from rnngen.spec.document import Document, Location
from rnngen.spec.mistakes import Mistake, brief, listing, suggestion
from rnngen.spec.model import Expr, Number
from rnngen.spec.scope import Function, Scope, next_of, rate_of, target_of

# Loop indices and function arguments.
Bindings = Mapping[str, Term]

# The primitive, whether the sides swap, and whether the branches swap.
_COMPARISONS = {
    ast.Lt: ("if_lt", False, False),
    ast.LtE: ("if_le", False, False),
    ast.Gt: ("if_lt", True, False),
    ast.GtE: ("if_le", True, False),
    ast.Eq: ("if_eq", False, False),
    ast.NotEq: ("if_eq", False, True),
}
_LONGEST_SUM_IN_ORDER = 16
_MOST_NOTES = 100


@cache
def _formula(name: str) -> Function:
    arguments, body = library.FORMULAS[name]
    return Function(arguments, syntax.expression(body))


def _primitive(function: str, *operands: Term, tree: ast.AST) -> Term:
    return apply(partial(algebra.call, function), *operands, tree=tree)


def _listed(items: Sequence[ast.expr], pieces: list[Term], tree: ast.AST) -> Term:
    """A list of lists is a matrix, and any other list a vector."""
    rows = pieces and any(isinstance(item, ast.List | ast.ListComp) for item in items)
    return apply(library.matrix if rows else algebra.concat, *pieces, tree=tree)


def _check_count(name: str, given: int, least: int, most: float) -> None:
    if not least <= given <= most:
        wanted = f"{least}" if least == most else f"at least {least}" if given < least else f"at most {most}"
        raise Mistake(f"the number of arguments of {name} is {wanted}, not {given}.")


class Expander:
    def __init__(self, scope: Scope, document: Document) -> None:
        self.scope = scope
        # By entry and column, since each member of a family reads the same text again.
        self.notes: dict[tuple[Location, int, int | None], str] = {}
        self._document = document
        self._nesting = 0
        self._inside_formula = False

    def read(self, value: Any, bound: Bindings) -> Term:
        """What a TOML number, string or list stands for."""
        if isinstance(value, str | list):
            # Each member of a family parses the text again, with its comments and branches not taken.
            self.scope.budget.spend(len(str(value)) // 8)
        return self.term(syntax.expression(value), bound)

    def real(self, value: Any, bound: Bindings, what: str) -> float:
        return algebra.real(self.read(value, bound), what)

    def count(self, value: Any, bound: Bindings, what: str) -> int:
        return algebra.count(self.read(value, bound), what)

    def term(self, tree: ast.expr, bound: Bindings) -> Term:
        self._descend()
        term = self._term(tree, bound)
        self._nesting -= 1
        return term

    def _descend(self) -> None:
        self.scope.budget.spend()
        self._nesting += 1
        if self._nesting > limits.NESTING:
            raise Mistake(
                f"this is nested deeper than the limit of {limits.NESTING}. Split it into several equations."
            )

    def _term(self, tree: ast.expr, bound: Bindings) -> Term:
        match tree:
            case ast.Name(id=name):
                return bound[name] if name in bound else self.scope.look_up(name)
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return algebra.number(value)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                return self._sum(tree, bound)
            case ast.BinOp(op=ast.BitXor()):
                raise Mistake(
                    f"in {syntax.quote(tree)}, `^` is not a power. Write `**`; the transpose is W.T."
                )
            case ast.BinOp(op=ast.MatMult()) if links := precedence.chain(tree):
                return self._chain(links, bound)
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in syntax.OPERATORS:
                build = syntax.OPERATORS[type(operator)]
                return apply(build, self.term(left, bound), self.term(right, bound), tree=tree)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return _primitive("neg", self.term(operand, bound), tree=tree)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.term(operand, bound)
            case ast.Attribute(value=operand, attr="T"):
                return apply(algebra.transpose, self.term(operand, bound), tree=tree)
            case ast.Subscript():
                return self._subscript(tree, bound)
            case ast.Call():
                return self._call(tree, bound)
            case ast.List(elts=items) if items:
                return _listed(items, [self.term(item, bound) for item in items], tree)
            case ast.ListComp(elt=item, generators=clauses):
                return _listed(
                    [item], [self.term(item, inner) for inner in self.members(clauses, bound)], tree
                )
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in library.MODULES.difference(
                self.scope.locations
            ):
                raise Mistake(f"leave out `{module}.`, and write {name}.")
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                return self.term(body if self._holds(test, bound) else otherwise, bound)
            case ast.Compare() | ast.BoolOp():
                raise Mistake(f"the condition {syntax.quote(tree)} belongs in where(condition, x, y).")
        raise Mistake(
            f"{syntax.quote(tree)} is not part of the spec language. "
            "Use numbers, names, + - * / ** @, W.T, x[a:b], x(k-1) and functions such as tanh(x)."
        )

    def _sum(self, tree: ast.expr, bound: Bindings) -> Term:
        terms = [(minus, self.term(term, bound)) for minus, term in syntax.signed_terms(tree)]
        if len(terms) > _LONGEST_SUM_IN_ORDER:
            signed = [_primitive("neg", term, tree=tree) if minus else term for minus, term in terms]
            return apply(algebra.add_all, *signed, tree=tree)
        result = terms[0][1]
        for minus, term in terms[1:]:
            result = _primitive("sub" if minus else "add", result, term, tree=tree)
        return result

    def _chain(self, links: list[ast.BinOp], bound: Bindings) -> Term:
        """A product such as `g * A @ x`. It gets a note once its shapes show a second reading."""
        self.scope.budget.spend(limits.within(len(links), limits.NESTING, "the length of a product") - 1)
        results, factors = [self.term(links[0].left, bound)], []
        for link in links:
            factors.append(self.term(link.right, bound))
            build = partial(precedence.operate_or_advise, links, link)
            results.append(apply(build, results[-1], factors[-1], tree=link))
        location = self._document.reading[-1]
        key = (location, links[-1].col_offset, links[-1].end_col_offset)

        def noted(*values: Expr) -> Expr:
            built, operands = values[: len(results)], values[len(results) :]
            new = key not in self.notes and len(self.notes) < _MOST_NOTES
            if new and (note := precedence.note(links, built, operands)):
                self.notes[key] = location.located(note)
            return built[-1]

        return apply(noted, *results, *factors)

    def _integer(self, tree: ast.expr, bound: Bindings, what: str) -> int:
        return algebra.integer(self.term(tree, bound), what)

    # Families and indexing

    def members(self, clauses: Sequence[ast.comprehension], bound: Bindings) -> Iterator[Bindings]:
        """The bindings that `for i in range(...)` clauses run through."""
        if not clauses:
            yield bound
            return
        limits.within(len(clauses), 8, "the number of `for` clauses")
        match clauses[0]:
            case ast.comprehension(
                target=ast.Name(id=index),
                iter=ast.Call(func=ast.Name(id="range"), args=arguments, keywords=[]),
                is_async=0,
            ):
                syntax.legal_name(index)
            case _:
                raise Mistake("a family runs over a range, as in `for i in range(layers)`.")
        for value in self._range("range", arguments, bound):
            inner = {**bound, index: algebra.number(value)}
            if all(self._holds(test, inner) for test in clauses[0].ifs):
                yield from self.members(clauses[1:], inner)

    def _range(self, name: str, arguments: list[ast.expr], bound: Bindings) -> Iterator[int]:
        _check_count(name, len(arguments), 1, 3)
        ends = [self._integer(argument, bound, "a range's argument") for argument in arguments]
        if ends[2:] == [0]:
            raise Mistake("a range's step cannot be 0.")
        for value in range(*ends):
            self.scope.budget.spend()
            yield value

    def member_name(self, family: str, index: ast.expr, bound: Bindings) -> str:
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        numbers = [str(self._integer(part, bound, f"an index of '{family}'")) for part in parts]
        return f"{family}[{','.join(numbers)}]"

    def _subscript(self, tree: ast.Subscript, bound: Bindings) -> Term:
        base = tree.value
        if isinstance(base, ast.Name) and base.id in self.scope.families and base.id not in bound:
            return self.scope.look_up(self.member_name(base.id, tree.slice, bound))
        operand = self.term(base, bound)
        parts = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
        if not parts:
            raise Mistake(f"{syntax.quote(tree)} has no index.")
        return apply(
            partial(algebra.select, [self._index(part, bound) for part in parts]), operand, tree=tree
        )

    def _index(self, tree: ast.expr, bound: Bindings) -> int | slice:
        if isinstance(tree, ast.Slice):
            ends = (tree.lower, tree.upper, tree.step)
            return slice(*(end and self._integer(end, bound, "a slice's bound") for end in ends))
        first = getattr(syntax.signed_terms(tree)[0][1], "id", "")
        if first in ("k", "t") and first not in bound and first not in self.scope.locations:
            raise Mistake("a delay takes round brackets, as in x(k-1).")
        return self._integer(tree, bound, "an index")

    # Conditions

    def _holds(self, test: ast.expr, bound: Bindings) -> bool:
        outcome = self._choose(test, algebra.number(1), algebra.number(0), bound)
        if not isinstance(outcome, Number):
            raise Mistake("`if` can only test sizes and indices. For signals, write where(condition, x, y).")
        return bool(outcome.value)

    def _choose(self, test: ast.expr, yes: Term, no: Term, bound: Bindings) -> Term:
        self._descend()
        match test:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                yes = self._choose(operand, no, yes, bound)
            case ast.BoolOp(op=ast.And(), values=parts):
                for part in reversed(parts):
                    yes = self._choose(part, yes, no, bound)
            case ast.BoolOp(values=parts):
                for part in reversed(parts):
                    no = self._choose(part, yes, no, bound)
                yes = no
            case ast.Compare(ops=operators) if all(type(op) in _COMPARISONS for op in operators):
                sides = [self.term(side, bound) for side in (test.left, *test.comparators)]
                for position in reversed(range(len(operators))):
                    function, mirrored, negated = _COMPARISONS[type(operators[position])]
                    pair = sides[position : position + 2][:: -1 if mirrored else 1]
                    yes = _primitive(function, *pair, *((no, yes) if negated else (yes, no)), tree=test)
            case _:
                raise Mistake(
                    f"{syntax.quote(test)} is not a condition. "
                    "Compare by <, <=, >, >=, == or !=, and combine by `and`, `or` and `not`."
                )
        self._nesting -= 1
        return yes

    # Calls and delays

    def _call(self, tree: ast.Call, bound: Bindings) -> Term:
        offset = self.time_offset(tree, bound)
        if offset is not None:
            return self._shifted(tree.func, -offset, -offset, bound)
        if not isinstance(tree.func, ast.Name):
            self.term(tree.func, bound)
            raise Mistake(f"{syntax.quote(tree)} is neither a function call nor a delay such as x(k-1).")
        name = tree.func.id
        if name not in self.scope.locations and name not in bound:
            name = library.ALIASES.get(name, name)
        arguments = syntax.positional(tree, name)
        if name in self.scope.functions and not self._inside_formula:
            return self._substitute(name, self.scope.functions[name], arguments, bound, formula=False)
        if name in library.FORMULAS:
            if name in library.LAST_ARGUMENT_DEFAULTS and len(arguments) == 1:
                arguments.append(ast.Constant(library.LAST_ARGUMENT_DEFAULTS[name]))
            return self._substitute(name, _formula(name), arguments, bound, formula=True)
        match arguments:
            case [ast.GeneratorExp(elt=item, generators=clauses)] if name in library.OVER_FAMILIES:
                terms = [self.term(item, inner) for inner in self.members(clauses, bound)]
                return apply(library.OVER_FAMILIES[name], *terms, tree=tree)
        if name in library.BUILDERS:
            build, least, most = library.BUILDERS[name]
            _check_count(name, len(arguments), least, most)
            self.scope.budget.spend(library.COSTS.get(name, 0))
            return apply(build, *[self.term(argument, bound) for argument in arguments], tree=tree)
        return self._special(name, arguments, bound)

    def _special(self, name: str, arguments: list[ast.expr], bound: Bindings) -> Term:
        """The functions whose arguments are not all plain values."""
        if name == "where":
            _check_count(name, len(arguments), 3, 3)
            yes, no = self.term(arguments[1], bound), self.term(arguments[2], bound)
            return self._choose(arguments[0], yes, no, bound)
        if name == "taps":
            _check_count(name, len(arguments), 3, 3)
            first, last = (self._integer(argument, bound, "a delay") for argument in arguments[1:])
            if last < first - 1:
                raise Mistake(
                    f"taps runs from the newest delay to the oldest. Write taps(x, {last}, {first})."
                )
            return self._shifted(arguments[0], first, last, bound)
        if name == "arange":
            indices = self._range(name, arguments, bound)
            return algebra.concat(*(algebra.number(index) for index in indices))
        if name in ("target", "der"):
            _check_count(name, len(arguments), 1, 1)
            signal = self._signal(arguments[0], bound)
            derived = (target_of if name == "target" else rate_of)(signal.name)
            if derived not in self.scope.derived:
                need = "an output" if name == "target" else "a continuous-time state"
                raise Mistake(f"there is no {derived}: '{signal.name}' is not {need}.")
            return SignalRef(derived, signal.first, signal.last)
        if name in bound or name in self.scope.locations:
            raise Mistake(
                f"'{name}' is not a function. A delay is {name}(k-1), an element is {name}[0], "
                "and a product needs `*` or `@`."
            )
        if name in library.ABSENT:
            raise Mistake(f"there is no {name}: {library.ABSENT[name]}")
        known = [*self.scope.functions, *library.NAMES]
        fix = suggestion(name, known, f"Define it under [functions], or use one of: {listing(known)}.")
        raise Mistake(f"unknown function '{brief(name)}'. {fix}")

    def _substitute(
        self, name: str, function: Function, arguments: list[ast.expr], bound: Bindings, formula: bool
    ) -> Term:
        _check_count(name, len(arguments), len(function.arguments), len(function.arguments))
        values = [self.term(argument, bound) for argument in arguments]
        # A spec may redefine `cosh` without changing `sinh`.
        outer, self._inside_formula = self._inside_formula, formula
        with nullcontext() if formula else self.scope.locations[name]:
            result = self.term(function.body, dict(zip(function.arguments, values, strict=True)))
        self._inside_formula = outer
        return result

    def time_offset(self, tree: ast.Call, bound: Bindings) -> int | None:
        """-2 for `x(k-2)`, and None for a call that is not a shift in time."""
        if len(tree.args) != 1 or tree.keywords:
            return None
        terms = syntax.signed_terms(tree.args[0])
        rest = [(minus, term) for minus, term in terms if minus or not syntax.is_name(term, "k")]
        if len(rest) != len(terms) - 1:
            return None
        return sum(self._integer(term, bound, "a delay") * (-1 if minus else 1) for minus, term in rest)

    def _signal(self, tree: ast.expr, bound: Bindings) -> SignalRef:
        signal = self.term(tree, bound)
        if not isinstance(signal, SignalRef) or signal.first != signal.last:
            raise Mistake(
                f"{syntax.quote(tree)} is not a signal's name, so it has no other time steps. "
                "Delay first, as in x(k-1)[0], or give it an equation and list that under [states]."
            )
        return signal

    def _shifted(self, tree: ast.expr, first: int, last: int, bound: Bindings) -> Term:
        signal = self._signal(tree, bound)
        name, first, last = signal.name, first + signal.first, last + signal.first
        if last < first:
            return Number((0,), 0.0)
        if first == last == -1 and next_of(name) in self.scope.derived:
            return SignalRef(next_of(name))
        if first < 0:
            raise Mistake(
                f"{name}(k+{-first}) is a future value. Use {name} or {name}(k-1); "
                f'to define a next state, make "{name}(k+1)" the key.'
            )
        return SignalRef(name, first, limits.within(last, limits.LAG, "the delay"))
