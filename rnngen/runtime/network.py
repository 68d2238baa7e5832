"""`compile`: takes a spec; gives a network that simulates, and binds data into objectives."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from rnngen import spec as specs
from rnngen.errors import DataError, OptionError
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array
from rnngen.runtime.kernels import Kernels
from rnngen.runtime.objective import Objective
from rnngen.runtime.samples import check_samples
from rnngen.runtime.shards import thread_count
from rnngen.runtime.simulator import Simulator
from rnngen.spec.model import Spec

# A simulation cuts and joins its pieces on every call, which a short one does not repay.
_FEWEST_IN_PIECES = 2000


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
        self._simulators: dict[tuple[bool, bool], Simulator] = {}

    def __repr__(self) -> str:
        sizes = "".join(f" {name}={size}" for name, size in self.spec.sizes.items())
        return f"<Network {self.spec.name}{sizes}, {self.n_weights} weights, {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self.spec, self.dtype)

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
        parameters = self.spec.parameters
        pieces = np.split(flat, np.cumsum([p.size for p in parameters], dtype=int))
        return {p.name: piece.reshape(p.shape).copy() for p, piece in zip(parameters, pieces, strict=False)}

    def pack(self, parameters: Mapping[str, ArrayLike]) -> Array:
        """The flat weight vector of every parameter, given by name."""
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
        weights = arrays.vector_bytes(w, self.n_weights, dtype, "w")
        # A short call on one plain array would spend most of its time in the general checks.
        plain = type(u) is np.ndarray and u.dtype == dtype and u.ndim == 2 and u.flags.c_contiguous
        if plain and y is None and state is None and not return_state:
            steps, width = u.shape
            if width == self.n_inputs and (
                steps < _FEWEST_IN_PIECES or not self.kernels.pieces(steps, False)
            ):
                outputs = np.empty((steps, self.n_outputs), dtype)
                self._plain.run(weights, 1, steps, u, None, None, outputs)
                return outputs

        inputs = arrays.sequences(u, self.n_inputs, dtype, "u")
        targets = carried = None
        if y is not None:
            given = arrays.sequences(y, self.n_outputs, dtype, "y")
            given.require_lengths_of(inputs, "y", "u")
            targets = given.rows
        if return_state or state is not None:
            carried = arrays.states(state, len(inputs.lengths), self.n_state, dtype)
        outputs = inputs.like(self._run(weights, inputs.rows, inputs.lengths, targets, carried, threads))
        if carried is not None and return_state:
            return outputs, carried[0] if inputs.form == "one" else carried
        return outputs

    def _run(
        self,
        w: bytes,
        u: Array,
        lengths: list[int],
        targets: Array | None,
        state: Array | None,
        threads: int | None,
    ) -> Array:
        kernels = self.kernels
        complete = targets is not None and kernels.is_complete(targets)
        alone = len(lengths) == 1
        if (
            alone
            and state is None
            and len(u) >= _FEWEST_IN_PIECES
            and (pieces := kernels.pieces(len(u), complete))
        ):
            targets = None if targets is None else pieces.split(targets)
            return pieces.join(
                self._run(w, pieces.split(u), [pieces.length] * pieces.count, targets, None, threads)
            )
        outputs = np.empty((len(u), self.n_outputs), self.dtype)
        simulator = self._simulator(not alone and kernels.suits_batch(lengths), complete)
        if alone and threads is None:
            simulator.run(w, 1, len(u), u, targets, state, outputs)
        else:
            simulator.run_many(w, lengths, u, targets, state, outputs, threads)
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
        return Objective(self.kernels, samples, train_state, thread_count(threads), memory)

    def _simulator(self, batch: bool, complete: bool) -> Simulator:
        if (batch, complete) not in self._simulators:
            self._simulators[batch, complete] = Simulator(self.kernels, batch, complete)
        return self._simulators[batch, complete]

    @cached_property
    def _plain(self) -> Simulator:
        return self._simulator(batch=False, complete=False)
