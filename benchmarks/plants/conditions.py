"""Field conditions: how a plant is excited, what disturbs it, and what the logger makes of it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter

from benchmarks.plants.systems import Plant, resonant_poles, with_modes
from rnngen.runtime.arrays import Array

# Shares of each output's spread.
_NOISE, _DISTURBANCE, _DRIFT = 0.03, 0.2, 0.5
_DISTURBANCE_POLE = 0.98
_SETPOINT_HOLD = 100  # samples
_DITHER = 0.15  # of the open-loop excitation; without it a controller may move two inputs as one
_ERROR_CODES = (-999.0, 9999.0, 32767.0)


@dataclass(frozen=True)
class Condition:
    steps: int = 3000
    records: int = 1
    dead_time: bool = False
    closed_loop: bool = False
    drift: bool = False
    error_codes: bool = False
    heavy_tails: bool = False
    one_step: bool = False
    input_gaps: bool = False
    idle_inputs: int = 0  # that move, and have no effect
    more_modes: int = 0
    oversampling: int = 1


CONDITIONS = {
    "clean": Condition(),
    "several records": Condition(steps=600, records=5),
    "dead time": Condition(dead_time=True),
    "closed loop": Condition(closed_loop=True),
    "closed loop, dead time": Condition(closed_loop=True, dead_time=True),
    "drift": Condition(drift=True),
    "error codes": Condition(error_codes=True),
    "heavy tails": Condition(heavy_tails=True),
    "one step": Condition(steps=600, one_step=True),
    "input gaps": Condition(input_gaps=True),
    "idle inputs": Condition(idle_inputs=2),
    "many states": Condition(steps=6000, more_modes=10),
    "oversampled": Condition(steps=20_000, oversampling=20),
    "short": Condition(steps=200),
}


@dataclass(frozen=True)
class Recording:
    """One record from rest. `u` and `y` are what happened; the logger's faults come later."""

    u: Array
    y: Array
    disturbance_pole: float = 0.0  # of the noise's colour, which a fit that is told the truth may use
    white_share: float = 1.0  # the white noise's deviation, over that of the colour's increments


def adapted(plant: Plant, condition: Condition, random: np.random.Generator) -> Plant:
    if condition.more_modes:
        plant = with_modes(plant, random, resonant_poles(random, condition.more_modes, (0.01, 0.04)))
    if condition.dead_time:
        plant = replace(plant, delays=random.integers(5, 60, len(plant.delays)))
    return plant.slowed(condition.oversampling)


def excitation(
    plant: Plant, condition: Condition, steps: int, width: int, random: np.random.Generator
) -> Array:
    """Levels in (-1, 1) that are held for random times, after a few samples at rest."""
    longest = max(2, min(plant.time_constant, 40 * condition.oversampling, steps / 20))
    holds = np.ceil(
        np.exp(random.uniform(np.log(condition.oversampling), np.log(2 * longest), (steps, width)))
    )
    rows = (np.searchsorted(ends, np.arange(steps), side="right") for ends in holds.cumsum(axis=0).T)
    u = np.column_stack([random.uniform(-1, 1, steps)[row] for row in rows])
    u[:5] = 0
    return u


def record(plant: Plant, condition: Condition, random: np.random.Generator) -> Recording:
    steps, nu, ny = condition.steps, plant.B.shape[1], len(plant.C)
    u = excitation(plant, condition, steps, nu, random)
    if condition.one_step:
        u = 1.0 * (np.arange(steps)[:, None] >= random.integers(3, 20) + steps // nu * np.arange(nu))
    y = plant.simulate(u)
    spread = y.std(axis=0)
    white = random.standard_t(2, (steps, ny)) if condition.heavy_tails else random.normal(size=(steps, ny))
    noise = _NOISE * spread * white
    if not (condition.drift or condition.closed_loop):
        return Recording(u, y + noise)
    pole = 1.0 if condition.drift else _DISTURBANCE_POLE
    increment = _DRIFT * np.sqrt(2 / steps) if condition.drift else _DISTURBANCE * np.sqrt(1 - pole**2)
    noise += increment * spread * lfilter([1], [1, -pole], random.normal(size=(steps, ny)), axis=0)
    if condition.closed_loop:
        # Steps between levels that the plant reached in open loop, so that none winds the controller up.
        setpoints = y[np.arange(steps) // _SETPOINT_HOLD * _SETPOINT_HOLD]
        u, y = _controlled(plant, _tuned_gain(plant), setpoints, noise, _DITHER * u)
        return Recording(u, y, pole, _NOISE / increment)
    return Recording(u, y + noise, pole, _NOISE / increment)


def _reset_time(plant: Plant) -> float:
    return (plant.time_constant + plant.delays.max()) * (8 if (plant.poles == 1).any() else 1)


def _controlled(
    plant: Plant, gain: Array, setpoints: Array, noise: Array, dither: Array
) -> tuple[Array, Array]:
    """The inputs and the measured outputs under a PI controller."""
    u, y = dither.copy(), np.zeros(noise.shape)
    x, integral = np.zeros(len(plant.poles), complex), np.zeros(len(plant.C))
    columns, reset = np.arange(len(gain)), _reset_time(plant)
    for k in range(len(u)):
        y[k] = plant.output(x) + noise[k]
        integral += (setpoints[k] - y[k]) / reset
        u[k] += gain @ (setpoints[k] - y[k] + integral)
        x = plant.poles * x + plant.drive(np.where(k >= plant.delays, u[k - plant.delays, columns], 0))
    return u, y


def _tuned_gain(plant: Plant) -> Array:
    """The inverse of the plant's slow gain, halved until the loop has a gain margin of two."""
    linear = replace(plant, input_saturation=0.0, output_saturation=0.0)
    settling = int(5 * plant.time_constant + plant.delays.max())
    slow = [linear.simulate(np.tile(unit, (settling, 1)))[-1] for unit in np.eye(len(plant.delays))]
    gain, kick = np.linalg.pinv(np.transpose(slow), 0.05), np.zeros((3000, len(plant.C)))
    kick[0], no_dither = 1, np.zeros((len(kick), len(gain)))
    with np.errstate(all="ignore"):
        for _ in range(30):
            ringing = np.abs(_controlled(linear, 2 * gain, 0 * kick, kick, no_dither)[1][1:])
            if ringing[-1000:].max() < 0.5 * ringing[:1000].max():
                return gain
            gain = gain / 2
    raise RuntimeError("no PI controller holds this plant")


def logged(u: Array, y: Array, condition: Condition, random: np.random.Generator) -> tuple[Array, Array]:
    """Physical signals with the logger's faults."""
    u, y = u.copy(), y.copy()
    if condition.error_codes:
        for signal in (u, y):
            rows = random.choice(len(signal), 6, replace=False)
            signal[rows, random.integers(signal.shape[1], size=6)] = random.choice(_ERROR_CODES)
    if condition.input_gaps:
        for first in random.integers(20, len(u) - 20, 12):
            u[first : first + random.integers(1, 6), random.integers(u.shape[1])] = np.nan
    return u, y
