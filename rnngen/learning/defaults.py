"""Every default of online learning: for `online`, for trackers, and for exported learners.

Trained weights are nearly right, so their defaults are far gentler than those for learning from scratch.
"""

from collections.abc import Mapping
from typing import Any

# Each method's options, as `online` has them. What follows overrides only p, q and rate.
ONLINE: Mapping[str, Mapping[str, Any]] = {
    "rtrl": {"rate": 0.1, "adapt": None, "rho": 0.0, "rate_range": (1e-3, 100.0), "second_order": 0.0},
    "ekf": {"p": 100.0, "q": 0.0, "r": 1.0, "factored": False},
}
MOST_FILTERED_WEIGHTS = 1000
WILD = 3.0
UNTRAINED_P, UNTRAINED_Q = 10.0, 1e-3
# The filter's q for a trained weight whose slope is near 1, and its p as a multiple of that.
TRAINED_Q, P_PER_Q = 1e-5, 100
# The filter's memory, as a share of the model's time constant. Less would shake a slow pole past 1.
_SHORTEST_MEMORY = 0.1
# Of an error, by one update of RTRL, and by all the updates within the model's time constant.
_SHARE_CORRECTED, _SHARE_IN_LAG = 0.02, 0.2


def method_for(given: Mapping[str, Any], free: int) -> str:
    """The one that the given options belong to, or else the best that `free` weights can afford."""
    implied = (name for name, options in ONLINE.items() if given.keys() & options.keys())
    return next(implied, "ekf" if free <= MOST_FILTERED_WEIGHTS else "rtrl")


def staggers(dtype: str, given: Mapping[str, Any]) -> bool:
    """Process noise for every weight at every sample costs a microcontroller some twenty times the rest."""
    return dtype == "float32" and not given.keys() & {"q", "factored"}


def untrained(method: str, free: int, scaled: bool) -> dict[str, float]:
    rate = min(ONLINE["rtrl"]["rate"], max(free, 1) ** -0.5)
    return {"p": UNTRAINED_P, "q": UNTRAINED_Q * scaled} if method == "ekf" else {"rate": rate}


def trained(method: str, lag: float, power: float) -> dict[str, float]:
    """For a model with the time constant `lag`, whose outputs' squared slopes sum to `power`."""
    # The filter remembers about 1 / sqrt(q power) samples.
    most_q = 1 / (power * (_SHORTEST_MEMORY * lag) ** 2)
    q, rate = (float(f"{x:.1g}") for x in (min(TRAINED_Q, most_q), _share(lag) / power))
    return {"p": P_PER_Q * q, "q": q} if method == "ekf" else {"rate": rate}


def physical(method: str, lag: float, free: int) -> dict[str, float]:
    """For a trained physical model, before each weight's is divided by its Fisher information."""
    return {"p": P_PER_Q * TRAINED_Q, "q": TRAINED_Q} if method == "ekf" else {"rate": _share(lag) / free}


def _share(lag: float) -> float:
    """An update shows in the outputs only after the lag, so the updates within it must not overshoot."""
    return min(_SHARE_CORRECTED, _SHARE_IN_LAG / lag)
