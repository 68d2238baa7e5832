"""The options of `fit` that steer training, and their checks."""

import sys
from dataclasses import dataclass
from math import inf
from typing import Any

from rnngen.optim import METHODS
from rnngen.optim import options as checks
from rnngen.runtime.shards import thread_count

_MOST_ASKED_STARTS = 10_000


@dataclass(frozen=True)
class Options:
    """The caller's choices. None leaves one to the plan."""

    method: str | None
    seed: int
    time_limit: float | None
    l2: float | None
    l1: float
    starts: int | None
    validation: float | None
    max_iter: int | None
    threads: Any
    window: int | None = None


def checked_options(given: Options) -> Options:
    def optional(check: Any, name: str, *rules: Any, **named_rules: Any) -> Any:
        value = getattr(given, name)
        return None if value is None else check(name, value, *rules, **named_rules)

    time_limit = optional(checks.number, "time_limit", below=None)
    return Options(
        optional(checks.choice, "method", METHODS),
        checks.count("seed", given.seed, least=0),
        None if time_limit == inf else time_limit,
        optional(checks.number, "l2", zero=True),
        optional(checks.number, "l1", zero=True) or 0.0,
        optional(checks.count, "starts", most=_MOST_ASKED_STARTS),
        optional(checks.number, "validation", zero=True, below=1),
        optional(checks.count, "max_iter", least=0, most=sys.maxsize),
        thread_count(given.threads),
        optional(checks.count, "window"),
    )
