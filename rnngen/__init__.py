"""rnngen: a compiler for recurrent models."""

from importlib import import_module
from typing import TYPE_CHECKING

from rnngen.errors import Error, Warning

if TYPE_CHECKING:
    from rnngen.adaptive import DivergenceError, Learner, Tracker, adapt, online, referent
    from rnngen.model.pytorch import from_torch
    from rnngen.fitting import Model, fit, load
    from rnngen.optim import minimize
    from rnngen.runtime.network import Network, compile
    from rnngen.runtime.objective import Objective

# A name's module is imported when the name is first used, so that a program starts with only what it needs.
_HOMES = {
    **dict.fromkeys(("DivergenceError", "Learner", "Tracker", "adapt", "online", "referent"), "adaptive"),
    **dict.fromkeys(("Model", "fit", "load"), "fitting"),
    **dict.fromkeys(("Network", "compile"), "runtime.network"),
    "Objective": "runtime.objective",
    "from_torch": "bridges.pytorch",
    "minimize": "optim",
}

__all__ = [
    "DivergenceError", "Error", "Learner", "Model", "Network", "Objective", "Tracker", "Warning",
    "adapt", "compile", "fit", "from_torch", "load", "minimize", "online", "referent",
]  # fmt: skip


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'rnngen' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"rnngen.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
