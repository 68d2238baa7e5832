"""Takes a learner and samples in physical units; gives predictions in those units, using only the past."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np

from rnngen.adaptive.learner import DivergenceError, Learner
from rnngen.runtime.arrays import Array
from rnngen.spec import model
from rnngen.spec.model import Expr, Spec


class Tracker:
    """Scales each signal by the range that it has covered so far.

    For a `series`, the input is the last known target. `kept` is all that must be saved with the learner.
    """

    def __init__(self, learner: Learner, kept: Mapping[str, Array]) -> None:
        self.learner, self.kept = learner, dict(kept)
        # Logistic outputs lie between 0 and 1.
        self._middle, self._reach = (0.5, 0.4) if _ends_in_logistic(learner.net.spec) else (0.0, 0.8)

    @classmethod
    def start(cls, learner: Learner, series: bool, scaled: bool) -> Tracker:
        net = learner.net
        kept = {"last": np.full(net.n_outputs, np.nan)} if series else {}
        if scaled:
            widths = {"u": net.n_inputs, "y": net.n_outputs}
            kept |= {name: np.full((2, width), np.nan) for name, width in widths.items()}
        return cls(learner, kept)

    def run(self, u: Array, y: Array) -> Array:
        """With scaling, an output is NaN until the sample after its first target."""
        if "last" in self.kept:
            u = self._held(y)
        if "y" not in self.kept:
            return self.learner.run(np.nan_to_num(u), y)
        (u_middle, u_unit), (y_middle, y_unit) = self._scales("u", u), self._scales("y", y)
        inputs = np.nan_to_num(self._scaled(u, u_middle[1:], u_unit[1:]), nan=self._middle)

        def physical(outputs: Array) -> Array:
            # Each sample's own target must not reach its prediction through the scale.
            result: Array = (outputs - self._middle) * y_unit[: len(outputs)] + y_middle[: len(outputs)]
            return result

        try:
            return physical(self.learner.run(inputs, self._scaled(y, y_middle[1:], y_unit[1:])))
        except DivergenceError as error:
            error.outputs = physical(error.outputs)
            raise

    def _held(self, y: Array) -> Array:
        past = np.vstack([self.kept["last"], y])
        known = np.where(np.isnan(past), 0, np.arange(len(past))[:, None])
        past = np.take_along_axis(past, np.maximum.accumulate(known), axis=0)
        self.kept["last"] = past[-1].copy()
        return past[:-1]

    def _scales(self, name: str, x: Array) -> tuple[Array, Array]:
        """The range's middle and the unit of the scaled signal: before the first sample, and after each."""
        low = np.fmin.accumulate(np.vstack([self.kept[name][0], x]))
        high = np.fmax.accumulate(np.vstack([self.kept[name][1], x]))
        self.kept[name] = np.array([low[-1], high[-1]])
        return low / 2 + high / 2, (high / 2 - low / 2) / self._reach

    def _scaled(self, x: Array, middle: Array, unit: Array) -> Array:
        result: Array = (x - middle) / np.where(unit > 0, unit, 1) + self._middle
        return result


def _ends_in_logistic(spec: Spec) -> bool:
    """Whether a sigmoid reaches an output through nothing but sums and plain factors."""
    equations = {equation.name: equation.value for equation in spec.equations}

    @cache
    def logistic(x: Expr) -> bool:
        match x:
            case model.Name():
                return x.name in equations and logistic(equations[x.name])
            case model.Select() | model.Reshape():
                return logistic(x.operand)
            case model.Concat() | model.Call(function="add"):
                return any(map(logistic, x.operands))
            case model.Call(function="mul"):
                signals = [a for a in x.operands if not isinstance(a, model.Name) or a.name in equations]
                return bool(signals) and all(logistic(a) or isinstance(a, model.Number) for a in signals)
        return isinstance(x, model.Call) and x.function == "sigmoid"

    return any(logistic(equations[name]) for name in spec.outputs)
