"""Translates one step of a checked spec into nodes: its signals, outputs, residuals and loss."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from rnngen.ir import build
from rnngen.ir.index import Index, grid
from rnngen.ir.node import WEIGHTS, Node, Op, walk
from rnngen.spec import model
from rnngen.spec.model import Expr, Spec
from rnngen.spec.primitives import FUNCTIONS

# Sources with a row for each step. `scale` is the root of the sample's weight, zero if it is missing.
INPUT, TARGET, SCALE, INPUT_DIRECTION = "u", "target", "scale", "du"
# The sweep whose windows the equations read.
FORWARD = "forward"

_MOST_LAGS_APART = 16


@dataclass(frozen=True)
class Step:
    spec: Spec
    signals: Mapping[str, Node]  # parameters, inputs and equations, by name
    outputs: Node
    residuals: Node  # scale * (outputs - target)
    losses: Mapping[str, Node]  # this step's terms, by output

    @property
    def loss(self) -> Node:
        return build.concat([*self.losses.values()])

    @cached_property
    def needs_guards(self) -> bool:
        """Whether an exact zero can meet a slope that is not finite, as in a branch that is not taken."""
        nodes = walk([self.loss, *(self.signals[memory.name] for memory in self.spec.memories)])
        maps = (FUNCTIONS[node.name] for node in nodes if node.op is Op.MAP)
        return bool(self.spec.losses) or any(function.needs_guards for function in maps)


def translate(spec: Spec, complete: bool = False, free_run: bool = False) -> Step:
    """`complete` promises that no target is missing, and `free_run` that all are."""
    translator = _Translator(spec, complete, free_run)
    for equation in spec.equations:
        translator.signals[equation.name] = translator.node(equation.value)
    residuals = {name: translator.residual(name) for name in spec.outputs}
    losses = {
        name: translator.own_loss(name) if name in spec.losses else build.apply("half_square", residual)
        for name, residual in residuals.items()
    }
    outputs = build.concat([translator.signals[name] for name in spec.outputs])
    return Step(spec, translator.signals, outputs, build.concat([*residuals.values()]), losses)


def _sources(array: str, sizes: Mapping[str, int]) -> dict[str, Node]:
    offset, nodes = 0, {}
    for name, size in sizes.items():
        if size:
            nodes[name] = build.source(array, name, offset, size)
        offset += size
    return nodes


class _Translator:
    def __init__(self, spec: Spec, complete: bool, free_run: bool) -> None:
        self.spec, self.complete, self.free_run = spec, complete, free_run
        weights = _sources(WEIGHTS, {parameter.name: parameter.size for parameter in spec.parameters})
        self.signals = weights | _sources(INPUT, spec.inputs)
        self.targets = _sources(TARGET, spec.outputs)
        self.scales = _sources(SCALE, spec.outputs)
        self.done: dict[Expr, Node] = {}

    def residual(self, output: str) -> Node:
        error = build.apply("sub", self.signals[output], self.targets[output])
        return build.apply("guard", error, self.scales[output])

    def own_loss(self, output: str) -> Node:
        term, scale = self.spec.losses[output], self.scales[output]
        if term.shape != (scale.size,):
            elements = [build.gather(scale, Index([i])) for i in range(scale.size)]
            scale = reduce(lambda a, b: build.apply("min", a, b), elements)
        return build.apply("guard", self.node(term), build.apply("mul", scale, scale))

    def node(self, expr: Expr) -> Node:
        if expr not in self.done:
            self.done[expr] = self._translate(expr)
        return self.done[expr]

    def _translate(self, expr: Expr) -> Node:
        match expr:
            case model.Number():
                return build.constant(expr.value, expr.size)
            case model.Name():
                return self.signals[expr.name]
            case model.Taps():
                return self._taps(expr)
            case model.Target() if self.free_run:
                return self.signals[expr.name]
            case model.Target():
                target = self.targets[expr.name]
                stand_in = target if self.complete else self.signals[expr.name]
                return build.apply("if_eq", target, target, target, stand_in)
            case model.Call():
                args = [self._broadcast(operand, expr.shape) for operand in expr.operands]
                return _multiply(*args) if expr.function == "mul" else build.apply(expr.function, *args)
            case model.Product():
                k = expr.left.shape[-1]
                left, right = self.node(expr.left), self.node(expr.right)
                return build.product(left, right, left.size // k, k, right.size // k)
            case model.Transpose():
                return build.gather(self.node(expr.operand), Index(grid(*expr.operand.shape).T))
            case model.Select():
                picked = grid(*expr.operand.shape)[np.ix_(*expr.ranges)]
                return build.gather(self.node(expr.operand), Index(picked))
            case model.Reshape():
                return self.node(expr.operand)
            case model.Concat():
                return build.concat([self.node(operand) for operand in expr.operands])
            case model.Sum():
                return self._sum(expr)
        raise AssertionError(f"unknown expression {type(expr)}")

    def _broadcast(self, expr: Expr, shape: model.Shape) -> Node:
        if expr.size == 1:
            return self.node(expr)
        return build.gather(self.node(expr), Index(np.broadcast_to(grid(*expr.shape), shape)))

    def _sum(self, expr: model.Sum) -> Node:
        operand = self.node(expr.operand)
        if expr.axis is None or expr.size == 1:
            return build.sum_of(operand)
        targets = np.broadcast_to(np.expand_dims(grid(expr.size), expr.axis), expr.operand.shape)
        return build.scatter(expr.size, [(Index(targets), operand)])

    def _taps(self, expr: model.Taps) -> Node:
        """Memories hold whole samples, oldest first; taps lists each element's lags, newest first."""
        lags = expr.last - expr.first + 1
        width = expr.size // lags
        places = grid(width, lags).T[::-1]
        past = build.window(FORWARD, expr.name, width, max(expr.first, 1), expr.last)
        if expr.first:
            return build.scatter(expr.size, [(Index(places), past)])
        present = self.signals[expr.name]
        return build.scatter(expr.size, [(Index(places[:-1]), past), (Index(places[-1]), present)])


def _multiply(a: Node, b: Node) -> Node:
    """Weights times taps: reorder the weights once, in place of the taps at every step."""
    weights, taps = (b, a) if a.varying else (a, b)
    if weights.varying or weights.size != taps.size or not _reorders_window(taps):
        return build.apply("mul", a, b)
    parts = [piece for part in taps.parts for piece in _by_lag(*part)]
    return build.scatter(
        taps.size, [(at, build.apply("mul", build.gather(weights, at), x)) for at, x in parts]
    )


def _reorders_window(node: Node) -> bool:
    return node.op is Op.SCATTER and any(x.op is Op.WINDOW and not at.contiguous for at, x in node.parts)


def _by_lag(index: Index, node: Node) -> list[tuple[Index, Node]]:
    lags = range(node.dims[1], node.dims[0] - 1, -1) if node.op is Op.WINDOW else range(0)
    if not 1 < len(lags) <= _MOST_LAGS_APART:
        return [(index, node)]
    rows = index.positions.reshape(len(lags), -1)
    return [
        (Index(row), build.window(node.name, node.label, len(row), lag, lag))
        for row, lag in zip(rows, lags, strict=True)
    ]
