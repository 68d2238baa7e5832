"""Probes how the weights around a linear start act: how large each should be, and where each adds curvature.

Many plants are linear but for a valve before them or a sensor after them (Hammerstein and Wiener). A model
held to such a form needs far less data, so these forms compete with the whole.
"""

import numpy as np

from rnngen.runtime.arrays import Array
from rnngen.runtime.network import Network
from rnngen.runtime.weights import free_weights, per_weight, stages


def weight_units(network: Network, w: Array, rates: Array) -> Array:
    """A slow state sums up what feeds it, so the natural size of those weights is that of its steps."""
    sizes = np.append(rates, np.ones(network.n_outputs))
    return np.asarray(np.where(_reach(network, w, 1.0), sizes, 1.0).min(axis=1))


def block_forms(network: Network, w: Array) -> list[Array]:
    """Masks of the weights that are zero if only the output is curved, and if only the input is."""
    spec = network.spec
    later = free_weights(spec) & (per_weight(spec, "stage") > stages(spec)[0])
    feeds_state = later & _reach(network, w, 1.0)[:, : network.n_state].any(axis=1)
    active = np.where(later & (w == 0), 0.1, w)
    reads_state = later & ~_reach(network, active, 0.0).any(axis=1)
    return [mask for mask in (feeds_state, reads_state) if mask.any() and (later & ~mask).any()]


def _reach(network: Network, w: Array, state_size: float) -> Array:
    """For each weight, which of the next states and outputs it moves in one step."""
    random = np.random.default_rng(0)
    u, state = random.normal(size=(1, network.n_inputs)), state_size * random.normal(size=network.n_state)

    def step(moved: int) -> Array:
        output, following = network.simulate(w + (np.arange(len(w)) == moved), u, state, True)
        return np.append(following, output)

    return np.asarray(np.array([step(weight) for weight in range(len(w))]) != step(-1))
