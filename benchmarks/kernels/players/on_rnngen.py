"""rnngen, through its public API."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import rnngen
from benchmarks.kernels.problem import Call, Offer, Problem


def versions() -> dict[str, str]:
    return {"rnngen": version("rnngen")}


def offers(problem: Problem) -> Iterator[Offer]:
    case = problem.case
    u, y = (problem.u, problem.y) if case.batch > 1 else (problem.u[0], problem.y[0])
    weights, directions = list(problem.weights), list(problem.directions)

    @cache
    def network() -> Any:
        return rnngen.compile(problem.spec, sizes=case.sizes, dtype=case.dtype)

    def at_fresh_weights(name: str) -> Callable[[], Call]:
        method = getattr(network().objective(u=u, y=y, threads=1), name)
        return lambda: lambda i: method(weights[i])

    def product(name: str) -> Callable[[], Call]:
        objective = network().objective(u=u, y=y, threads=1)
        method, point = getattr(objective, name), weights[0]

        def arm() -> Call:
            objective.value_and_grad(point)
            return lambda i: method(point, directions[i])

        return arm

    def simulation() -> Callable[[], Call]:
        simulate = network().simulate
        return lambda: lambda i: simulate(weights[i], u)

    yield Offer("forward", "", partial(at_fresh_weights, "value"))
    yield Offer("gradient", "", partial(at_fresh_weights, "value_and_grad"))
    yield Offer("hvp", "", partial(product, "hvp"))
    yield Offer("gnvp", "", partial(product, "gnvp"))
    yield Offer("jacobian", "", partial(at_fresh_weights, "jacobian"))
    yield Offer("simulate", "", simulation)
