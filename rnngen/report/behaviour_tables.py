"""The tables of a model's dead times, steady gains and poles."""

import math

import numpy as np

from rnngen.model import Model
from rnngen.report.behaviour import Behaviour, Timebase
from rnngen.report.dynamics import NEAR, Dynamics
from rnngen.report.tables import ReportTable

MOST_POLES = 20


def gain_table(model: Model, behaviour: Behaviour) -> ReportTable:
    """A row for each input."""
    header = ["input", "dead time"]
    pairs = zip(model.input_names, model.delays, strict=True)
    rows = [[name, _dead_time(delay, behaviour.timebase)] for name, delay in pairs]
    if (dynamics := behaviour.dynamics) is not None:
        header += [f"steady gain to {name}" for name in model.output_names]
        for row, gains in zip(rows, dynamics.gains.T, strict=True):
            row += [_gain(gain, dynamics) for gain in gains]
    return ReportTable(header, rows, 2)


def _dead_time(delay: int, timebase: Timebase) -> str:
    if not delay:
        return "none"
    timed = f" ({delay * timebase.step:.4g} {timebase.unit})" * (timebase.unit != "samples")
    return f"{delay} sample{'s' * (abs(delay) != 1)}{timed}"


def _gain(gain: float, dynamics: Dynamics) -> str:
    return "unstable" if dynamics.unstable else "integrates" if math.isinf(gain) else f"{gain:.4g}"


def operating_point(model: Model, behaviour: Behaviour) -> str:
    if behaviour.y is None:
        return ""
    pairs = zip(model.input_names + model.output_names, (*behaviour.u, *behaviour.y), strict=True)
    return ", ".join(f"{name} = {value:.4g}" for name, value in pairs)


def pole_table(dynamics: Dynamics, timebase: Timebase) -> ReportTable | None:
    header = ["pole", "kind", f"time constant, {timebase.unit}"]
    header += [f"natural frequency, {timebase.frequency_unit}", "damping ratio"]
    rows = [_pole_cells(pole, timebase.step) for pole in dynamics.poles[:MOST_POLES]]
    return ReportTable(header, rows, 2) if rows else None


def _pole_cells(pole: complex, step: float) -> list[str]:
    place = f"{pole.real:.6g}" + f" ± {pole.imag:.6g}j" * bool(pole.imag)
    if abs(pole - 1) <= NEAR:
        return [place, "integrator", "-", "-", "-"]
    rate, growth = np.log(pole) / step, abs(pole) - 1
    kind = (
        "unstable"
        if growth > NEAR
        else "oscillation"
        if pole.imag
        else "lag"
        if pole.real > 0
        else "alternating"
    )
    constant = f"{1 / abs(rate.real):.4g}" if abs(growth) > NEAR else "-"
    damping = f"{-rate.real / abs(rate):.3g}" if pole.imag else "-"
    return [place, kind, constant, f"{abs(rate) / (2 * np.pi):.4g}", damping]
