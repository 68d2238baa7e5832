"""rnngen: a compiler for recurrent models."""

from importlib import import_module
from typing import TYPE_CHECKING

from rnngen.errors import Error, Warning

if TYPE_CHECKING:
    from rnngen.adaptive import Tracker, adapt
    from rnngen.fitting import fit
    from rnngen.learning.equivalence import referent
    from rnngen.learning.learner import DivergenceError, Learner, online
    from rnngen.model import Model, load
    from rnngen.model.pytorch import from_torch
    from rnngen.optim import minimize
    from rnngen.runtime.network import Network, compile
    from rnngen.runtime.objective import Objective

# A name's module is imported when the name is first used, so that a program starts with only what it needs.
_HOMES = {
    **dict.fromkeys(("DivergenceError", "Learner", "online"), "learning.learner"),
    **dict.fromkeys(("Tracker", "adapt"), "adaptive"),
    **dict.fromkeys(("Model", "load"), "model"),
    **dict.fromkeys(("Network", "compile"), "runtime.network"),
    "Objective": "runtime.objective",
    "fit": "fitting",
    "from_torch": "model.pytorch",
    "minimize": "optim",
    "referent": "learning.equivalence",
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
