"""Solves for the factors by which weights, states and outputs make up for setting the gains to 1.

Every element of every value has a factor, a product of powers of unknown factors and of gains. Sums need
equal factors, and a function such as tanh needs the factor 1. In the exponents, these equations are linear.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from rnngen.errors import SpecError
from rnngen.ir import build
from rnngen.ir.node import WEIGHTS, Node, Op, walk
from rnngen.ir.step import TARGET, Step
from rnngen.runtime.arrays import Array

# Kinds of factor. An equation is solved for the highest, so weights change before states and outputs do.
_GAIN, _OUTPUT, _STATE, _WEIGHT = range(4)

Symbol = tuple[int, str, int]
Powers = Mapping[Symbol, Fraction]
Factor = Powers | None  # None for a value that is always zero, which suits any factor


class NoReferentError(SpecError):
    """No rescaling of the weights makes up for the gains."""


class Symmetry:
    def __init__(self, step: Step, gains: Mapping[str, Array], outputs_may_change: bool) -> None:
        self._step, self._gains, self._outputs_may_change = step, gains, outputs_may_change
        self._solved: dict[Symbol, Powers] = {}
        self._factors: dict[Node, list[Factor]] = {}
        self._ordered: list[tuple[Factor, str]] = []  # compared or under a root, so they must stay positive
        spec, self._place = step.spec, ""
        memories = {memory.name: memory for memory in spec.memories}
        for equation in spec.equations:
            self._place = f"{equation.name} = {equation.text}"
            self._of(step.signals[equation.name])
        for name, memory in memories.items():
            self._place = f"the past of {memory.label}"
            self._match(step.signals[name], _symbols(_STATE, name, memory.size), "it is fed back as it is")
        for name, size in spec.outputs.items():
            self._place = f"the output {name}"
            self._match(
                step.signals[name], self._output(name, size), "no weight can take it over on the way there"
            )

    def include_loss(self) -> float:
        """The loss's factor. Learning is equivalent only if it has one."""
        self._place = "the loss"
        return self._value(self._of(build.sum_of(self._step.loss))[0])

    def factors(self) -> tuple[Array, Array, Array]:
        """Those of the flat weights, the flat state and the outputs."""
        for factor, place in self._ordered:
            if not self._value(factor) > 0:
                raise NoReferentError(
                    f"a negative gain would change the sign of a value that matters in {place}"
                )
        spec = self._step.spec
        weights = [x for p in spec.parameters for x in self._parameter(p.name, p.size)]
        state = [x for m in spec.memories for x in _symbols(_STATE, m.name, m.size) * m.depth]
        outputs = [x for name, size in spec.outputs.items() for x in self._output(name, size)]
        first, second, third = (np.array([*map(self._value, part)]) for part in (weights, state, outputs))
        return first, second, third

    def _value(self, factor: Factor) -> float:
        """Unknowns that no equation settles are 1."""
        powers = self._reduced(factor or {}).items()
        with np.errstate(all="ignore"):
            return float(
                np.prod([self._gains[n][i] ** -float(x) for (kind, n, i), x in powers if kind == _GAIN])
            )

    def _parameter(self, name: str, size: int) -> list[Factor]:
        return _symbols(_GAIN if name in self._gains else _WEIGHT, name, size)

    def _output(self, name: str, size: int) -> list[Factor]:
        return _symbols(_OUTPUT, name, size) if self._outputs_may_change else [{}] * size

    def _of(self, root: Node) -> list[Factor]:
        for node in walk([root], stop=self._factors.__contains__):
            if node not in self._factors:
                self._factors[node] = self._rule(node, [self._factors[arg] for arg in node.args])
        return self._factors[root]

    def _rule(self, node: Node, args: list[list[Factor]]) -> list[Factor]:
        match node.op:
            case Op.SOURCE if node.name == WEIGHTS:
                return self._parameter(node.label, node.size)
            case Op.SOURCE if node.name == TARGET:
                return self._output(node.label, node.size)
            case Op.WINDOW:
                lags = node.dims[1] - node.dims[0] + 1
                return _symbols(_STATE, node.label, node.size // lags) * lags
            case Op.MAP:
                return [self._map(node, [arg[i % len(arg)] for arg in args]) for i in range(node.size)]
            case Op.GATHER:
                return [args[0][i] for i in node.indexes[0].positions]
            case Op.SCATTER:
                sums: list[Factor] = [None] * node.size
                for index, part in zip(node.indexes, args, strict=True):
                    for i, factor in zip(index.positions, part, strict=True):
                        sums[i] = self._same(sums[i], factor)
                return sums
            case Op.PRODUCT:
                (left, right), (m, k, n) = args, node.dims
                return [
                    reduce(self._same, (_times(left[i * k + c], right[c * n + j]) for c in range(k)))
                    for i in range(m)
                    for j in range(n)
                ]
        return [None if node.equals(0) else {}] * node.size

    def _map(self, node: Node, args: Sequence[Factor]) -> Factor:
        a, b = args[0], args[-1]
        if node.calls("abs", "sign", "min", "max", "sqrt", "pow", "if_lt", "if_le"):
            self._ordered += [(arg, self._place) for arg in args[:2]]
        match node.name:
            case "neg" | "abs" | "add" | "sub" | "min" | "max":
                return self._same(a, b)
            case "mul" | "guard" | "half_square":
                return _times(a, b)
            case "div":
                return _times(a, b, -1)
            case "sign":
                return {}
            case "sqrt":
                return _times({}, a, Fraction(1, 2))
            case "pow" if node.args[1].op is Op.CONSTANT:
                return _times({}, a, Fraction(node.args[1].value))
            case name if name in build.SELECTS:
                self._same(a, args[1], "the two sides of a comparison would change differently")
                return self._same(args[2], b)
        for arg in args:
            self._same(arg, {}, f"no weight can take it over inside {node.name}")
        return {}

    def _match(self, node: Node, factors: list[Factor], reason: str) -> None:
        for own, wanted in zip(self._of(node), factors, strict=True):
            self._same(own, wanted, reason)

    def _same(
        self, a: Factor, b: Factor, reason: str = "the terms of a sum would change differently"
    ) -> Factor:
        if a is None or b is None:
            return b if a is None else a
        if ratio := self._reduced(_times(a, b, -1) or {}):
            pivot = max(ratio)
            if pivot[0] == _GAIN:
                names = " and ".join(sorted({name for _, name, _ in ratio}))
                raise NoReferentError(f"{names} cannot be set to 1, because of {self._place}: {reason}")
            self._solved[pivot] = {x: -power / ratio[pivot] for x, power in ratio.items() if x != pivot}
        return a

    def _reduced(self, powers: Powers) -> Powers:
        """In terms of the gains and of the unknowns that are still open."""
        while symbol := max(filter(self._solved.__contains__, powers), default=None):
            rest = {x: power for x, power in powers.items() if x != symbol}
            powers = _times(rest, self._solved[symbol], powers[symbol]) or {}
        return powers


def _symbols(kind: int, name: str, size: int) -> list[Factor]:
    return [{(kind, name, i): Fraction(1)} for i in range(size)]


def _times(a: Factor, b: Factor, power: Fraction | int = 1) -> Factor:
    """a b^power"""
    if a is None or b is None:
        return None
    powers = dict(a)
    for symbol, x in b.items():
        powers[symbol] = powers.get(symbol, 0) + x * power
    return {symbol: x for symbol, x in powers.items() if x}
