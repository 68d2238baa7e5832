"""`rnngen check`: a table of each compiled kernel's error against the oracle."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from rnngen.check.comparison import ATTEMPTS, KERNELS, TOLERANCE, OracleComparison
from rnngen.optim.blas import one_thread
from rnngen.runtime.network import Network
from rnngen.runtime.shards import thread_count

__all__ = ["KERNELS", "TOLERANCE", "CheckReport", "check"]

# 300 steps cross a block of time; 9 sequences leave a group of lanes partly filled.
_CASES = (("one sequence", 1, 300), ("batch", 9, 40))


@dataclass(frozen=True)
class CheckRow:
    """`block` names where the error is largest. The error is NaN if nothing could be compared."""

    kernel: str
    case: str
    error: float
    tolerance: float
    block: str = ""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class CheckReport:
    rows: tuple[CheckRow, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return bool(self.rows) and all(row.passed for row in self.rows)

    def __str__(self) -> str:
        layout = "{:<14}{:<14}{:>14}{:>11}  {}"
        lines = [layout.format("kernel", "case", "relative error", "tolerance", "").rstrip()]
        for row in self.rows:
            outcome = "ok" if row.passed else f"FAILED in {row.block}" if row.block else "FAILED"
            lines.append(layout.format(row.kernel, row.case, f"{row.error:.1e}", row.tolerance, outcome))
        return "\n".join([*lines, *self.notes])


def check(net: Network, seed: int = 0) -> CheckReport:
    """Compares every kernel with the oracle, on one sequence and on a batch, with some targets missing."""
    rng = np.random.default_rng(seed)
    tolerance = TOLERANCE[net.dtype.name]
    comparison = OracleComparison(net, _CASES, rng)
    # A kernel is compiled when it is first called, which can happen on other cores while the oracle works.
    with one_thread(), ThreadPoolExecutor(thread_count(None)) as builders:
        for call in comparison.first_calls():
            builders.submit(call)
        try:
            references = [comparison.find_reference(rng, sequences, steps) for _, sequences, steps in _CASES]
        except KeyboardInterrupt:
            builders.shutdown(cancel_futures=True)
            raise
    rows: list[CheckRow] = []
    notes = list(net.spec.notes)
    for (case, _, steps), reference in zip(_CASES, references, strict=True):
        if reference is None:
            rows += [CheckRow(kernel, case, math.nan, tolerance) for kernel in KERNELS]
            notes.append(
                f"{case}: not checked. At each of {len(ATTEMPTS)} random points the equations or their "
                "derivatives were not finite, or too sensitive to rounding. Give the parameters an init, "
                "min and max at which the model is well behaved."
            )
            continue
        results = comparison.run_network(reference.point)
        for kernel in KERNELS:
            error, block = comparison.largest_error(results[kernel], reference, kernel)
            rows.append(CheckRow(kernel, case, error, tolerance, block))
        if (used := reference.point.u.shape[1]) < steps:
            notes.append(f"{case}: {used} steps only; longer runs were not finite or too sensitive.")
        if reference.zero_gradients:
            notes.append(f"{case}: the gradient is zero for {', '.join(reference.zero_gradients)}.")
    return CheckReport(tuple(rows), tuple(notes))
