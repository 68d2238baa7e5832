"""Trains a task by Moller's method and by the hybrid, from the same weights."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import rnngen
from rnngen.demo.tasks import Task
from rnngen.optim import minimize
from rnngen.optim.objective import Array


@dataclass(frozen=True, eq=False)
class Curves:
    """One method's runs. `errors[seed, epoch]` is E; epoch 0 is the start."""

    label: str
    errors: Array
    seconds: float

    @property
    def final(self) -> Array:
        return self.errors[:, -1]

    def epochs_to(self, goals: Array) -> Array:
        """The first epoch at which each seed is at or below its goal; infinity if there is none."""
        reached = self.errors <= goals[:, None]
        return np.where(reached.any(axis=1), reached.argmax(axis=1), np.inf)


@dataclass(frozen=True)
class PairedRuns:
    title: str
    moller: Curves
    hybrid: Curves


def compare(task: Task, seeds: int, epochs: int, after_run: Callable[[], object]) -> PairedRuns:
    network = rnngen.compile(task.network, sizes=task.sizes)
    objective = network.objective(u=task.u, y=task.y)
    starts = [network.init(seed=seed) for seed in range(seeds)]
    # Kernels are built on first use, which is not training time.
    minimize(objective, starts[0], max_iter=1)

    def train(method: str, label: str) -> Curves:
        errors, seconds = np.empty((seeds, epochs + 1)), 0.0
        for row, start in zip(errors, starts, strict=True):
            result = minimize(objective, start, method, max_iter=epochs)
            if result.reason == "interrupted":
                raise KeyboardInterrupt
            # A run that stops early keeps its last error.
            row[:] = np.pad(result.history, (0, epochs - result.nit), mode="edge")
            seconds += result.seconds
            after_run()
        return Curves(label, errors, seconds)

    return PairedRuns(task.title, train("scg", "Moller"), train("hybrid-scg", "hybrid"))
