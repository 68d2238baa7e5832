"""A trained model, which predicts in physical units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import DataError, OptionError
from rnngen.files import PathLike
from rnngen.labels import by_name
from rnngen.model import checks, file
from rnngen.model.alignment import aligned
from rnngen.model.initial_state import EstimatedStart, estimate_start
from rnngen.model.input_range import warn_if_outside
from rnngen.model.lead import causal, simulate_ahead
from rnngen.model.training import Training
from rnngen.optim import options
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array, Sequences
from rnngen.runtime.network import Network
from rnngen.spec import limits
from rnngen.spec.targets import outputs_read_targets
from rnngen.system import FLOAT64, Disturbance, Scaling, StatePrior, System

if TYPE_CHECKING:
    from rnngen.bridges.linear import Linearization
    from rnngen.export import Report

_MOST_STEPS = 10**9


class Model(System):
    """A network, its weights, and the scaling between it and the plant. Its arrays are read-only copies.

    `state` is the network's flat state that `predict` starts from when it has no `y_init`. With a `lead`,
    the outputs were recorded so many samples early, and each prediction is the network's that much later.
    """

    def __init__(
        self,
        network: Network,
        w: ArrayLike,
        *,
        input_scaling: Scaling | None = None,
        output_scaling: Scaling | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        sample_time: float | None = None,
        time_step: float | None = None,
        state: ArrayLike | None = None,
        prior: StatePrior | None = None,
        training: Training | None = None,
        disturbance: Disturbance | None = None,
        input_range: ArrayLike | None = None,
        lead: int = 0,
    ) -> None:
        if not isinstance(network, Network):
            raise OptionError(f"a Model takes a network from rnngen.compile, not {type(network).__name__}")
        nu, ny, n_state = network.n_inputs, network.n_outputs, network.n_state
        self.network = network
        self.w = checks.finite(w, (network.n_weights,), "w", network.dtype)
        self.input_scaling = checks.scaling(input_scaling, nu, "the input")
        self.output_scaling = checks.scaling(output_scaling, ny, "the output")
        self.input_names = checks.names(input_names, nu, "u")
        self.output_names = checks.names(output_names, ny, "y")
        if sample_time is None:
            sample_time = network.spec.sample_time
        self.sample_time = None if sample_time is None else options.number("sample_time", sample_time)
        self._time_step = time_step and options.number("time_step", time_step)
        self.state = checks.finite(
            np.zeros(n_state) if state is None else state, (n_state,), "state", network.dtype
        )
        self.prior = prior and checks.prior(prior, network.spec)
        self.training = training
        self.disturbance = None if disturbance is None else checks.disturbance(disturbance, ny)
        self.input_range = None if input_range is None else checks.input_range(input_range, nu)
        self.lead = options.count("lead", lead, least=0, most=limits.LAG if nu else 0)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(names) for names in (self.input_names, self.output_names))
        return f"<Model of {outputs}{' from ' * bool(inputs)}{inputs}: {repr(self.network)[9:]}"

    @property
    def parameters(self) -> dict[str, Array]:
        """A copy of each parameter, by name."""
        return self.network.unpack(self.w)

    @property
    def standard_errors(self) -> dict[str, Array] | None:
        """By name, if `fit` worked them out. Infinite where the data do not decide a parameter."""
        errors = self.training.standard_errors if self.training else None
        return None if errors is None else self.network.unpack(errors)

    @property
    def time_step(self) -> float | None:
        """The step that time stamps must have: by default the sample time, or 0 if they are not read."""
        return self.sample_time if self._time_step is None else self._time_step

    @property
    def reads_targets(self) -> bool:
        """Whether measured outputs enter the equations, so that the model can look one step ahead."""
        return outputs_read_targets(self.spec)

    def predict(
        self, u: Any = None, y_init: Any = None, state: ArrayLike | None = None, return_state: bool = False
    ) -> Any:
        """The free-run outputs, (T, ny), for all of u: one sequence, a batch, a list or a DataFrame.

        `y_init` holds the first measured outputs, which set the state. For a series with no input, `u` is
        the number of samples. `state` is a flat state of the network, such as `return_state` gives.
        """
        if y_init is not None and state is not None:
            raise OptionError("give y_init or state, not both: each sets the initial state")
        u, y_init, to_rows = self._aligned(u, y_init)
        measured = None if y_init is None else self._measured(y_init, "y_init")
        inputs = self._inputs(u, measured)
        count = len(inputs.lengths)
        starts = arrays.finite_states(
            self.state if state is None else state, count, len(self.state), self.network.dtype
        )
        targets = None
        if measured is not None:
            targets = np.full((len(inputs.rows), self.network.n_outputs), np.nan)
            for i, (rows, known) in enumerate(_paired(inputs, measured)):
                starts[i], targets[rows][: len(known)] = self._start_from(inputs.rows[rows], known)
        outputs, last = self._run(inputs, starts, targets if self.reads_targets else None)
        return (to_rows(outputs), last) if return_state else to_rows(outputs)

    def initial_state(self, u: Any, y_init: Any) -> Array:
        """The state at the first sample of one sequence, as `predict` estimates it."""
        u, y_init, _ = self._aligned(u, y_init)
        measured = self._measured(y_init, "y_init")
        inputs = self._inputs(u, measured)
        if len(inputs.lengths) != 1:
            raise DataError(f"initial_state takes one sequence, not {len(inputs.lengths)}")
        ((_, known),) = _paired(inputs, measured)
        return self._start_from(inputs.rows, known).state.astype(self.network.dtype)

    def one_step(self, y: Any, u: Any = None) -> Any:
        """Each sample of y, predicted from the measured ones before it."""
        if not self.reads_targets:
            raise OptionError(
                f"{self.spec.name} never reads a measured output, so it can only run freely. To look one "
                "step ahead, use a spec with target(y)(k-1) in its equations, such as narx_teacher"
            )
        u, y, to_rows = self._aligned(u, y)
        measured = self._measured(y, "y")
        inputs = self._inputs(u, measured)
        measured.require_lengths_of(inputs, "y", "u")
        # An estimated state would let later samples inform the first predictions.
        starts = np.tile(self.state, (len(inputs.lengths), 1))
        if self.prior:
            starts[:, : self.spec.n_undelayed_state] = self.prior.states.mean(axis=0)
        return to_rows(self._run(inputs, starts, measured.rows)[0])

    def forecast(self, y: Any, steps: int) -> Array:
        """The `steps` samples that follow the series y."""
        if self.network.n_inputs:
            raise OptionError("this model has inputs: use predict(u, y_init=y), with the future inputs in u")
        _, y, _ = self._aligned(None, y)
        lengths = self._measured(y, "y").lengths
        if len(lengths) != 1:
            raise DataError(f"forecast takes one series, not {len(lengths)}")
        outputs = self.predict(lengths[0] + options.count("steps", steps, least=0, most=_MOST_STEPS), y)
        return np.asarray(outputs[lengths[0] :])

    def linearize(
        self, u: Any = None, state: ArrayLike | None = None, *, guess: ArrayLike | None = None
    ) -> Linearization:
        """The discrete state-space system around the input u, in physical units, and a flat state.

        With no `state` it is taken at the equilibrium for a steady u: the one that the model settles to,
        or the one found from the state `guess`.
        """
        from rnngen.bridges.linear import linearize

        return linearize(self, u, state, guess)

    def to_casadi(self) -> Any:
        """One step as a `casadi.Function`, (state, u) -> (next_state, y), with u and y in physical units."""
        from rnngen.bridges.casadi_step import to_casadi

        return to_casadi(self)

    def export(self, folder: PathLike, name: str | None = None, dtype: Any = None, **options: Any) -> Report:
        """Writes NAME.c and NAME.h, with a self-test and a CMake file. Print the report for their costs.

        `jacobians=True` adds the step's derivatives. `learn="ekf"` or `"rtrl"` adds a learner, and takes the
        options of `rnngen.online` and `staggered`. `u` gives typical inputs for the learner's defaults, the
        self-test and float32's drift, which is measured over `drift_steps` steps.
        """
        from rnngen.export import export

        return export(self, folder, name, dtype, **options)

    def save(self, path: PathLike) -> None:
        """Writes one file, whole or not at all, which `rnngen.load` reads."""
        file.save(path, self, self.time_step, self.training)

    def _aligned(self, u: Any, y: Any) -> tuple[Any, Any, Callable[[Any], Any]]:
        return aligned(u, y, (self.input_names, self.output_names), self.time_step)

    def _run(self, inputs: Sequences, starts: Array, targets: Array | None) -> tuple[Any, Array]:
        """The physical outputs, in the form of the inputs, and the network's last state."""
        if self.lead:
            outputs, last = simulate_ahead(self, inputs, starts, targets)
        else:
            fed = None if targets is None else inputs.like(targets)
            outputs, last = self.network.simulate(self.w, inputs.like(inputs.rows), starts, True, y=fed)
        if inputs.form == "list":
            return [self.output_scaling.to_physical(part) for part in outputs], last
        return self.output_scaling.to_physical(outputs), last

    def _start_from(self, u: Array, y: Array) -> EstimatedStart:
        u, y = causal(u, y, self.lead)
        state, y = estimate_start(self.network, self.w, u, y, self.state, self.prior, self.disturbance)
        return EstimatedStart(state, y[self.lead :])

    def _inputs(self, u: Any, measured: Sequences | None) -> Sequences:
        width = self.network.n_inputs
        if u is None or isinstance(u, Integral):
            if width:
                raise DataError(f"u must hold the inputs ({', '.join(self.input_names)}), not {u!r}")
            if u is not None:
                steps = options.count("the number of samples", u, least=0, most=_MOST_STEPS)
                return Sequences(np.empty((steps, 0)), [steps], "one")
            if measured is None:
                raise DataError("say how many samples to predict, as in predict(100, y_init=y[:50])")
            return replace(measured, rows=measured.rows[:, :0])
        if not width and getattr(u, "size", 0) > 0:
            raise DataError("this model has no inputs: give measured outputs as y or y_init, not as u")
        inputs = arrays.sequences(by_name(u, self.input_names, "u"), width, FLOAT64, "u")
        inputs.require(np.isfinite(inputs.rows), "u", "inputs must be finite")
        scaled = self.input_scaling.applied(inputs, "u", self.network.dtype)
        if self.input_range is not None:
            warn_if_outside(inputs.rows, self.input_range, self.input_names)
        return scaled

    def _measured(self, y: Any, name: str) -> Sequences:
        given = arrays.sequences(by_name(y, self.output_names, name), len(self.output_names), FLOAT64, name)
        given.require(~np.isinf(given.rows), name, "an output must be finite, or NaN if it is missing")
        return self.output_scaling.applied(given, name, self.network.dtype)


def load(path: PathLike) -> Model:
    """Reads the model that `Model.save` wrote."""
    with file.opened(path) as (system, time_step, training):
        return Model(**system.fields(), time_step=time_step, training=training)


def _paired(inputs: Sequences, measured: Sequences) -> list[tuple[slice, Array]]:
    """Each sequence's rows among the inputs, and its measured outputs."""
    if len(measured.lengths) != len(inputs.lengths):
        raise DataError(f"y_init has {len(measured.lengths)} sequences, but u has {len(inputs.lengths)}")
    pairs, row, measured_row = [], 0, 0
    for steps, known in zip(inputs.lengths, measured.lengths, strict=True):
        if known > steps:
            raise DataError(
                f"y_init has {known} steps, but u has only {steps}: both start at the same sample"
            )
        pairs.append((slice(row, row + steps), measured.rows[measured_row : measured_row + known]))
        row, measured_row = row + steps, measured_row + known
    return pairs
