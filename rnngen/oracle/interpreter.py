"""Evaluates a spec one step at a time over hyper-dual numbers, which carry exact derivatives."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

import numpy as np

from rnngen.oracle.hyperdual import Array, HyperDual, bilinear, choose, jointly_linear, linear
from rnngen.oracle.primitives import PRIMITIVES
from rnngen.spec import model
from rnngen.spec.graph import operands_of, topological_order
from rnngen.spec.model import Expr, Shape, Spec

_DIRECTIONS_AT_ONCE = 512


class Interpreter:
    """Runs sequences side by side. `weights` and `state` are flat, as single rows."""

    def __init__(self, spec: Spec, weights: HyperDual, state: HyperDual) -> None:
        self._spec = spec
        self._dtype = weights.x.dtype
        self._definitions = {equation.name: equation.value for equation in spec.equations}
        self._given: dict[str, HyperDual] = {}
        self._targets: dict[str, Array] = {}
        self._values: dict[Expr, HyperDual] = {}

        for name, span in spans({p.name: p.size for p in spec.parameters}).items():
            self._given[name] = _columns(weights, span)
        # Each delay line is one row, oldest value first.
        lines = spans({memory.name: memory.n_state for memory in spec.memories})
        self._past = {name: _columns(state, span) for name, span in lines.items()}

        self._varying: dict[Expr, Sequence[Expr]] = {}
        for node in topological_order([*self._definitions.values(), *spec.losses.values()], self._operands):
            reads_signal = isinstance(node, model.Taps | model.Target) or (
                isinstance(node, model.Name) and node.name in spec.inputs
            )
            operands = self._operands(node)
            if reads_signal or any(operand in self._varying for operand in operands):
                self._varying[node] = operands
            else:
                self._values[node] = self._evaluate(node, operands)

    def step(self, u: Array, target: Array, weight: Array) -> tuple[HyperDual, HyperDual]:
        """The outputs and the weighted loss of one sample of each sequence."""
        y = self.advance(HyperDual(u[None, :, None, :]), target)
        weight = weight[None, :, None, :]
        terms = [self._loss(name, weight[..., span]) for name, span in spans(self._spec.outputs).items()]
        return y, _sum(_concat(terms), (2, 3))

    def advance(self, u: HyperDual, target: Array) -> HyperDual:
        """The outputs alone, for inputs that may carry derivatives too."""
        self._given.update({name: _columns(u, span) for name, span in spans(self._spec.inputs).items()})
        self._targets = {name: target[None, :, None, s] for name, s in spans(self._spec.outputs).items()}
        for node, operands in self._varying.items():
            self._values[node] = self._evaluate(node, operands)
        for memory in self._spec.memories:
            kept = [_columns(self._past[memory.name], slice(memory.size, None))] if memory.depth > 1 else []
            self._past[memory.name] = _concat([*kept, self._signal(memory.name)])
        return _concat([self._signal(name) for name in self._spec.outputs])

    def carried(self) -> HyperDual:
        """The flat state, with its derivatives."""
        values = list(self._past.values())
        return _concat(values) if values else HyperDual(np.zeros((1, 1, 1, 0), self._dtype))

    def _loss(self, name: str, weight: Array) -> HyperDual:
        multiply = PRIMITIVES["mul"]
        if name in self._spec.losses:
            expression = self._spec.losses[name]
            term = self._values[expression]
            if expression.shape != (self._spec.outputs[name],):
                term, weight = _sum(term, (2, 3)), weight.min(axis=3, keepdims=True)
        else:
            error = PRIMITIVES["sub"](self._signal(name), self._target(name))
            term, weight = multiply(error, error), weight / 2
        return choose(weight == 0, HyperDual(np.zeros_like(weight)), multiply(term, HyperDual(weight)))

    def _signal(self, name: str) -> HyperDual:
        return self._values[self._definitions[name]] if name in self._definitions else self._given[name]

    def _target(self, name: str) -> HyperDual:
        target = self._targets[name]
        return choose(np.isnan(target), self._signal(name), HyperDual(target))

    def _operands(self, node: Expr) -> Sequence[Expr]:
        """What the node needs from the same step."""
        match node:
            case model.Name(name=name) | model.Target(name=name) | model.Taps(name=name, first=0):
                return [self._definitions[name]] if name in self._definitions else []
        return operands_of(node)

    def _evaluate(self, node: Expr, needed: Sequence[Expr]) -> HyperDual:
        operands = [self._values[operand] for operand in needed]
        match node:
            case model.Number():
                return HyperDual(np.full((1, 1, *_plane(node.shape)), node.value, self._dtype))
            case model.Call():
                return _broadcast(PRIMITIVES[node.function](*operands), node.shape)
            case model.Name():
                result = self._signal(node.name)
            case model.Target():
                result = self._target(node.name)
            case model.Taps():
                result = self._taps(node)
            case model.Product():
                left, right = operands
                right = _transpose(right) if len(node.right.shape) == 1 else right
                result = bilinear(_matmul, left, right)
            case model.Transpose():
                result = _transpose(operands[0])
            case model.Select():
                rows, columns = map(_slice, (range(1), range(1), *node.ranges)[-2:])
                result = linear(lambda part: part[:, :, rows, columns], operands[0])
            case model.Reshape():
                result = operands[0]
            case model.Concat():
                result = _concat(operands)
            case model.Sum():
                rank = len(node.operand.shape)
                result = _sum(operands[0], (2, 3) if node.axis is None else (4 - rank + node.axis % rank,))
            case _:
                raise TypeError(f"unknown expression {type(node).__name__}")
        return _reshape(result, node.shape)

    def _taps(self, node: model.Taps) -> HyperDual:
        past, lags = self._past[node.name], node.last - node.first + 1
        width, end = node.size // lags, past.x.shape[3]
        window = _columns(past, slice(end - node.last * width, end - max(node.first - 1, 0) * width))
        if lags == 1:
            return window
        oldest_first = _reshape(
            window if node.first else _concat([window, self._signal(node.name)]), (lags, width)
        )
        return _transpose(linear(lambda part: part[:, :, ::-1], oldest_first))


def spans(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Where each name lies when they are laid end to end."""
    ends = accumulate(sizes.values())
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def _plane(shape: Shape) -> Shape:
    return (1, 1, *shape)[-2:]


def _slice(picks: range) -> slice:
    return slice(picks.start, picks.stop if picks.stop >= 0 else None, picks.step)


def _columns(z: HyperDual, span: slice) -> HyperDual:
    return linear(lambda part: part[..., span], z)


def _reshape(z: HyperDual, shape: Shape) -> HyperDual:
    plane = _plane(shape)
    return z if z.x.shape[2:] == plane else linear(lambda part: part.reshape(part.shape[:2] + plane), z)


def _broadcast(z: HyperDual, shape: Shape) -> HyperDual:
    plane = _plane(shape)
    if all(part is None or part.shape[2:] == plane for part in z):
        return z
    return linear(lambda part: np.broadcast_to(part, part.shape[:2] + plane), z)


def _transpose(z: HyperDual) -> HyperDual:
    return linear(lambda part: part.swapaxes(2, 3), z)


def _sum(z: HyperDual, axes: tuple[int, ...]) -> HyperDual:
    return linear(lambda part: part.sum(axis=axes, keepdims=True), z)


def _concat(operands: Sequence[HyperDual]) -> HyperDual:
    def join(parts: list[Array]) -> Array:
        sizes = [math.prod(part.shape[2:]) for part in parts]
        lead = max(part.shape[0] for part in parts), max(part.shape[1] for part in parts)
        result = np.empty((*lead, 1, sum(sizes)), parts[0].dtype)
        start = 0
        for part, size in zip(parts, sizes, strict=True):
            result[..., start : start + size] = part.reshape(*part.shape[:2], 1, size)
            start += size
        return result

    return _reshape(operands[0], (-1,)) if len(operands) == 1 else jointly_linear(join, operands)


def _matmul(left: Array, right: Array) -> Array:
    # One matrix for all sequences: a single product with their vectors as columns is much quicker.
    if left.shape[:2] == (1, 1) and right.shape[3] == 1:
        result: Array = (right.reshape(-1, right.shape[2]) @ left[0, 0].T).reshape(*right.shape[:2], -1, 1)
    elif left.shape[1] == 1 and right.shape[3] == 1:
        result = (left @ right.swapaxes(1, 3)).swapaxes(1, 3)
    else:
        result = left @ right
    return result


def step_jacobian(spec: Spec, w: Array, state: Array, u: Array) -> Array:
    """[A B; C D] of one free-running step, in float64."""
    point, columns = np.concatenate([state, u], dtype=np.float64)[None, None, None], []
    # Every signal is held once for each direction, so a large state takes its directions in turns.
    for first in range(0, point.size, _DIRECTIONS_AT_ONCE):
        directions = np.eye(min(_DIRECTIONS_AT_ONCE, point.size - first), point.size, first)
        both = HyperDual(point, directions[:, None, None])
        with np.errstate(all="ignore"):
            run = Interpreter(spec, HyperDual(w[None, None, None]), _columns(both, slice(len(state))))
            y = run.advance(_columns(both, slice(len(state), None)), np.full((1, spec.n_outputs), np.nan))
        end = _concat([run.carried(), y])
        columns.append(np.zeros((len(directions), end.x.size)) if end.a is None else end.a[:, 0, 0])
    return np.vstack([np.zeros((0, spec.n_state + spec.n_outputs)), *columns]).T
