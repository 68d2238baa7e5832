"""`compile`, and the network that it returns, which simulates and binds data into objectives."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rnngen import spec as specs
from rnngen.errors import DataError, OptionError
from rnngen.labels import by_symbols
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array, memory_for
from rnngen.runtime.kernels import Kernels
from rnngen.runtime.objective import Objective
from rnngen.runtime.samples import check_samples
from rnngen.runtime.shards import thread_count
from rnngen.runtime.simulator import FEWEST_IN_PIECES, Simulator, Simulators
from rnngen.runtime.weights import per_parameter
from rnngen.spec.model import Spec


def compile(
    spec: str | PathLike[str] | Spec,
    sizes: Mapping[str, int] | None = None,
    dtype: DTypeLike = "float64",
    sample_time: float | None = None,
) -> Network:
    """The network of a built-in's name or a spec file. Each kernel is built when it is first called."""
    if not isinstance(spec, Spec):
        spec = specs.load(spec, sizes, sample_time)
    elif sizes or sample_time is not None:
        raise OptionError("a loaded Spec has its sizes and sample time already; pass them when loading it")
    return Network(spec, arrays.real_type(dtype))


class Network:
    """An architecture at fixed sizes. It holds no weights, and threads may share it."""

    def __init__(self, spec: Spec, dtype: np.dtype[Any]) -> None:
        self.spec = spec
        self.dtype = dtype
        self.n_inputs, self.n_outputs = spec.n_inputs, spec.n_outputs
        self.n_weights, self.n_state = spec.n_weights, spec.n_state
        self.kernels = Kernels(spec, dtype)
        self._simulators = Simulators(self.kernels)
        self._plain: Simulator | None = None

    def __repr__(self) -> str:
        sizes = "".join(f" {name}={size}" for name, size in self.spec.sizes.items())
        return f"<Network {self.spec.name}{sizes}, {self.n_weights} weights, {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.spec, self.dtype)

    @memory_for("the weights")
    def init(self, seed: int | np.random.Generator | None = 0) -> Array:
        """Starting weights, as the spec declares them."""
        try:
            random = np.random.default_rng(seed)
        except (TypeError, ValueError) as error:
            raise OptionError(f"seed must be a whole number, zero or more, not {seed!r}") from error
        values = {
            p.name: np.clip(p.center + p.spread * random.uniform(-1, 1, p.size), p.lower, p.upper).reshape(
                p.shape
            )
            for p in self.spec.parameters
        }
        return self.pack(values)

    def unpack(self, w: ArrayLike) -> dict[str, Array]:
        """A copy of each parameter, by name and in its shape."""
        flat = np.frombuffer(arrays.vector_bytes(w, self.n_weights, self.dtype, "w"), self.dtype)
        pieces = zip(self.spec.parameters, per_parameter(self.spec, flat), strict=True)
        return {p.name: piece.reshape(p.shape).copy() for p, piece in pieces}

    def pack(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The flat weight vector of every parameter, given by name."""
        if not isinstance(parameters, Mapping):
            raise DataError(f"pack takes a dict of parameters by name, not {type(parameters).__name__}")
        names = [p.name for p in self.spec.parameters]
        for name in parameters:
            if name not in names:
                guess = "".join(
                    f" (did you mean {close}?)" for close in difflib.get_close_matches(str(name), names, 1)
                )
                raise DataError(f"there is no parameter {name!r}{guess}; there are {', '.join(names)}")
        pieces = [np.empty(0, self.dtype)]
        for p in self.spec.parameters:
            if p.name not in parameters:
                raise DataError(f"the parameter {p.name} is missing; pack needs {', '.join(names)}")
            value = arrays.reals(parameters[p.name], self.dtype, p.name)
            if value.shape != p.shape and not value.size == p.size == 1:
                raise DataError(f"the parameter {p.name} must have shape {p.shape}, not {value.shape}")
            pieces.append(value.ravel())
        return np.concatenate(pieces)

    def simulate(
        self,
        w: ArrayLike,
        u: Any,
        state: ArrayLike | None = None,
        return_state: bool = False,
        *,
        y: Any = None,
        threads: int | None = None,
    ) -> Any:
        """The outputs for u of shape (T, nu) or (batch, T, nu), or a list of (T_i, nu), in the same form.

        `state` is one flat state, or one for each sequence. `y` gives targets to a spec that reads them.
        """
        dtype = self.dtype
        try:
            weights = arrays.vector_bytes(w, self.n_weights, dtype, "w")
            # A short call on one plain array would spend most of its time in the general checks.
            if not (type(u) is np.ndarray and u.dtype == dtype and y is None and u.flags.carray):
                return self._simulate(weights, u, y, state, return_state, threads)
            shape = u.shape
            one = shape[1] == self.n_inputs if len(shape) == 2 else len(shape) == 1 == self.n_inputs
            if not one or ((steps := shape[0]) >= FEWEST_IN_PIECES and self.kernels.pieces(steps, False)):
                return self._simulate(weights, u, y, state, return_state, threads)
            if state is None:
                carried = np.zeros(self.n_state, dtype) if return_state else None
            elif type(state) is np.ndarray and state.dtype == dtype and state.shape == (self.n_state,):
                carried = state.copy()
            else:
                carried = arrays.states(state, 1, self.n_state, dtype)[0]
            if self._plain is None:
                self._plain = self._simulators.of(batch=False, complete=False)
            outputs = np.empty((steps, self.n_outputs), dtype)
            self._plain.run(weights, 1, steps, u, None, carried, outputs)
            return (outputs, carried) if return_state else outputs
        except MemoryError as error:
            raise arrays.no_memory("the simulation", error) from error

    def _simulate(self, w: bytes, u: Any, y: Any, state: Any, return_state: bool, threads: int | None) -> Any:
        inputs = arrays.sequences(by_symbols(u, self.spec.inputs, "u"), self.n_inputs, self.dtype, "u")
        targets = carried = None
        if y is not None:
            given = arrays.sequences(by_symbols(y, self.spec.outputs, "y"), self.n_outputs, self.dtype, "y")
            given.require_lengths_of(inputs, "y", "u")
            targets = given.rows
        if return_state or state is not None:
            carried = arrays.states(state, len(inputs.lengths), self.n_state, self.dtype)
        rows = self._simulators.run(w, inputs.lengths, inputs.rows, targets, carried, return_state, threads)
        outputs = inputs.like(rows)
        if carried is not None and return_state:
            return outputs, carried[0] if inputs.form == "one" else carried
        return outputs

    def objective(
        self,
        u: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        state: ArrayLike | None = None,
        train_state: bool = False,
        threads: int | None = None,
        memory: int | None = None,
    ) -> Objective:
        """The loss over a copy of this data, as a function of the weights. A NaN in y is a missing sample.

        With `train_state`, the vector is the weights and then each sequence's initial state.
        Past `memory` bytes of tape, steps are recomputed from checkpoints.
        """
        samples = check_samples(self.spec, self.dtype, u, y, sample_weight, state)
        return Objective(self._simulators, samples, train_state, thread_count(threads), memory)
