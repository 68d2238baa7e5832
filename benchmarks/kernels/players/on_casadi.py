"""CasADi: one step as an SX or MX function, called in nested loops, compiled to C and called on buffers.

Its just-in-time compiler has only doubles, so it runs float32 cases in float64.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import casadi as ca
import numpy as np

from benchmarks.kernels import cells
from benchmarks.kernels.problem import KERNELS, Call, Offer, Problem

FAN_OUT = 10
JIT = {
    "jit": True,
    "compiler": "shell",
    "jit_options": {"flags": ["-O3", "-march=native", "-fno-math-errno"]},
}


class Arrays:
    """Signals are columns."""

    tanh = staticmethod(ca.tanh)
    join = staticmethod(ca.vcat)
    side_by_side = staticmethod(ca.hcat)
    times = staticmethod(ca.mtimes)

    @staticmethod
    def sigmoid(x: Any) -> Any:
        return 1 / (1 + ca.exp(-x))

    @staticmethod
    def split(x: Any, *sizes: int) -> list[Any]:
        return ca.vertsplit(x, [0, *accumulate(sizes)])

    @staticmethod
    def shaped(flat: Any, shape: Sequence[int]) -> Any:
        return ca.reshape(flat, shape[1], shape[0]).T if len(shape) == 2 else flat

    @staticmethod
    def by_delay(matrix: Any, lags: int) -> Any:
        return ca.hcat([matrix[:, lag::lags] for lag in range(lags)])


def versions() -> dict[str, str]:
    return {"casadi": ca.__version__}


def repeated(step: Any, count: int) -> Any:
    """(state, x, y, w) to (last state, results) over `count` steps.

    It nests calls as `mapaccum` does, but copies neither the weights nor the state for every step.
    """
    if count == 1:
        return step
    share, rest = divmod(count, FAN_OUT)
    pieces = [(repeated(step, share), share)] * FAN_OUT if share else []
    pieces += [(step, 1)] * rest
    widths = (1, count, count, 1)
    state, x, y, w = arguments = [ca.MX.sym("a", step.size1_in(i), width) for i, width in enumerate(widths)]
    edges, results = [0, *accumulate(length for _, length in pieces)], []
    for (piece, _), *data in zip(pieces, ca.horzsplit(x, edges), ca.horzsplit(y, edges), strict=True):
        state, result = piece(state, *data, w)
        results.append(result)
    return ca.Function(f"steps_{count}", arguments, [state, ca.hcat(results)])


class Forms:
    """Builders of one problem's kernels, from a step in scalars (SX) or in matrices (MX)."""

    def __init__(self, problem: Problem, symbols: Any) -> None:
        self.problem, self.symbols = problem, symbols
        case = problem.case
        self.n_state = sum(cells.outline(problem).state)
        self.data = [
            np.ascontiguousarray(cells.batch_major(problem, array), float)
            for array in cells.time_major(problem)
        ]
        self.w, self.v = (ca.MX.sym(name, problem.n_weights) for name in "wv")
        self.x, self.y = (ca.MX.sym("data", array.shape[-1], case.batch * case.steps) for array in self.data)

    def symbolic_step(self, loss: bool) -> tuple[list[Any], list[Any]]:
        """[state, x, y, w], and [the next state, the outputs or the loss] in their terms."""
        sizes = (self.n_state, self.x.size1(), self.y.size1(), self.w.size1())
        state, x, y, w = arguments = [self.symbols.sym("a", size) for size in sizes]
        cell = cells.build(Arrays, self.problem, w)
        following, emitted = cell.whole_step(Arrays, state, x)
        result = 0.5 * ca.sumsqr(ca.vcat(cell.errors(emitted, x, y))) if loss else cell.read(emitted, x)
        return arguments, [ca.vcat(following) if following else state, result]

    def outputs(self) -> Any:
        return self.run(ca.Function("step", *self.symbolic_step(loss=False)))

    def run(self, step: Any) -> Any:
        """The second result of `step` at every sample, side by side."""
        case = self.problem.case
        loop = repeated(step, case.steps)
        arguments = loop.mx_in()[1:]
        sequence = ca.Function("sequence", arguments, [loop(0, *arguments)[1]])
        batch = sequence if case.batch == 1 else sequence.map("batch", "serial", case.batch, [2], [])
        return batch(self.x, self.y, self.w)

    def loss(self) -> Any:
        return ca.sum2(self.run(ca.Function("step", *self.symbolic_step(loss=True))))

    def expressions(self, kernel: str) -> list[Any]:
        w, v = self.w, self.v
        match kernel:
            case "forward":
                return [self.loss()]
            case "simulate":
                return [self.outputs()]
            case "gradient":
                loss = self.loss()
                return [loss, ca.gradient(loss, w)]
            case "hvp":
                return [ca.jtimes(ca.gradient(self.loss(), w), w, v)]
            case "gnvp":
                outputs = ca.vec(self.outputs())
                return [ca.jtimes(outputs, w, ca.jtimes(outputs, w, v), True)]
        return [self.run(self.sensitivity_step())]

    def sensitivity_step(self) -> Any:
        """A step whose state also holds S^T, for S = F S + G, and whose result is the Jacobian's rows."""
        n, n_weights = self.n_state, self.problem.n_weights
        arguments, (following, output) = self.symbolic_step(loss=False)
        state, x, y, w = arguments
        both = ca.vertcat(following, output)
        slopes = ca.Function(
            "slopes", arguments, [following, ca.jacobian(both, state).T, ca.jacobian(both, w).T]
        )
        carry, x, y, w = (
            ca.MX.sym("a", size) for size in (n + n * n_weights, x.size1(), y.size1(), n_weights)
        )
        following, by_state, by_weights = slopes(carry[:n, 0], x, y, w)
        total = ca.densify(ca.reshape(carry[n:, 0], n_weights, n) @ by_state + by_weights)
        return ca.Function(
            "step", [carry, x, y, w], [ca.vertcat(following, ca.vec(total[:, :n])), total[:, n:]]
        )

    def build(self, kernel: str) -> Callable[[], Call]:
        expressions = [ca.densify(expression) for expression in self.expressions(kernel)]
        function = ca.Function(kernel, [self.w, self.v, self.x, self.y], expressions, JIT)
        weights, directions = self.problem.weights.astype(float), self.problem.directions.astype(float)
        w, v = weights[0].copy(), directions[0].copy()
        results = tuple(np.empty(math.prod(expression.shape)) for expression in expressions)
        buffer, evaluate = function.buffer()
        for i, argument in enumerate((w, v, *self.data)):
            buffer.set_arg(i, memoryview(argument))
        for i, result in enumerate(results):
            buffer.set_res(i, memoryview(result))
        fresh, rows = (v, directions) if kernel in ("hvp", "gnvp") else (w, weights)

        # `evaluate` holds bare pointers, so the call keeps what they point to.
        def call(i: int, _owners: Any = (function, buffer, w, v, self.data)) -> Any:
            fresh[:] = rows[i]
            evaluate()
            return results

        return lambda: call


def why_skip(problem: Problem, kernel: str, scalar: bool) -> str | None:
    n = problem.n_weights
    if kernel == "jacobian":
        if scalar:
            return "the Jacobian's code takes long to compile past 400 weights" if n > 400 else None
        return "slower than SX up to 400 weights" if n <= 400 else None
    if not scalar:
        return "slower than SX on small cells, and than JAX on large ones"
    if problem.case.batch >= 16:
        return "slower than JAX on batches, which it takes one sequence at a time"
    if kernel in ("forward", "simulate"):
        return "slower than JAX forwards past 120 weights" if n > 120 else None
    return "slower than JAX at gradients and products past 20 weights" if n > 20 else None


def offers(problem: Problem) -> Iterator[Offer]:
    for symbols in (ca.SX, ca.MX):
        forms = Forms(problem, symbols)
        for kernel in KERNELS:
            skip = why_skip(problem, kernel, symbols is ca.SX)
            yield Offer(kernel, symbols.__name__, partial(forms.build, kernel), skip)
