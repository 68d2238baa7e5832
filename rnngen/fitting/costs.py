"""Estimates what training costs from the sizes alone, never from timings, so that a seed gives one plan."""

from rnngen.fitting.windows import BATCH_SIZE, WARMUP, WINDOW, steps_per_sweep
from rnngen.runtime.network import Network

# An iteration of lm from a sketch costs about this many gradients.
_SKETCHED = 40


def iteration_seconds(network: Network, method: str, steps: int, window: int = WINDOW) -> float:
    """On `steps` samples, as measured on one AVX2 core."""
    spec, n, state = network.spec, network.spec.n_free, network.n_state
    gradient = 5e-8 + 2e-10 * spec.n_weights + 1e-9 * sum(equation.value.size for equation in spec.equations)
    if method == "adam":
        batch = BATCH_SIZE * min(window * (1 + WARMUP / WINDOW), steps)
        return (
            steps_per_sweep(steps, window) * (4e-4 + batch * gradient * network.dtype.itemsize / 16)
            + steps * gradient
        )
    if method == "lm":
        matrix = (n + state) * (2.8e-11 * n * spec.n_outputs + 5e-11 * state**2 + 2e-9)
        return 1e-3 + 1e-11 * n**3 + steps * (4 * gradient + min(matrix, _SKETCHED * gradient))
    return 1e-4 + steps * gradient * (30 if method == "newton-cg" else 2)
