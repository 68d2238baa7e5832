"""Takes a model and its training records; gives the linear model that it has to beat."""

from __future__ import annotations

from collections.abc import Sequence

from rnngen.data import Record
from rnngen.fitting import Model, fit

_STARTS = 4
_MOST_STATES = 12


def linear_model(
    model: Model, records: Sequence[Record], time_limit: float | None = None, threads: int | None = None
) -> Model | None:
    """It has the model's `nx`, if there is one. A model that is itself the linear one gets None."""
    if model.spec.name == "linear":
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
