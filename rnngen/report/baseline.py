"""Takes a model and its training records; gives the linear model that it has to beat."""

from __future__ import annotations

from collections.abc import Sequence

from rnngen.data import Record
from rnngen.fitting import Model, fit
from rnngen.spec import Spec, load

_STARTS = 4
_MOST_STATES = 12


def linear_model(
    model: Model, records: Sequence[Record], time_limit: float | None = None, threads: int | None = None
) -> Model | None:
    """It has the model's `nx`, if there is one. A model that is itself the linear one gets None."""
    if _is_baseline(model.spec):
        return None
    states = model.spec.sizes.get("nx", 0)
    return fit(
        "linear",
        data=records,
        sizes={"nx": min(states, _MOST_STATES)} if states else None,
        starts=_STARTS if time_limit is None else None,
        time_limit=time_limit,
        threads=threads,
        progress=False,
    )


def _is_baseline(spec: Spec) -> bool:
    """By its equations, since an edited copy keeps its name. Those of a series also define its input."""
    own = [e.text for e in spec.equations if not e.text.startswith(("target(", "concat(target("))]
    return sorted(own) == sorted(e.text for e in load("linear").equations) and not spec.losses
