"""`Model.linearize`: the discrete state-space system around a point, in physical units."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import signal

from rnngen.bridges.equilibrium import find_equilibrium
from rnngen.bridges.slopes import slopes_at
from rnngen.errors import DataError, OptionError
from rnngen.labels import by_name
from rnngen.optim.blas import one_thread
from rnngen.optional import require
from rnngen.runtime import arrays
from rnngen.runtime.arrays import Array
from rnngen.system import FLOAT64, System, with_held_input

# Dead times take no part in the search for an equilibrium, so they only cost the matrices' memory.
MOST_STATES, MOST_WITH_DEAD_TIMES = 4096, 8192


class Linearization(signal.StateSpace, signal.dlti):  # type: ignore[misc]
    """A SciPy system in deviations from the point `state`, `u`, where a step gives `next_state` and `y`.

    It unpacks to A, B, C, D, dt, as `control.ss` takes them.
    """

    state: Array
    u: Array
    next_state: Array
    y: Array
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]

    def __iter__(self) -> Iterator[Any]:
        # python-control cannot hold every system that has no input, so one with no effect stands in.
        b, d = (x if self.input_names else np.zeros((len(x), 1)) for x in (self.B, self.D))
        return iter((self.A, b, self.C, d, self.dt))

    @property
    def poles(self) -> Array:
        """SciPy's own go through a polynomial, and only for one input and one output."""
        return np.linalg.eigvals(self.A)

    def to_ss(self) -> Any:
        """A plain `scipy.signal.StateSpace`, which SciPy will add to or multiply by another."""
        return signal.StateSpace(self.A.copy(), self.B.copy(), self.C.copy(), self.D.copy(), dt=self.dt)

    def to_control(self) -> Any:
        """A `control.StateSpace` whose signals have the model's names."""
        control = require("control", "to_control")
        # python-control keeps the dot for a subsystem's signals.
        inputs, outputs = (
            [name.replace(".", "_") for name in names] for names in (self.input_names, self.output_names)
        )
        return control.ss(*self, inputs=inputs or ["unused"], outputs=outputs)


def linearize(model: System, u: Any, state: ArrayLike | None, guess: ArrayLike | None) -> Linearization:
    n, own = model.spec.n_state, model.spec.n_undelayed_state
    if own > MOST_STATES:
        raise OptionError(f"linearize takes up to {MOST_STATES:,} states, but this model has {own:,}")
    if n > MOST_WITH_DEAD_TIMES:
        raise OptionError(
            f"linearize takes up to {MOST_WITH_DEAD_TIMES:,} states with the dead times, but this model has "
            f"{n:,}. Linearize rnngen.model.undelayed(model), and take the dead times from model.delays"
        )
    if state is not None and guess is not None:
        raise OptionError("give state to linearize there, or guess to search for an equilibrium, not both")
    inputs, outputs = model.input_scaling, model.output_scaling
    physical = _input(model, u)
    inner = inputs.to_inner(physical)
    with one_thread():
        if state is not None:
            at = _vector(state, n, "state")
        else:
            start = None if guess is None else _vector(guess, n, "guess")[:own]
            at = find_equilibrium(model.without_delays(), inner, start) if own else np.zeros(0)
            at = with_held_input(model.spec, at, inner)
        here = slopes_at(model, at, inner)
    for name, values in vars(here).items():
        if not np.isfinite(values).all():
            raise DataError(
                f"cannot linearize at this point: {name} is not finite. "
                "An equation is outside its domain or infinitely steep here, as sqrt is at zero"
            )
    per_output = outputs.scale[:, None]
    system = Linearization(
        here.A.copy(),
        here.B / inputs.scale,
        per_output * here.C,
        per_output * here.D / inputs.scale,
        dt=model.sample_time or True,
    )
    system.state, system.u, system.next_state = at, physical, here.next_state.copy()
    system.y = outputs.to_physical(here.y)
    system.input_names, system.output_names = model.input_names, model.output_names
    return system


def _input(model: System, u: Any) -> Array:
    names = model.input_names
    if u is None and names:
        raise DataError(f"linearize needs u, one value for each input ({', '.join(names)})")
    return _vector(
        [] if u is None or (not names and isinstance(u, dict)) else by_name(u, [*names], "u"), len(names), "u"
    )


def _vector(values: ArrayLike, size: int, name: str) -> Array:
    array = arrays.reals(values, FLOAT64, name)
    if array.size != size or array.squeeze().ndim > 1:
        raise DataError(f"{name} must be a vector of length {size}, but its shape is {array.shape}")
    if not np.isfinite(array).all():
        raise DataError(f"{name} must be finite")
    return array.flatten()
