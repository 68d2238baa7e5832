"""The self-test's inputs, and the oracle's answers with a tolerance for each.

A tolerance follows from the model: it is a multiple of how far the answer moves when the weights and inputs
move by their own rounding. A run ends where that would pass a wrong answer, as it soon does in chaos.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from rnngen.codegen.tree import ConstantArray
from rnngen.codegen.weights import constant_array
from rnngen.errors import DataError
from rnngen.export.learning import Learning
from rnngen.export.recursion import learned_outputs
from rnngen.export.source import Sources
from rnngen.oracle import Problem
from rnngen.oracle.interpreter import step_jacobian
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.system import Scaling, System

STEPS, _LEARNING_STEPS, _FREE_STEPS = 80, 32, 8
_TRIALS, _MARGIN = 2, 100
_LOOSEST = 1e-2  # a tolerance, as a share of the output's size


@dataclass(frozen=True)
class Check:
    """A function's expected results, as `rows` of as many columns as there are tolerances."""

    name: str
    rows: int
    expected: ConstantArray
    tolerance: ConstantArray


class Reference:
    """`u` is in the network's units. `checks` and `signals` are in physical units."""

    def __init__(self, sources: Sources, u: Array) -> None:
        model, dtype, learning = sources.model, sources.dtype, sources.learning
        self._model, self._dtype, self._epsilon = model, dtype, float(np.finfo(dtype).eps)
        self._faint = sources.faint
        self._u, inputs = self._rounded(u, model.input_scaling)
        self.checks = {"step": self._outputs("step", _simulate)}
        steps = self.checks["step"].rows
        self._u = self._u[:steps]
        self.signals = [constant_array("inputs", inputs[:steps], dtype)]
        # A state with no zeros reaches the far end of a long delay line at once. It may be out of bounds.
        with suppress(DataError):
            moved = (np.arange(model.spec.n_state) * 37 % 64 + 1) / 256
            self.checks["history"] = self._outputs(
                "history", lambda m, u: _simulate(replace(m, state=m.state + moved), u)
            )
        if any(model.spec.delays):
            self.checks["dead_time"] = self._outputs("dead_time", _after_dead_time)
        if sources.reads_targets or learning:
            y, physical = self._targets()
            self.signals.append(constant_array("targets", physical, dtype))
        if sources.reads_targets:
            self.checks["measured"] = self._outputs("measured", lambda m, u: _simulate(m, u, y))
        if learning:
            self._learn(learning, y)
        if sources.jacobians:
            self._jacobians()

    def _rounded(self, inner: Array, scaling: Scaling) -> tuple[Array, Array]:
        """The signal as the C will get it: in the network's units, and in physical units."""
        with np.errstate(over="ignore"):
            physical = scaling.to_physical(inner).astype(self._dtype).astype(np.float64)
        return scaling.to_inner(physical), physical

    def _targets(self) -> tuple[Array, Array]:
        """Near the outputs, with a few missing."""
        y = _simulate(self._model, self._u)
        y = y + (0.3 * np.abs(y).max(axis=0) + y.std(axis=0)) * np.cos(np.arange(len(y)) / 5)[:, None]
        y.flat[6::11] = np.nan
        return self._rounded(y, self._model.output_scaling)

    def _nearby(self) -> Iterator[tuple[System, Array]]:
        """The model and the inputs in float64: first as they are, then moved by a rounding."""
        model, random = self._model, np.random.default_rng(0)
        network = Network(model.spec, np.dtype(np.float64))
        for size in (0.0, *[self._epsilon] * _TRIALS):
            w, state, u = (
                x.astype(np.float64) * (1 + size * random.choice([-1.0, 1.0], x.shape))
                for x in (model.w, model.state, self._u)
            )
            yield replace(model, network=network, w=w, state=state), u

    def _outputs(self, name: str, run: Callable[[System, Array], Array]) -> Check:
        exact, *others = (run(model, u) for model, u in self._nearby())
        scaling = self._model.output_scaling
        with np.errstate(all="ignore"):
            size = np.maximum.accumulate(np.abs(exact))
            moved = np.maximum.accumulate(np.max(np.abs(np.array(others) - exact), axis=0))
            # Where terms cancel, an output is far smaller than they are.
            typical = np.maximum(size, size.max(axis=1, keepdims=True) if self._model.spec.physical else 1)
            sound = (_MARGIN * moved <= _LOOSEST * typical) & (size < np.sqrt(np.finfo(self._dtype).max))
        rows = int(np.logical_and.accumulate(sound.all(axis=1)).sum())
        if not rows:
            raise DataError(
                f"the self-test has no reference for {name}: the model's first output for the test inputs is "
                f"{scaling.to_physical(exact[0])}, or is lost to rounding. Give typical inputs as u."
            )
        expected = scaling.to_physical(exact[:rows])
        inner = _MARGIN * (
            moved[rows - 1] + self._epsilon * np.maximum(size, typical / 10)[rows - 1] + self._faint
        )
        tolerance = inner * np.abs(scaling.scale) + 2 * self._epsilon * np.abs(expected).max(axis=0)
        return self._check(name, expected, tolerance)

    def _learn(self, learning: Learning, y: Array) -> None:
        """It learns from `taught` samples. With no more targets, the rest is a free run."""
        y = y[: _LEARNING_STEPS + _FREE_STEPS].copy()
        y[_LEARNING_STEPS:] = np.nan
        check = self._outputs("learn", lambda m, u: learned_outputs(m, learning.settings, u[: len(y)], y))
        self.checks["learn"], self.taught = check, min(check.rows, _LEARNING_STEPS)

    def _jacobians(self) -> None:
        """Weighted sums of the rows of [A B; C D]: every element counts, and the table is small."""
        model = self._model
        n, last = model.spec.n_state, len(self._u) - 1
        columns = np.concatenate([np.ones(n), 1 / model.input_scaling.scale])
        rows = np.concatenate([np.ones(n), model.output_scaling.scale])
        weights = 1.5 + np.cos(np.arange(len(columns)))
        self.signals.append(constant_array("column_weights", weights / columns, self._dtype))
        for at in (min(last, 20), last, min(last, 3), 0):
            exact, *others = (_linearised(near, u, at) * weights for near, u in self._nearby())
            if np.isfinite([exact, *others]).all():
                break
        else:
            raise DataError("the Jacobians are not finite at the test inputs. Give typical inputs as u.")
        self.linearised_at = at
        moved = np.abs(np.array(others) - exact).max(axis=0).sum(axis=1)
        size = np.abs(exact).sum(axis=1)
        tolerance = _MARGIN * (
            moved + self._epsilon * np.maximum(size, size.max() * (not model.spec.physical))
        )
        self.checks["jacobians"] = self._check(
            "jacobians", (rows * exact.sum(axis=1))[None], np.abs(rows) * tolerance
        )

    def _check(self, name: str, expected: Array, tolerance: Array) -> Check:
        least = 2 * float(np.finfo(self._dtype).tiny)
        return Check(
            name,
            len(expected),
            constant_array(f"expected_{name}", expected, self._dtype),
            constant_array(f"tolerance_{name}", np.maximum(tolerance, least), self._dtype),
        )


def _simulate(model: System, u: Array, y: Array | None = None) -> Array:
    return Problem(model.spec, u, y, state=model.state).simulate(model.w).outputs


def _after_dead_time(model: System, u: Array) -> Array:
    """A run whose delay lines hold u already, over and over. A short run would not see its own inputs."""
    spec = model.spec
    lines = (u[np.arange(-delay, 0) % len(u), column] for column, delay in enumerate(spec.delays))
    return _simulate(replace(model, state=np.concatenate([model.state[: spec.n_undelayed_state], *lines])), u)


def _linearised(model: System, u: Array, at: int) -> Array:
    """[A B; C D] after `at` steps."""
    state = Problem(model.spec, u[:at], state=model.state).simulate(model.w).state[0] if at else model.state
    return step_jacobian(model.spec, model.w, state, u[at])
