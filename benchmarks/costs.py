"""Measures what surrounds the kernels: call overhead, start-up, threads, long records and silence.

Run `python -m benchmarks.costs` on an idle machine with two cores or more. It takes about a minute.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import numpy as np

import rnngen
from rnngen.codegen.kernels.source import generate
from rnngen.codegen.variant import Variant
from rnngen.demo.tasks import chapter_tasks

FIRST_USE = """
import resource, numpy as np, rnngen
net = rnngen.compile("lstm", sizes=%r)
objective = net.objective(u=np.ones(10), y=np.ones(10))
w = net.init()
objective.value_and_grad(w), objective.hvp(w, w)
print(max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))
"""


def best(call: Callable[[int], object], seconds: float = 0.2, repeat: int = 1) -> float:
    """The least time of a call, which gets 0 and 1 in turn."""
    turns, times = count(), []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(repeat):
            call(next(turns) % 2)
        times.append((time.perf_counter() - start) / repeat)
    return min(times)


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, shape)


def gradient_time(
    net: rnngen.Network, u: np.ndarray, y: np.ndarray, w: np.ndarray | None = None, **options
) -> float:
    objective = net.objective(u=u, y=y, **options)
    w = net.init() if w is None else w
    points = [w, w * 0.99]
    objective.value(points[1])
    return best(lambda i: objective.value_and_grad(points[i]))


def overhead() -> Iterator[tuple[str, str]]:
    net, u = rnngen.compile("grnn", sizes={"nh": 3}), noise(1, 1)
    objective, w = net.objective(u=u, y=u), [net.init(0), net.init(1)]
    learner, tracker = rnngen.online(net), rnngen.adapt(net, "rtrl")
    tracker.run(noise(100), noise(100))
    calls = {
        "simulate": lambda i: net.simulate(w[i], u),
        "value": lambda i: objective.value(w[i]),
        "value_and_grad": lambda i: objective.value_and_grad(w[i]),
        "hvp": lambda i: objective.hvp(w[0], w[i]),
        "Learner.run": lambda i: learner.run(u, u),
        "Tracker.run": lambda i: tracker.run(u, u),
    }
    for name, call in calls.items():
        yield f"`{name}` on one step", f"{best(call, repeat=1000) * 1e6:.1f} µs"


def start_up() -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as cache:

        def process(sizes: dict[str, int]) -> tuple[float, int]:
            """Seconds, and the most megabytes that it or the C compiler took."""
            start, command = time.perf_counter(), [sys.executable, "-c", FIRST_USE % (sizes,)]
            peak = subprocess.check_output(command, env=os.environ | {"RNNGEN_CACHE": cache})
            return time.perf_counter() - start, int(peak) // 1000

        for units, layers in ((32, 1), (128, 1), (512, 1), (32, 2), (32, 20)):
            sizes = {"nh": units, "layers": layers}
            lines = generate(
                rnngen.compile("lstm", sizes).spec, Variant("float64", ("hvp",)), "lstm"
            ).code.count("\n")
            (cold, peak), (cached, _) = process(sizes), min(process(sizes) for _ in range(3))
            yield (
                f"new process to gradient and H v, lstm {units}{f' x {layers} layers' * (layers > 1)}",
                f"{cold:.1f} s and {peak} MB, {cached:.2f} s from the cache; {lines} lines of C",
            )


def threads() -> Iterator[tuple[str, str]]:
    for cell, units, batch, steps in (
        ("grnn", 10, 8, 50),
        ("grnn", 10, 64, 200),
        ("gru", 20, 64, 500),
        ("lstm", 48, 32, 300),
    ):
        net, u = rnngen.compile(cell, sizes={"nh": units}), noise(batch, steps, 1)
        one, two = (gradient_time(net, u, u, threads=n) for n in (1, 2))
        yield f"two threads over one, {cell} {units}, {batch} x {steps} steps", f"{one / two:.2f}x"


def long_records() -> Iterator[tuple[str, str]]:
    net = rnngen.compile("grnn", sizes={"nh": 10})
    for steps in (1000, 100_000, 10_000_000):
        u = noise(steps, 1)
        yield (
            f"gradient per step, grnn 10, {steps:,} steps",
            f"{gradient_time(net, u, u) / steps * 1e9:.0f} ns",
        )


def silence() -> Iterator[tuple[str, str]]:
    net, u = rnngen.compile("grnn", sizes={"nh": 10}, dtype="float32"), noise(20_000, 1)
    # Without biases the state decays to zero; with one target, at the end, so does the adjoint.
    parameters = net.unpack(net.init())
    parameters["B"][:, -1] = 0
    quiet, last = np.zeros_like(u), np.full_like(u, np.nan)
    quiet[::500], last[::500] = 1, 1
    loud, silent = (gradient_time(net, *data, net.pack(parameters)) for data in ((u, u), (quiet, last)))
    yield "silence and vanishing gradients over noise, grnn 10, float32", f"{silent / loud:.2f}x"


class Timed:
    """An objective that adds up the time spent in its calls."""

    def __init__(self, objective: rnngen.Objective) -> None:
        self.seconds = 0.0
        for name in ("value", "value_and_grad", "hvp"):
            setattr(self, name, partial(self.call, getattr(objective, name)))

    def call(self, method: Callable[..., object], *vectors: np.ndarray) -> object:
        start = time.perf_counter()
        result = method(*vectors)
        self.seconds += time.perf_counter() - start
        return result


def optimiser_share() -> Iterator[tuple[str, str]]:
    for task in chapter_tasks():
        net = rnngen.compile(task.network, sizes=task.sizes)
        objective = net.objective(u=task.u, y=task.y)
        objective.hvp(net.init(), net.init())
        timed = Timed(objective)
        seconds = rnngen.minimize(timed, net.init(), method="hybrid-scg", max_iter=1000).seconds
        yield f"`hybrid-scg` inside the objective, {task.title}", f"{timed.seconds / seconds:.0%}"


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m benchmarks.costs", description=__doc__).parse_args()
    print("| what | measured |\n|---|---|")
    for measure in (overhead, start_up, threads, long_records, silence, optimiser_share):
        for row in measure():
            print("| {} | {} |".format(*row))
