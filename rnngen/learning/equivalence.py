"""`referent`, which finds the network with gains of 1 that behaves and learns as one with gains does."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError, SpecError
from rnngen.learning.learner import Learner, online, require_network, usable_weights
from rnngen.learning.settings import parameters_named, resolve_settings
from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import free_weights, per_weight


@dataclass(frozen=True, eq=False)
class Referent:
    """Its weights, state, outputs and loss are the original's times these scales."""

    net: Network
    w: Array
    weight_scale: Array
    state_scale: Array
    output_scale: Array
    loss_scale: float | None  # None if the loss changes by more than a factor
    gains: tuple[str, ...]

    def options(self, method: str = "rtrl", **options: Any) -> dict[str, Any]:
        """The options of `online` that make the referent learn as the original does with these."""
        given = dict(resolve_settings(self.net.spec, self.net.dtype, method, options).options)
        loss = self._require_equivalent_learning(given)
        square = self.weight_scale**2
        if method == "ekf":
            factors = {"p": square, "q": square, "r": loss}
        else:
            factors = {"rate": square / loss, "second_order": square / loss, "rho": square**2 / loss**3}
        return given | {name: given[name] * factor for name, factor in factors.items()}

    def online(self, method: str = "rtrl", **options: Any) -> Learner:
        """A learner of the referent, from the options of the original's."""
        return online(self.net, self.w, method, **self.options(method, **options))

    def _require_equivalent_learning(self, options: dict[str, Any]) -> float:
        spec, scale = self.net.spec, self.weight_scale
        if self.loss_scale is None or not self.loss_scale > 0:
            raise SpecError("the referent cannot learn alike: its loss is no multiple of the original's")
        names, free = per_weight(spec, "name"), free_weights(spec)
        moving = {
            key: free & (options[key] > 0) for key in ("rate", "second_order", "p", "q") if key in options
        }
        for key, moves in moving.items():
            for name in names[moves & np.isin(names, self.gains)]:
                raise OptionError(
                    f"the referent cannot learn alike while {name} learns too. "
                    f'Hold it, with {key}={{"*": ..., "{name.partition("[")[0]}": 0}}, or fix it in the spec.'
                )
        bounds = np.array([per_weight(spec, "lower"), per_weight(spec, "upper")])
        moved = (np.sort(bounds * scale, axis=0) != bounds).any(axis=0)
        for name in names[moved & np.any([*moving.values()], axis=0)]:
            raise SpecError(
                f"the referent cannot learn alike: it rescales {name}, but not the spec's bounds on it"
            )
        return self.loss_scale


def referent(
    net: Network, w: ArrayLike, gains: str | Sequence[str] = "gain", amplitudes: str | Sequence[str] = ()
) -> Referent:
    """`gains` and `amplitudes` name the parameters, or families of them, that become 1.

    The outputs stay as they are, unless an amplitude can go nowhere else.
    """
    from rnngen.ir.step import translate
    from rnngen.learning.symmetry import NoReferentError, Symmetry

    require_network(net, "referent")
    spec, weights = net.spec, usable_weights(net, w)
    names = per_weight(spec, "name")
    values = {
        p.name: weights[names == p.name].astype(np.float64)
        for option, chosen in (("gains", gains), ("amplitudes", amplitudes))
        for name in ([chosen] if isinstance(chosen, str) else chosen)
        for p in parameters_named(spec, name, option)
    }
    for name, value in values.items():
        if not value.all():
            raise NoReferentError(f"{name} is zero, so the referent's weights would lose what these hold")
    step = translate(spec)
    symmetry = Symmetry(step, values, bool(amplitudes))
    try:
        loss_scale = symmetry.include_loss()
    except NoReferentError:
        symmetry, loss_scale = Symmetry(step, values, bool(amplitudes)), None
    weight_scale, state_scale, output_scale = symmetry.factors()
    if not np.isfinite(weight_scale).all():
        raise NoReferentError(
            "the weights would need the root of a negative gain, or a factor past all bounds"
        )
    mapped = np.where(np.isin(names, [*values]), 1, weights * weight_scale).astype(net.dtype)
    return Referent(net, mapped, weight_scale, state_scale, output_scale, loss_scale, (*values,))
