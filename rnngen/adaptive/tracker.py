"""`adapt`: takes a network or a trained model; gives a tracker, a learner that works in physical units."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from math import inf
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from rnngen.adaptive import saving
from rnngen.adaptive.learner import DivergenceError, Learner, checked_rows, online, require_samples
from rnngen.adaptive.settings import DEFAULTS
from rnngen.adaptive.signals import Signals
from rnngen.codegen.learner.plan import free_count
from rnngen.errors import DataError, OptionError
from rnngen.files import PathLike
from rnngen.locks import fork_safe_lock
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.network import Network
from rnngen.spec import model
from rnngen.spec.model import Expr, Spec

if TYPE_CHECKING:
    from rnngen.fitting.model import Model

_FLOAT64 = np.dtype(np.float64)
_MOST_FILTERED_WEIGHTS = 1000
_WILD = 3.0


def adapt(
    source: Network | Model,
    method: str | None = None,
    *,
    series: bool = False,
    scale: bool = True,
    wild: float | None = None,
    seed: int = 0,
    **options: Any,
) -> Tracker:
    """A tracker that starts from a network's `init(seed)`, or from a model's weights, state and scaling.

    The input of a `series` is its last target. `method` and `options` are those of `online`.
    """
    trained = None if isinstance(source, Network) else _trained(source)
    net = source if isinstance(source, Network) else source.network
    if series and net.n_inputs != net.n_outputs:
        raise OptionError(f"a series needs as many inputs as outputs, not {net.n_inputs} and {net.n_outputs}")
    if wild is None:
        wild = _WILD if scale else inf
    if not isinstance(wild, Real) or not wild > 0:
        raise OptionError(f"wild must be above zero, or inf to take every sample, not {wild!r}")
    ranged = scale and not net.spec.physical and not trained
    method, options = _with_defaults(net.spec, method, options, ranged, trained is not None)
    learner = online(net, trained.w if trained else net.init(seed), method, **options)
    # A series' inputs have been judged as targets. Those of a model or of physical equations need no range.
    u = Signals.start(net.n_inputs, float(wild) if ranged and not series else inf, pulses=True)
    y = Signals.start(net.n_outputs, float(wild))
    if trained:
        learner.state = trained.state
        for signals, scaling in ((u, trained.input_scaling), (y, trained.output_scaling)):
            signals.fix(scaling.offset, scaling.scale)
    elif not ranged:
        u.fix(0, 1)
        y.fix(0, 1)
    return Tracker(learner, u, y, series)


def _trained(source: object) -> Model:
    from rnngen.fitting.model import Model

    if not isinstance(source, Model):
        raise OptionError(
            f"adapt needs a network from rnngen.compile or a model, not {type(source).__name__}"
        )
    return source


def _with_defaults(
    spec: Spec, method: str | None, given: Mapping[str, Any], ranged: bool, trained: bool
) -> tuple[str, dict[str, Any]]:
    """Defaults that keep tracking. Trained weights are nearly right, and so move more gently."""
    free = free_count(spec)
    implied = [name for name in DEFAULTS if given.keys() & DEFAULTS[name].keys()]
    method = method or [*implied, "ekf" if free <= _MOST_FILTERED_WEIGHTS else "rtrl"][0]
    if method != "ekf":
        defaults = {"rate": max(free, 100) ** -0.5 * (0.01 if trained else 1)}
    elif trained:
        defaults = {"p": 1e-3, "q": 0.0 if spec.physical else 1e-5}
    else:
        defaults = {"p": 10.0, "q": 1e-3 * ranged}
    options = {**defaults, **given}
    for name in defaults:
        if isinstance(options[name], Mapping):
            options[name] = {"*": defaults[name], **options[name]}
    return method, options


class Tracker:
    """`learner` sees the scaled signals. `wild` counts each output's targets that were set aside."""

    def __init__(self, learner: Learner, u: Signals, y: Signals, series: bool) -> None:
        self.learner, self.series = learner, series
        self.wild = np.zeros(learner.net.n_outputs, int)
        self._u, self._y = u, y
        # Logistic outputs lie between 0 and 1.
        u.place = y.place = (0.5, 0.4) if _ends_in_logistic(learner.net.spec) else (0.0, 0.8)
        self._lock = fork_safe_lock()

    def __repr__(self) -> str:
        return f"<Tracker with {repr(self.learner)[1:]}"

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            parts = self.learner.__reduce__(), self._u.copy(), self._y.copy(), self.series
            return _unpickled, parts, {"wild": self.wild}

    def run(self, u: Any = None, y: Any = None) -> Array:
        """The outputs, (T, ny), each from before its own target. NaN in u or y is missing."""
        return self.follow(u, y)[0]

    @memory_for("the scaled signals")
    def follow(self, u: Any, y: Any) -> tuple[Array, Array]:
        """As `run`, and also the targets, with NaN for the wild ones."""
        inputs, targets = self._checked(u, y)
        with self._lock:
            taken, offset, unit = self._y.follow(targets, clip=False)
            self.wild = self.wild + (np.isnan(taken) & ~np.isnan(targets)).sum(axis=0)
            inner = self._inputs(self._u, inputs, taken)

            def physical(outputs: Array) -> Array:
                # A sample's own target must not reach its prediction through the scale.
                return self._y.physical(outputs, offset[: len(outputs)], unit[: len(outputs)])

            try:
                return physical(self.learner.run(inner, self._y.inner(taken, offset[1:], unit[1:]))), taken
            except DivergenceError as error:
                error.outputs = physical(error.outputs)
                raise

    def predict(self, u: Any = None) -> Array:
        """The outputs for the next inputs, or a series' next sample. Nothing changes."""
        if u is None and (self.series or not self.learner.net.n_inputs):
            inputs, missing = self._checked(None, np.full((1, self.learner.net.n_outputs), np.nan))
        else:
            inputs, missing = self._checked(u, None)
        with self._lock:
            outputs = self.learner.predict(self._inputs(self._u.copy(), inputs, missing))
            return self._y.physical(outputs, *self._y.scaling())

    def model(
        self,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        sample_time: float | None = None,
    ) -> Model:
        """The weights, state and scaling as they stand, to save, export or analyse."""
        from rnngen.fitting.model import Model
        from rnngen.fitting.parts import Scaling
        from rnngen.fitting.series import fed_state, fed_with_targets

        with self._lock:
            (u_middle, u_unit), (y_middle, y_unit) = self._u.scaling(), self._y.scaling()
            if not (np.abs(y_unit) > 0).all():
                raise DataError("there is no model yet: each output must have varied first")
            u_unit = np.where(np.abs(u_unit) > 0, u_unit, 1)
            net, state = self.learner.net, self.learner.state
            inputs: Scaling | None = Scaling(np.nan_to_num(u_middle) - self._u.centre * u_unit, u_unit)
            if self.series and (fed := fed_with_targets(net.spec)):
                last = self._y.inner(self._u.last, y_middle, y_unit)
                net, state, inputs = Network(fed, net.dtype), fed_state(net.spec, state, fed, last), None
            return Model(
                net,
                self.learner.w,
                input_scaling=inputs,
                output_scaling=Scaling(y_middle - self._y.centre * y_unit, y_unit),
                input_names=input_names,
                output_names=output_names,
                sample_time=sample_time,
                state=state,
            )

    def save(self, path: PathLike) -> None:
        with self._lock:
            kept = self._u.kept("u", "last" if self.series else "held") | self._y.kept("y")
            saving.save(self.learner, path, kept)

    @staticmethod
    def load(path: PathLike) -> Tracker:
        """A saved tracker, which goes on exactly where it stopped. A saved learner stays unscaled."""
        with saving.opened(path) as (learner, kept):
            net, series = learner.net, "last" in kept
            u = Signals.resume(kept, net.n_inputs, "u", "last" if series else "held")
            return Tracker(learner, u, Signals.resume(kept, net.n_outputs, "y"), series)

    def _checked(self, u: Any, y: Any) -> tuple[Array, Array]:
        net = self.learner.net
        if self.series and u is not None:
            raise DataError("a series takes no u: call run(y=...), or predict()")
        inputs, targets = checked_rows(u, y, 0 if self.series else net.n_inputs, net.n_outputs, _FLOAT64)
        if np.isinf(inputs).any() or np.isinf(targets).any():
            require_samples(np.where(np.isnan(inputs), 0, inputs), targets)
        return inputs, targets

    def _inputs(self, signals: Signals, u: Array, targets: Array) -> Array:
        filled = signals.hold(targets)[:-1] if self.series else u
        taken, offset, unit = signals.follow(filled, clip=True)
        if not self.series:
            taken = signals.hold(taken)[1:]
        inner = signals.inner(taken, offset[1:], unit[1:])
        return np.where(np.isnan(inner), signals.centre, inner)


def _unpickled(learner_parts: tuple[Any, ...], u: Signals, y: Signals, series: bool) -> Tracker:
    """The learner was taken apart at the same sample as the signals were copied."""
    make, arguments, state = learner_parts
    learner = make(*arguments)
    learner.__setstate__(state)
    return Tracker(learner, u, y, series)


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
