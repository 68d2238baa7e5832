"""Gives a model dead times, and takes them away."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.model.checks import finite
from rnngen.model.model import Model
from rnngen.runtime.network import Network
from rnngen.spec.editing import whole_samples, with_delays
from rnngen.system import System, with_held_input


def delayed(model: Model, delays: Iterable[int], u_before: ArrayLike) -> Model:
    """From a model that was trained on the shifted inputs u[k - delay]. A delay may be negative.

    `u_before` is the physical input before the first sample, which fills the delay lines of the state.
    """
    if any(model.delays) or model.lead:
        raise OptionError(f"the model has the dead times {model.delays} already: start from undelayed(model)")
    nu = model.network.n_inputs
    samples = whole_samples(delays, nu)
    lead = -min((0, *samples))
    spec = with_delays(model.spec, [delay + lead for delay in samples])
    held = model.input_scaling.to_inner(finite(u_before, (nu,), "u_before"))
    network = model.network if spec is model.spec else Network(spec, model.network.dtype)
    return _rebuilt(model, model, network=network, state=with_held_input(spec, model.state, held), lead=lead)


def undelayed(model: Model) -> Model:
    """The model that takes the shifted inputs u[k - delay]. Its state has no delay lines."""
    return _rebuilt(model, model.without_delays())


def _rebuilt(model: Model, system: System, **changes: Any) -> Model:
    return Model(**system.fields() | changes, time_step=model._time_step, training=model.training)
