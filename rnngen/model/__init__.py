"""A trained model in physical units, and its file."""

from rnngen.model.delays import delayed, undelayed
from rnngen.model.model import Model, load
from rnngen.model.training import SetAside, Training
from rnngen.system import Disturbance, Scaling, StatePrior

__all__ = [
    "Disturbance",
    "Model",
    "Scaling",
    "SetAside",
    "StatePrior",
    "Training",
    "delayed",
    "load",
    "undelayed",
]
