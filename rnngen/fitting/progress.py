"""Prints the fall of the training error in a few lines, where a bar would litter a log."""

import sys
import threading
from math import inf
from time import monotonic

# Each line comes after this many times the iterations of the one before.
_SPACING = 3


class ProgressLog:
    def __init__(self) -> None:
        self._lock, self._began = threading.Lock(), monotonic()
        self._iterations, self._due = 0, 1
        self._lowest = self._shown = inf

    def note(self, error: float) -> None:
        with self._lock:
            self._iterations += 1
            self._lowest = min(self._lowest, error)
            if self._iterations >= self._due:
                self.show()

    def show(self) -> None:
        """Prints a line, if the error has visibly fallen since the last."""
        if (lowest := float(f"{self._lowest:.4g}")) < self._shown:
            self._shown, self._due = lowest, _SPACING * self._iterations
            seconds = monotonic() - self._began
            line = f"{seconds:6.1f} s  iteration {self._iterations:<6} lowest scaled error {lowest:g}"
            print(line, file=sys.stderr, flush=True)
