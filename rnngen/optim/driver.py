"""`minimize`, which checks the options, runs the chosen method and reports why it stopped."""

from collections.abc import Callable
from inspect import Parameter, signature
from math import inf, isnan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rnngen.errors import OptionError
from rnngen.optim import adam, cg, gd, lbfgs, lm, newton, options, scg
from rnngen.optim.diagnosis import diagnose_stop
from rnngen.optim.objective import Differentiable
from rnngen.optim.problem import BoundedProblem, OutOfTime
from rnngen.optim.run import Callback, Reason, Result, Run, Stop

# Each is called with (problem, run, **options), and returns only if it can go no further.
METHODS: dict[str, Callable[..., Reason]] = {
    "hybrid-scg": scg.hybrid,
    "scg": scg.moller,
    "cg": cg.conjugate_gradients,
    "gd": gd.gradient_descent,
    "lm": lm.levenberg_marquardt,
    "newton-cg": newton.trust_region,
    "lbfgs": lbfgs.lbfgs,
    "adam": adam.adam,
}


def minimize(
    objective: Differentiable,
    w: ArrayLike,
    method: str = "hybrid-scg",
    max_iter: int | None = 500,
    callback: Callback | None = None,
    time_limit: float | None = None,
    *,
    gtol: float = 1e-10,
    ftol: float = 1e-14,
    target: float | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    fixed: ArrayLike | None = None,
    diagnose: bool = True,
    **method_options: Any,
) -> Result:
    """Minimise the objective from w, which is left unchanged.

    The run ends after `max_iter` iterations or `time_limit` seconds; when the gradient's norm is at
    most `gtol` (times the first norm, if that is below 1); when ten steps change the value by at most
    the fraction `ftol`; when the value reaches `target`; when `callback(progress)` returns True; or on
    Ctrl-C. The result is the best point so far, and its `reason` says which.

    With `diagnose`, a few more evaluations tell a minimum from a wrong gradient, a plateau or a stall.

    `lower`, `upper` and `fixed` add to the objective's own attributes of those names.
    """
    solve = METHODS[options.choice("method", method, METHODS)]
    for name in method_options:
        if name not in (own := _keywords(solve)):
            raise OptionError(
                f"{method} has no option {name!r}; it takes {', '.join(own)}, and every method takes "
                f"max_iter, callback, time_limit, {', '.join(_keywords(minimize))}"
            )
    if callback is not None and not callable(callback):
        raise OptionError(f"callback must be a function, not {callback!r}")
    if target is not None and isnan(options.real(target)):
        raise OptionError(f"target must be a number, not {target!r}")
    problem = BoundedProblem(objective, w, lower, upper, fixed)
    run = Run(
        problem,
        callback,
        max_iter=inf if max_iter is None else options.count("max_iter", max_iter, least=0),
        time_limit=options.number(
            "time_limit", inf if time_limit is None else time_limit, zero=True, below=None
        ),
        gtol=options.number("gtol", gtol, zero=True),
        ftol=options.number("ftol", ftol, zero=True),
        target=-inf if target is None else float(target),
    )
    try:
        # Overflow at a trial point is expected: the step is rejected.
        with np.errstate(all="ignore"):
            try:
                reason = solve(problem, run, **method_options)
            except Stop as stop:
                reason = stop.reason
            if diagnose:
                reason = diagnose_stop(problem, run, reason, ftol)
    except OutOfTime:
        reason = Reason.TIME_LIMIT
    except KeyboardInterrupt:
        if not run.history:
            raise
        reason = Reason.INTERRUPTED
    return run.result(reason)


def _keywords(function: Callable[..., object]) -> list[str]:
    parameters = signature(function).parameters.values()
    return [each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY]
