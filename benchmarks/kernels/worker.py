"""A long-lived process that builds and times one library's forms: `python -m ...worker MODULE`.

It takes pickled (method, arguments) pairs on standard input and pickles each answer to standard output.
"""

import gc
import importlib
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import numpy as np

from benchmarks.kernels.problem import Call, Problem

# Calls are timed in bursts this long, so that reading the clock costs nothing.
BURST_SECONDS = 1e-3
LONG_CALL_SECONDS = 0.05


def move_to(cores: Collection[int]) -> None:
    """Affinity belongs to a thread, and the libraries start threads of their own."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


class Worker:
    def __init__(self, module: str) -> None:
        self.all_cores = os.sched_getaffinity(0)
        self.timing_core = {max(self.all_cores)}
        # Thread pools take their size from the affinity at import.
        move_to(self.timing_core)
        self.player = importlib.import_module(f"benchmarks.kernels.players.{module}")
        self.library_versions = self.player.versions()
        self.forms: dict[tuple[str, str], Callable[[], Call]] = {}
        self.rows = 0
        self.calls_made = 0

    def versions(self) -> dict[str, str]:
        return {"python": sys.version.split()[0], "numpy": np.__version__, **self.library_versions}

    def prepare(
        self, problem: Problem, kernels: Collection[str], seconds: float, all_forms: bool
    ) -> list[dict[str, Any]]:
        """Builds each form and calls it once, to record its `numbers`, `error`, or why it was `skipped`."""
        move_to(self.all_cores)
        self.forms.clear()
        self.rows = len(problem.weights)
        deadline = time.monotonic() + seconds
        records = []
        for offer in self.player.offers(problem):
            if offer.kernel not in kernels:
                continue
            record: dict[str, Any] = {"kernel": offer.kernel, "form": offer.form}
            records.append(record)
            start = time.monotonic()
            if offer.skip and not all_forms:
                record["skipped"] = offer.skip
            elif start > deadline:
                record["skipped"] = f"set-up had taken {seconds:g} s"
            else:
                try:
                    arm = offer.build()
                    result = offer.result(arm()(0))
                except Exception:
                    record["error"] = traceback.format_exc()
                    continue
                parts = result if isinstance(result, tuple) else (result,)
                record["numbers"] = [np.array(part).ravel() for part in parts]
                record["setup_seconds"] = time.monotonic() - start
                self.forms[offer.kernel, offer.form] = arm
        return records

    def measure(self, kernel: str, form: str, seconds: float) -> float:
        """The seconds per call in the fastest burst. No call has the same vector as the one before."""
        move_to(self.timing_core)
        call = self.forms[kernel, form]()
        best, burst = np.inf, 1
        gc.disable()
        deadline = time.perf_counter() + seconds
        while True:
            # Row 0 is left out: it is the point that was checked, and the products' point.
            rows = [1 + (self.calls_made + i) % (self.rows - 1) for i in range(burst)]
            self.calls_made += burst
            start = time.perf_counter()
            for row in rows:
                call(row)
            end = time.perf_counter()
            # The first call finds the caches cold, which only a long call can ignore.
            warm = best < np.inf or end - start > LONG_CALL_SECONDS
            best = min(best, (end - start) / burst)
            if warm and end > deadline:
                gc.enable()
                return best
            burst = max(1, int(BURST_SECONDS / best))


def serve(module: str) -> None:
    # Whatever a library or its compiler prints must stay out of the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    worker = Worker(module)
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(worker, method)(*arguments), answers)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
