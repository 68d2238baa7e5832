"""Fits the linear state-space model that a nonlinear one has to beat."""

from collections.abc import Sequence

from rnngen.data import Record
from rnngen.fitting.dataset import read_measurements
from rnngen.fitting.driver import train
from rnngen.fitting.options import Options, checked_options
from rnngen.model import Model
from rnngen.report.set_aside import without_set_aside
from rnngen.spec import Spec, load

_MOST_STATES = 12


def linear_model(
    model: Model, records: Sequence[Record], time_limit: float | None = None, threads: int | None = None
) -> Model | None:
    """Fits the baseline, with the model's `nx` if it has one. The linear model itself gets None."""
    if _is_baseline(model.spec):
        return None
    states = model.spec.sizes.get("nx", 0)
    options = checked_options(Options(None, 0, time_limit, None, 0.0, None, None, None, threads))
    given = read_measurements(None, None, without_set_aside(model, records), None, None, None, None)
    # Unlike `fit`, this raises no warnings, which would pass for the model's own.
    return train("linear", given, options, {"nx": min(states, _MOST_STATES)} if states else None)


def _is_baseline(spec: Spec) -> bool:
    """Judges by the equations, since an edited copy keeps its name. A series' also define its input."""
    own = [e.text for e in spec.equations if not e.text.startswith(("target(", "concat(target("))]
    return sorted(own) == sorted(e.text for e in load("linear").equations) and not spec.losses
