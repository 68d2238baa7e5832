"""Each cell as a person would write it for speed, once, over an array namespace `xp` that every peer has.

A writer builds a `Cell` from the namespace, the parameters and the sizes. Nothing here reads a spec's
equations, so agreement with rnngen is an independent check.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import add
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.kernels.problem import Problem

Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Cell:
    """Only `step` runs in the time loop.

    `drive(x)` projects the inputs, to an array or to a list of them. `step(state, drive)` gives the next
    state, whose parts have the sizes `state`, and a vector to emit. `read(emitted, x)` gives the outputs.
    With no state there is no loop, and the drive is emitted. `fused()` names PyTorch's operator for the
    loop and gives its parameters.

    `x` is `inputs(u, y)`, which is worked out once, untimed. The loss is half the sum of the squares of the
    output errors and of `more_errors(emitted, x, y)`.
    """

    drive: Callable[[Any], Any]
    read: Callable[[Any, Any], Any]
    state: tuple[int, ...] = ()
    step: Callable[[list[Any], Any], tuple[list[Any], Any]] | None = None
    fused: Callable[[], tuple[str, list[Any]]] | None = None
    inputs: Callable[[np.ndarray, np.ndarray], np.ndarray] = lambda u, y: u
    more_errors: Callable[[Any, Any, Any], list[Any]] = lambda emitted, x, y: []
    teacher_forced: bool = False

    def errors(self, emitted: Any, x: Any, y: Any) -> list[Any]:
        return [self.read(emitted, x) - y, *self.more_errors(emitted, x, y)]

    def whole_step(self, xp: Any, state: Any, x: Any) -> tuple[list[Any], Any]:
        """From the state as one vector to the next state's parts and what is emitted; nothing is hoisted."""
        following, emitted = [], self.drive(x)
        if self.step:
            following, emitted = self.step(xp.split(state, *self.state), emitted)
        return following, emitted


class LastAxis:
    """The namespace, where a signal's elements lie along the last axis. Subclasses fill in their library."""

    tanh = staticmethod(np.tanh)
    join = side_by_side = staticmethod(lambda parts: np.concatenate(parts, axis=-1))
    sigmoid = staticmethod(lambda x: 1 / (1 + np.exp(-x)))
    times = staticmethod(lambda matrix, x: x @ matrix.T)

    @staticmethod
    def split(x: Any, *sizes: int) -> list[Any]:
        return [x[..., start:end] for start, end in pairwise([0, *accumulate(sizes)])]

    @staticmethod
    def shaped(flat: Any, shape: Sequence[int]) -> Any:
        return flat.reshape(shape)

    @staticmethod
    def by_delay(matrix: Any, lags: int) -> Any:
        """Columns in the order of `taps`, regrouped so that a delay line shifts by whole vectors."""
        return matrix.reshape(len(matrix), -1, lags).swapaxes(1, 2).reshape(matrix.shape)


def affine(xp: Any, matrix: Any, bias: Any = None) -> Callable[..., Any]:
    """x to matrix @ x + bias. The bias is the matrix's last column unless it is given."""
    if bias is None:
        matrix, bias = matrix[:, :-1], xp.shaped(matrix[:, -1], matrix.shape[:1])
    return lambda x, *_: xp.times(matrix, x) + bias


def each(*projections: Callable[..., Any]) -> Callable[[Any], list[Any]]:
    """A drive in separate arrays, which XLA reads in a loop much faster than slices of one."""
    return lambda x: [project(x) for project in projections]


def gate_by_gate(xp: Any, matrix: Any, bias: Any, nh: int) -> Callable[[Any], list[Any]]:
    gates = [slice(start, start + nh) for start in range(0, matrix.shape[0], nh)]
    return each(*(affine(xp, matrix[gate, :], bias[gate]) for gate in gates))


def emitted_itself(emitted: Any, x: Any) -> Any:
    return emitted


def push(xp: Any, line: Any, newest: Any, size: int, lags: int) -> Any:
    return newest if lags == 1 else xp.join([newest, head(xp, line, size * (lags - 1), size * lags)])


def taps(signal: np.ndarray, first: int, last: int) -> np.ndarray:
    """Each column of a (batch, steps, columns) array at the delays first..last."""
    batch, steps, _ = signal.shape
    padded = np.pad(signal, [(0, 0), (last, 0), (0, 0)])
    delayed = [padded[:, last - delay : last - delay + steps] for delay in range(first, last + 1)]
    return np.stack(delayed, axis=-1).reshape(batch, steps, -1)


def head(xp: Any, x: Any, count: int, size: int) -> Any:
    return x if count == size else xp.split(x, count, size - count)[0]


def elman(xp: Any, p: Any, n: Sizes, read: Callable[..., Any]) -> Cell:
    feedback = xp.by_delay(p.A, n["lags"])

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        z = xp.tanh(xp.times(feedback, state[0]) + drive)
        return [push(xp, state[0], z, n["nh"], n["lags"])], z

    def fused() -> tuple[str, list[Any]]:
        return "rnn_tanh", [p.B[:, :-1], p.A, p.B[:, -1], p.B.new_zeros(n["nh"])]

    return Cell(affine(xp, p.B), read, (n["nh"] * n["lags"],), step, fused if n["lags"] == 1 else None)


def grnn(xp: Any, p: Any, n: Sizes) -> Cell:
    return elman(xp, p, n, affine(xp, p.C))


def frnn(xp: Any, p: Any, n: Sizes) -> Cell:
    return elman(xp, p, n, lambda z, x: head(xp, z, n["ny"], n["nh"]))


def lrnn(xp: Any, p: Any, n: Sizes) -> Cell:
    gains = [xp.shaped(p.A[:, lag], (n["nh"],)) for lag in range(n["lags"])]

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        z = xp.tanh(sum((gain * past for gain, past in zip(gains, state, strict=True)), drive))
        return [z, *state[:-1]], z

    return Cell(affine(xp, p.B), affine(xp, p.C), (n["nh"],) * n["lags"], step)


def ofrnn(xp: Any, p: Any, n: Sizes) -> Cell:
    feedback, read = xp.by_delay(p.A, n["lags"]), affine(xp, p.C)

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        y = read(xp.tanh(xp.times(feedback, state[0]) + drive))
        return [push(xp, state[0], y, n["ny"], n["lags"])], y

    return Cell(affine(xp, p.B), emitted_itself, (n["ny"] * n["lags"],), step)


def narx(xp: Any, p: Any, n: Sizes) -> Cell:
    return replace(ofrnn(xp, p, n), inputs=lambda u, y: taps(u, 0, n["lags"]))


def narx_teacher(xp: Any, p: Any, n: Sizes) -> Cell:
    hidden = affine(xp, xp.side_by_side([p.A, p.B]))

    def inputs(u: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.dstack([taps(y, 1, n["lags"]), taps(u, 0, n["lags"])])

    return Cell(lambda x: xp.tanh(hidden(x)), affine(xp, p.C), inputs=inputs, teacher_forced=True)


def fir(xp: Any, p: Any, n: Sizes) -> Cell:
    scaled = p.gain * p.w
    return Cell(
        lambda x: p.amplitude * xp.sigmoid(xp.times(scaled, x)),
        emitted_itself,
        inputs=lambda u, y: taps(u, 0, n["lags"] - 1),
    )


def gated_layer(p: Any) -> list[Any]:
    return [getattr(p, f"{name}[0]") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]


def lstm(xp: Any, p: Any, n: Sizes) -> Cell:
    layer = from_input, from_state, input_bias, state_bias = gated_layer(p)

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        h, c = state
        i, f, g, o = map(add, xp.split(xp.times(from_state, h), *[n["nh"]] * 4), drive)
        c = xp.sigmoid(f) * c + xp.sigmoid(i) * xp.tanh(g)
        h = xp.sigmoid(o) * xp.tanh(c)
        return [h, c], h

    drive = gate_by_gate(xp, from_input, input_bias + state_bias, n["nh"])
    return Cell(
        drive, affine(xp, p.weight_out, p.bias_out), (n["nh"], n["nh"]), step, lambda: ("lstm", layer)
    )


def gru(xp: Any, p: Any, n: Sizes) -> Cell:
    layer = from_input, from_state, input_bias, state_bias = gated_layer(p)
    recurrent, thirds = affine(xp, from_state, state_bias), [n["nh"]] * 3

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        (h,) = state
        a, b = drive, xp.split(recurrent(h), *thirds)
        candidate = xp.tanh(a[2] + xp.sigmoid(a[0] + b[0]) * b[2])
        h = candidate + xp.sigmoid(a[1] + b[1]) * (h - candidate)
        return [h], h

    drive = gate_by_gate(xp, from_input, input_bias, n["nh"])
    return Cell(drive, affine(xp, p.weight_out, p.bias_out), (n["nh"],), step, lambda: ("gru", layer))


def linear(xp: Any, p: Any, n: Sizes) -> Cell:
    direct = affine(xp, p.D, p.d)

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        return [xp.times(p.A, state[0]) + drive], state[0]

    return Cell(affine(xp, p.B, p.b), lambda x, u: xp.times(p.C, x) + direct(u), (n["nx"],), step)


def statespace(xp: Any, p: Any, n: Sizes) -> Cell:
    nx = n["nx"]
    to_state, to_hidden, direct = affine(xp, p.B, p.b), affine(xp, p.W[:, nx:]), affine(xp, p.D, p.d)
    sense, advance, show = p.W[:, :nx], xp.side_by_side([p.A, p.F]), xp.side_by_side([p.C, p.G])

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        (x,), (into_state, into_hidden) = state, drive
        both = xp.join([x, xp.tanh(xp.times(sense, x) + into_hidden)])
        return [xp.times(advance, both) + into_state], both

    return Cell(each(to_state, to_hidden), lambda both, u: xp.times(show, both) + direct(u), (nx,), step)


def parallel(xp: Any, p: Any, n: Sizes) -> Cell:
    nh, ny, modules = n["nh"], n["ny"], range(n["modules"])
    scaled = [getattr(p, f"gain[{m}]") * getattr(p, f"W[{m}]") for m in modules]
    projection = each(*(affine(xp, matrix[:, :-nh]) for matrix in scaled))
    feedback, widths = [matrix[:, -nh:] for matrix in scaled], (nh,) * len(modules)

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        state = [xp.tanh(xp.times(feedback[m], state[m]) + drive[m]) for m in modules]
        return state, xp.join([head(xp, z, ny, nh) for z in state])

    def read(heads: Any, x: Any) -> Any:
        return sum(p.c[m] * part for m, part in enumerate(xp.split(heads, *[ny] * len(modules))))

    return Cell(projection, read, widths, step, inputs=lambda u, y: taps(u, 0, n["lags"] - 1))


def prnn(xp: Any, p: Any, n: Sizes) -> Cell:
    nh, ny, lags, post, count = n["nh"], n["ny"], n["lags"], n["post"], n["modules"]
    scaled, phi = p.gain * p.W, xp.tanh if n["bipolar"] else xp.sigmoid
    project, feedback = affine(xp, scaled[:, :-nh]), scaled[:, -nh:]
    correction = affine(xp, xp.by_delay(p.F[:, :-1], post), xp.shaped(p.F[:, -1], (ny,)))

    def inputs(u: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each module's samples; then, from the second module on, what it predicts and its error's scale."""
        windows = [taps(u, m, m + lags - 1) for m in range(count)]
        aims = [taps(u, m - 1, m - 1) for m in range(1, count)]
        scales = [0.9 ** (m / 2) * taps(np.ones_like(u), m - 1, m - 1) for m in range(1, count)]
        return np.dstack([*windows, *aims, *scales])

    def parts(x: Any) -> list[Any]:
        return xp.split(x, *[ny * lags] * count, *[ny * (count - 1)] * 2)

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        (*z, line), heads = state, []
        for m in reversed(range(count)):
            heard = xp.join([heads[0], xp.split(z[m], ny, nh - ny)[1]]) if heads else z[m]
            z[m] = phi(xp.times(feedback, heard) + drive[m])
            heads.insert(0, head(xp, z[m], ny, nh))
        line = push(xp, line, heads[0], ny, post)
        return [*z, line], xp.join([*heads, line])

    def unpacked(emitted: Any) -> list[Any]:
        return xp.split(emitted, ny, ny * (count - 1), ny * post)

    def read(emitted: Any, x: Any) -> Any:
        first, _, line = unpacked(emitted)
        return first + correction(line)

    def more_errors(emitted: Any, x: Any, y: Any) -> list[Any]:
        (first, others, _), (aims, scales) = unpacked(emitted), parts(x)[count:]
        return [first - y, scales * (others - aims)]

    return Cell(
        lambda x: [project(window) for window in parts(x)[:count]],
        read,
        (*[nh] * count, ny * post),
        step,
        inputs=inputs,
        more_errors=more_errors,
    )


def mgu(xp: Any, p: Any, n: Sizes) -> Cell:
    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        (h,), (to_gate, to_candidate) = state, drive
        f = xp.sigmoid(xp.times(p.Wf, h) + to_gate)
        h = h + f * (xp.tanh(xp.times(p.Wc, f * h) + to_candidate) - h)
        return [h], h

    return Cell(each(affine(xp, p.Bf), affine(xp, p.Bc)), affine(xp, p.C), (n["nh"],), step)


def antisymmetric(xp: Any, p: Any, n: Sizes) -> Cell:
    rotation = p.W - p.W.T

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        (h,) = state
        h = h + 0.1 * xp.tanh(xp.times(rotation, h) - 0.3 * h + drive)
        return [h], h

    return Cell(affine(xp, p.B), affine(xp, p.C), (n["nh"],), step)


def oscillators(xp: Any, p: Any, n: Sizes) -> Cell:
    dt = 0.5 * xp.sigmoid(p.rate)

    def step(state: list[Any], drive: Any) -> tuple[list[Any], Any]:
        position, velocity = state
        force = xp.tanh(p.a * position + p.b * velocity + drive)
        velocity = velocity + dt * (force - position - velocity)
        position = position + dt * velocity
        return [position, velocity], position

    return Cell(affine(xp, p.B), affine(xp, p.C), (n["nh"], n["nh"]), step)


BUILT_IN = (fir, frnn, grnn, gru, linear, lrnn, lstm, narx, narx_teacher, ofrnn, parallel, prnn, statespace)
WRITERS = {writer.__name__: writer for writer in (*BUILT_IN, antisymmetric, mgu, oscillators)}


def build(xp: Any, problem: Problem, w: Any) -> Cell:
    """The problem's cell at the flat weights `w`."""
    shapes = problem.shapes
    flat = dict(zip(shapes, xp.split(w, *map(math.prod, shapes.values())), strict=True))
    p = SimpleNamespace(**{name: xp.shaped(flat[name], shape) for name, shape in shapes.items()})
    return WRITERS[problem.case.cell](xp, p, problem.case.sizes)


def outline(problem: Problem) -> Cell:
    """The cell in NumPy, to ask what it has."""
    return build(LastAxis, problem, problem.weights[0])


def time_major(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The cell's inputs and targets, as (steps, batch, columns), or (steps, columns) for one sequence."""
    x, y = outline(problem).inputs(problem.u, problem.y), problem.y
    return tuple(np.ascontiguousarray(a.swapaxes(0, 1) if len(a) > 1 else a[0]) for a in (x, y))


def batch_major(problem: Problem, array: Any) -> np.ndarray:
    return np.asarray(array).swapaxes(0, 1) if problem.case.batch > 1 else np.asarray(array)
