"""The history, stopping rules and result that all methods share."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf, nan, sqrt
from time import perf_counter

import numpy as np

from rnngen.errors import DataError
from rnngen.optim.objective import Array
from rnngen.optim.problem import BoundedProblem, Evaluations

# The relative change of a float64 value that rounding can hide.
ROUNDING = float(np.finfo(np.float64).eps)
# ftol looks back over this many accepted steps.
WINDOW = 10


class Reason(StrEnum):
    """Why a run stopped."""

    GTOL = "gtol"
    FTOL = "ftol"
    TARGET = "target"
    PRECISION = "precision"
    WRONG_GRADIENT = "wrong-gradient"
    PLATEAU = "plateau"
    STALLED = "stalled"
    NON_FINITE = "non-finite"
    MAX_ITER = "max_iter"
    TIME_LIMIT = "time_limit"
    CALLBACK = "callback"
    INTERRUPTED = "interrupted"


_CONVERGED = {
    Reason.GTOL: "the gradient is within gtol of zero",
    Reason.FTOL: f"the value changed by less than ftol over {WINDOW} steps",
    Reason.TARGET: "the value reached the target",
    Reason.PRECISION: "no step lowers the value at the objective's precision",
}
_MESSAGES = _CONVERGED | {
    Reason.WRONG_GRADIENT: "the gradient is wrong: it disagrees with how the value changes at this point",
    Reason.PLATEAU: (
        "stopped on a plateau, such as saturated units make, and the value is lower elsewhere: "
        "start from smaller random weights, or scale the data"
    ),
    Reason.STALLED: (
        "stalled on a slope that the method's steps cannot follow, as at very large weights or a kink: "
        "start from smaller weights, or try another method"
    ),
    Reason.NON_FINITE: "the objective or its derivatives are not finite just beyond this point",
    Reason.MAX_ITER: "max_iter iterations were done",
    Reason.TIME_LIMIT: "the time limit was reached",
    Reason.CALLBACK: "the callback asked to stop",
    Reason.INTERRUPTED: "interrupted; the best point so far is kept",
}


@dataclass(frozen=True, slots=True, eq=False)
class Progress:
    """What a callback sees: the point after `nit` iterations. `x` is the callback's to keep."""

    x: Array = field(repr=False)
    fun: float
    nit: int
    seconds: float


@dataclass(frozen=True, slots=True, eq=False)
class Result(Progress):
    """The best point of a run. `history` holds the value at the start and after each iteration."""

    history: Array = field(repr=False)
    reason: Reason
    evaluations: Evaluations
    # Options with which the same method would go on from x without warming up again.
    resume: dict[str, float] = field(default_factory=dict, repr=False)

    @property
    def success(self) -> bool:
        """Whether the run converged, as opposed to being cut short or stuck."""
        return self.reason in _CONVERGED

    @property
    def message(self) -> str:
        return _MESSAGES[self.reason]


Callback = Callable[[Progress], object]


class Stop(Exception):
    """Unwinds a method when a stopping rule holds."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


@dataclass
class Run:
    """A method calls `start`, then `accept` or `reject` once an iteration. Each may raise `Stop`."""

    problem: BoundedProblem
    callback: Callback | None = None
    max_iter: float = inf
    time_limit: float = inf
    gtol: float = 0.0
    ftol: float = 0.0
    target: float = -inf

    def __post_init__(self) -> None:
        self.history: list[float] = []
        self.resume: dict[str, float] = {}
        self._began = perf_counter()
        self._x = self.problem.start
        self.best = (inf, self._x)  # the lowest value so far, and its point
        self._recent: deque[float] = deque(maxlen=WINDOW + 1)
        self._non_finite: deque[int] = deque([0], maxlen=WINDOW + 1)

    def start(self, with_gradient: bool = True) -> tuple[Array, float, Array]:
        """The first point, its value and its gradient, which is NaN if it is not wanted."""
        problem, x = self.problem, self._x
        value, gradient = problem.value_and_grad(x) if with_gradient else (problem.value(x), x * nan)
        if value == inf:
            raise DataError(
                "the objective or its gradient is not finite at the starting point: "
                "check the data, or start from smaller weights"
            )
        self.best = (value, x)
        self._recent.append(value)
        self.history.append(value)
        problem.deadline = self._began + self.time_limit
        steepness = float(np.linalg.norm(problem.downhill(x, gradient)))
        # An objective in tiny units must not pass for converged; a steep start must not loosen the rule.
        self.gtol *= min(1.0, steepness)
        if value <= self.target:
            raise Stop(Reason.TARGET)
        if steepness == 0:
            raise Stop(Reason.GTOL)
        if self.max_iter == 0:
            raise Stop(Reason.MAX_ITER)
        return x, value, gradient

    def accept(self, x: Array, value: float, squared_gradient: float) -> None:
        """An iteration moved to x, which the method must not change afterwards."""
        self._x = x
        if value <= self.best[0]:
            self.best = (value, x)
        recent = self._recent
        recent.append(value)
        self._non_finite.append(self.problem.non_finite_trials)
        self._record(value)
        if value <= self.target:
            raise Stop(Reason.TARGET)
        if sqrt(squared_gradient) <= self.gtol:
            raise Stop(Reason.GTOL)
        slack = self.ftol * abs(value)
        if recent[0] - value <= slack and len(recent) > WINDOW and max(recent) - min(recent) <= slack:
            raise Stop(self.stalled(Reason.FTOL))
        if len(self.history) > self.max_iter:
            raise Stop(Reason.MAX_ITER)

    def moved(self, x: Array, value: float, gradient: Array) -> Array:
        """Accepts x, given its gradient, and returns the direction of steepest descent."""
        downhill = self.problem.downhill(x, gradient)
        self.accept(x, value, downhill.dot(downhill))
        return downhill

    def reject(self) -> None:
        """An iteration stayed where it was."""
        self._record(self.history[-1])
        if len(self.history) > self.max_iter:
            raise Stop(Reason.MAX_ITER)

    def stalled(self, otherwise: Reason = Reason.PRECISION) -> Reason:
        """Why progress ended. Creeping up to a non-finite region is not convergence."""
        # Non-finite trials count only if they went on while the value was already standing still.
        still = [
            trials
            for trials, value in zip(self._non_finite, self._recent, strict=False)
            if abs(value - self._recent[-1]) <= max(self.ftol, 1e-6) * abs(value)
        ]
        return Reason.NON_FINITE if self.problem.non_finite_trials > still[0] else otherwise

    def result(self, reason: Reason) -> Result:
        value, x = self.best
        return Result(
            x=self.problem.whole(x),
            fun=value,
            nit=len(self.history) - 1,
            seconds=perf_counter() - self._began,
            history=np.array(self.history),
            reason=reason,
            evaluations=self.problem.evaluations,
            resume=self.resume,
        )

    def _record(self, value: float) -> None:
        self.history.append(value)
        if self.callback is None:
            return
        w = self.problem.whole(self._x).copy()
        try:
            answer = self.callback(Progress(w, value, len(self.history) - 1, perf_counter() - self._began))
        except StopIteration:
            answer = True
        if answer is True or answer is np.True_:
            raise Stop(Reason.CALLBACK)
