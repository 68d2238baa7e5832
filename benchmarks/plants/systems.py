"""Random plants: sums of modes, with dead times, and perhaps a saturation before or after them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from rnngen.runtime.arrays import Array


@dataclass(frozen=True)
class Plant:
    """x(k+1) = poles * x(k) + B u(k - delays), and y = Re(C x). Signals are deviations from rest."""

    poles: Array  # complex; one stands for its conjugate too
    B: Array
    C: Array
    delays: Array
    # How hard the inputs and the outputs saturate; 0 is linear.
    input_saturation: float = 0.0
    output_saturation: float = 0.0

    @property
    def time_constant(self) -> float:
        """Of the slowest mode that decays."""
        decaying = np.abs(self.poles)[np.abs(self.poles) < 1]
        return float(-1 / np.log(decaying.max()))

    def drive(self, u: Array) -> Array:
        """What inputs that have passed their dead times add to the modes."""
        return _saturated(u, self.input_saturation) @ self.B.T

    def output(self, x: Array) -> Array:
        return _saturated((x @ self.C.T).real, self.output_saturation)

    def simulate(self, u: Array) -> Array:
        late = np.column_stack([np.pad(x, (n, 0))[: len(x)] for x, n in zip(u.T, self.delays, strict=True)])
        modes = zip(self.poles, self.drive(late).T, strict=True)
        return self.output(np.column_stack([lfilter([0, 1], [1, -pole], x) for pole, x in modes]))

    def slowed(self, factor: float) -> "Plant":
        """The same plant, sampled `factor` times as often."""
        return replace(self, poles=self.poles ** (1 / factor), B=self.B / factor)


def _saturated(x: Array, strength: float) -> Array:
    return np.tanh(strength * x) / strength if strength else x


def _modal(random: np.random.Generator, poles: Array, nu: int = 1, ny: int = 1) -> Plant:
    """Each mode has a peak gain near 1. An integrator moves about as far in 200 samples."""
    poles = np.asarray(poles, complex)
    width = np.where(poles == 1, 1 / 200, 1 - np.abs(poles))
    B = width[:, None] * random.uniform(0.5, 1.5, (len(poles), nu))
    # Signs and phases differ between outputs and resonances; one output's lags add up, as most plants' do.
    phase = np.where(poles.imag > 0, random.uniform(0, 2 * np.pi, (ny, len(poles))), 0)
    signs = random.choice([-1, 1], (ny, len(poles) if ny > 1 else 1))
    C = random.uniform(0.5, 1.5, (ny, len(poles))) * signs * np.exp(1j * phase)
    return Plant(poles, B * random.choice([-1, 1], (len(poles) if nu > 1 else 1, nu)), C, np.zeros(nu, int))


def _lag_poles(random: np.random.Generator, count: int) -> Array:
    return np.exp(-1 / np.exp(random.uniform(np.log(3), np.log(60), count)))


def resonant_poles(random: np.random.Generator, count: int, damping: tuple[float, float]) -> Array:
    """One in each of `count` bands, from 0.08 to 1.2 radians a sample."""
    frequency = np.exp(np.interp(np.arange(count) + random.random(count), [0, count], np.log([0.08, 1.2])))
    return np.exp(frequency * (-random.uniform(*damping, count) + 1j))


def with_modes(plant: Plant, random: np.random.Generator, poles: Array) -> Plant:
    more = _modal(random, poles, plant.B.shape[1], len(plant.C))
    both = np.append(plant.poles, more.poles)
    return replace(plant, poles=both, B=np.vstack([plant.B, more.B]), C=np.hstack([plant.C, more.C]))


def _nonlinear(random: np.random.Generator) -> Plant:
    side = str(random.choice(["input_saturation", "output_saturation"]))
    return replace(_modal(random, _lag_poles(random, 2)), **{side: random.uniform(1, 2)})


PLANTS: dict[str, Callable[[np.random.Generator], Plant]] = {
    "lags": lambda random: _modal(random, _lag_poles(random, random.integers(1, 4))),
    "resonance": lambda random: _modal(random, resonant_poles(random, random.integers(1, 3), (0.05, 0.3))),
    "integrator": lambda random: _modal(random, np.append(_lag_poles(random, 1), 1)),
    "nonlinear": _nonlinear,
    "multivariable": lambda random: _modal(
        random, np.append(_lag_poles(random, 2), resonant_poles(random, 1, (0.1, 0.4))), nu=2, ny=2
    ),
}
