"""`adapt` makes a tracker: a learner that works in physical units, and sets outliers aside."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import inf
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from rnngen.adaptive.gate import OutlierGate
from rnngen.adaptive.naming import Names, names_for
from rnngen.adaptive.scaled import ScaledLearner
from rnngen.errors import DataError, OptionError
from rnngen.files import PathLike
from rnngen.labels import Placeholders, by_name, placeholders
from rnngen.learning import defaults, saving
from rnngen.learning.learner import Learner, checked_rows, online, require_samples
from rnngen.learning.tuning import trained_options, with_defaults
from rnngen.locks import fork_safe_lock
from rnngen.model import Model, Scaling
from rnngen.model.alignment import aligned
from rnngen.model.series import fed_state, fed_with_targets
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.network import Network
from rnngen.system import FLOAT64


class _TrackerNotes(msgspec.Struct):
    """What a tracker's file holds besides its learner and its arrays."""

    wild: float
    sample_time: float | None
    time_step: float | None = None
    unnamed: tuple[str, ...] = ()  # which of the next two hold placeholders
    input_names: Names | None = None
    output_names: Names | None = None

    def names(self, key: str, letter: str) -> Names | None:
        names = tuple(getattr(self, key) or ())
        return placeholders(letter, len(names)) if key in self.unnamed else names or None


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
    if not isinstance(source, Network | Model):
        raise OptionError(
            f"adapt needs a network from rnngen.compile or a model, not {type(source).__name__}"
        )
    trained = source if isinstance(source, Model) else None
    net = source if isinstance(source, Network) else source.network
    if series and net.n_inputs != net.n_outputs:
        raise OptionError(f"a series needs as many inputs as outputs, not {net.n_inputs} and {net.n_outputs}")
    if series and any(net.spec.delays):
        raise OptionError(f"a series has no input to hold back: take `delays` out of {net.spec.name}")
    if trained and trained.lead:
        raise OptionError(
            f"this model's outputs were recorded {trained.lead} samples before its inputs, which a tracker "
            "cannot wait for. Shift the recording by model.delays, and adapt rnngen.model.undelayed(model)"
        )
    if wild is None:
        wild = defaults.WILD if scale else inf
    if not isinstance(wild, Real) or not wild > 0:
        raise OptionError(f"wild must be above zero, or inf to take every sample, not {wild!r}")
    ranged = scale and not net.spec.physical and not trained
    free, tuned = net.spec.n_free, bool(options)
    method = method or defaults.method_for(options, free)
    if trained:
        options = trained_options(trained, method, options)
    else:
        options = with_defaults(net.spec, defaults.untrained(method, free, ranged), options)
    learner = online(net, trained.w if trained else net.init(seed), method, **options)
    saved = {"last" if series else "held": np.full(net.n_inputs, np.nan)}
    if trained:
        learner.state = trained.state
        for name, scaling in (("u", trained.input_scaling), ("y", trained.output_scaling)):
            if np.any(scaling.offset != 0) or np.any(scaling.scale != 1):
                # The scaling stands for the range of the data that it was trained on.
                saved[name] = scaling.offset + np.outer([-2, 2], np.abs(scaling.scale))
                saved[f"{name}_fixed"] = np.array([scaling.offset, scaling.scale])
        if "y" in saved and not tuned:  # Whoever sets the gains is told of divergence instead.
            saved["anchor"] = learner.w
    elif ranged:
        saved |= {"u": np.full((2, net.n_inputs), np.nan), "y": np.full((2, net.n_outputs), np.nan)}
    tracker = Tracker(learner, saved, _TrackerNotes(float(wild), net.spec.sample_time))
    if trained:
        tracker.input_names = None if series else trained.input_names
        tracker.output_names, tracker.sample_time = trained.output_names, trained.sample_time
        tracker.time_step = trained.time_step
    return tracker


class Tracker:
    """`learner` sees the scaled signals. The names are None until a model or labelled data gives them."""

    def __init__(self, learner: Learner, saved: Mapping[str, Array], notes: _TrackerNotes) -> None:
        self._scaled = scaled = ScaledLearner(learner, saved)
        self.learner, self.series = learner, scaled.series
        self.input_names = notes.names("input_names", "u")
        self.output_names = notes.names("output_names", "y")
        self.time_step = notes.time_step  # of time stamps, if not the sample time
        self.sample_time = notes.sample_time
        self._gate = OutlierGate(scaled, notes.wild, saved)
        self._lock = fork_safe_lock()

    def __repr__(self) -> str:
        return f"<Tracker with {repr(self.learner)[1:]}"

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return _restored, (self.learner.snapshot(), *self._contents()), self._gate.counts

    def __setstate__(self, counts: Array) -> None:
        self._gate.counts = counts

    @property
    def wild(self) -> Array:
        """For each output, how many targets are set aside. The latest may yet be taken."""
        return self._counts()[self._scaled.nu :]

    @property
    def wild_inputs(self) -> Array:
        """The same for each input."""
        return self._counts()[: self._scaled.nu]

    @property
    def expected_step(self) -> float | None:
        """The step that time stamps must have, or 0 if they are not read."""
        return self.sample_time if self.time_step is None else self.time_step

    @property
    def undecided(self) -> int:
        """How many of the last samples may yet be replayed."""
        return len(self._gate.rows)

    @memory_for("the scaled signals")
    def run(self, u: Any = None, y: Any = None) -> Array:
        """The outputs, (T, ny), each from before its own target. NaN in u or y is missing."""
        with self._lock:
            rows, (self.input_names, self.output_names), to_rows = self._checked(u, y)
            outputs: Array = to_rows(self._gate.run(rows))
            return outputs

    def follow(self, u: Any, y: Any) -> tuple[Array, Array]:
        """As `run`, and also which targets are wild: of the samples that were `undecided`, then of these."""
        with self._lock:
            undecided, outputs = self.undecided, self.run(u, y)
            return outputs, self._gate.last_aside(undecided + len(outputs))[:, self._scaled.nu :]

    def predict(self, u: Any = None) -> Array:
        """The outputs for the next inputs, or a series' next sample. Nothing changes."""
        missing = np.full((1, self.learner.net.n_outputs), np.nan) if u is None else None
        with self._lock:
            rows, _, to_rows = self._checked(u, missing)
            outputs: Array = to_rows(self._gate.predict(rows))
            return outputs

    def model(
        self,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        sample_time: float | None = None,
    ) -> Model:
        """The weights, state and scaling as they stand, to save, export or analyse.

        The names and the sample time are the tracker's, unless they are given.
        """
        with self._lock:
            u, y = self._scaled.u, self._scaled.y
            (u_middle, u_unit), (y_middle, y_unit) = u.scaling(), y.scaling()
            if not (np.abs(y_unit) > 0).all():
                raise DataError("there is no model yet: each output must have varied first")
            u_unit = np.where(np.abs(u_unit) > 0, u_unit, 1)
            net, state = self.learner.net, self.learner.state
            inputs: Scaling | None = Scaling(np.nan_to_num(u_middle) - u.centre * u_unit, u_unit)
            if self.series and (fed := fed_with_targets(net.spec)):
                last = y.inner(u.last, y_middle, y_unit)
                net, state, inputs = Network(fed, net.dtype), fed_state(net.spec, state, fed, last), None
            return Model(
                net,
                self.learner.w,
                input_scaling=inputs,
                output_scaling=Scaling(y_middle - y.centre * y_unit, y_unit),
                input_names=self.input_names if input_names is None else input_names,
                output_names=self.output_names if output_names is None else output_names,
                sample_time=self.sample_time if sample_time is None else sample_time,
                time_step=self.time_step if sample_time is None else None,
                state=state,
            )

    def save(self, path: PathLike) -> None:
        with self._lock:
            saved, notes = self._contents()
            saving.save(self.learner.snapshot(), path, saved, msgspec.structs.asdict(notes))

    @staticmethod
    def load(path: PathLike) -> Tracker:
        """A saved tracker, which goes on exactly where it stopped. A saved learner stays unscaled."""
        with saving.opened(path) as (snapshot, saved, notes):
            # Older files have `wild` in the note "case" or at the head of "y_watch", or take every sample.
            older = {"wild": saved["y_watch"][0, 0].item()} if "y_watch" in saved else notes.get("case", {})
            notes = {"sample_time": snapshot.net.spec.sample_time, "wild": older.get("wild", inf)} | notes
            return _restored(snapshot, saved, msgspec.convert(notes, _TrackerNotes))

    def _contents(self) -> tuple[dict[str, Array], _TrackerNotes]:
        """The arrays and the notes that the constructor takes."""
        names = {"input_names": self.input_names, "output_names": self.output_names}
        unnamed = tuple(key for key in names if isinstance(names[key], Placeholders))
        notes = _TrackerNotes(self._gate.wild, self.sample_time, self.time_step, unnamed, **names)
        return self._scaled.to_arrays() | self._gate.to_arrays(), notes

    def _counts(self) -> Array:
        with self._lock:
            counts: Array = self._gate.counts + self._gate.aside.sum(axis=0)
        return counts

    def _checked(
        self, u: Any, y: Any
    ) -> tuple[Array, tuple[Names | None, Names | None], Callable[[Any], Any]]:
        """Evenly spaced rows of inputs and targets, their names, and the way back to the rows given."""
        net, names = self.learner.net, (self.input_names, self.output_names)
        to_rows: Callable[[Any], Any] = np.asarray
        if self.series and u is not None:
            raise DataError("a series takes no u: call run(y=...), or predict()")
        if not (_is_plain(u) and _is_plain(y)):
            u_names = names_for(u, self.input_names, net.spec.inputs, "u")
            y_names = names_for(y, self.output_names, net.spec.outputs, "y")
            names = u_names, y_names
            known = u_names or placeholders("u", self._scaled.nu), y_names or placeholders("y", net.n_outputs)
            u, y, to_rows = aligned(u, y, known, self.expected_step, bridge=False)
            u, y = by_name(u, known[0], "u"), by_name(y, known[1], "y")
        inputs, targets = checked_rows(u, y, self._scaled.nu, net.n_outputs, FLOAT64)
        if np.count_nonzero(np.isinf(rows := np.concatenate([inputs, targets], axis=1))):
            require_samples(np.where(np.isnan(inputs), 0, inputs), targets)
        return rows, names, to_rows


def _is_plain(values: Any) -> bool:
    return values is None or type(values) is float or (type(values) is np.ndarray and not values.dtype.names)


def _restored(snapshot: saving.Snapshot, saved: Mapping[str, Array], notes: _TrackerNotes) -> Tracker:
    return Tracker(Learner.from_snapshot(snapshot), saved, notes)
