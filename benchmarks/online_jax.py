"""Times the learners of benchmarks/online.py as jitted JAX scans, on a folder of cases.

The recursion is written by hand for the GRNN, which is faster than JAX's own forward mode, and leaves out
the columns that are always zero.
"""

import itertools
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.kernels.players.on_jax import jax, jnp, lax, versions
from benchmarks.online import RATE, P, R, fastest


def sample(method, fused, carry, data):
    """`fused` spells products as sums, which XLA merges with their neighbours."""

    def times(a, b):
        if not fused:
            return a @ b
        return (a * b).sum(-1) if b.ndim == 1 else (a[..., None] * b).sum(-2)

    (W, C, z, S, covariance), (u, target) = carry, data
    nh, one = len(z), jnp.ones(1, z.dtype)
    x = jnp.concatenate([z, u, one])
    z = jnp.tanh(times(W, x))
    direct = (jnp.eye(nh, dtype=z.dtype)[:, :, None] * x).reshape(nh, -1)
    S = (1 - z * z)[:, None] * (times(W[:, :nh], S) + direct)
    y = times(C[:nh], z) + C[nh]
    by_W, by_C, error = times(C[:nh], S), jnp.concatenate([z, one]), target[0] - y
    if method == "rtrl":
        step = RATE * error
    else:
        row = jnp.concatenate([by_W, by_C])
        gain = times(covariance, row)
        inverse = 1 / (times(row, gain) + R)
        covariance = covariance - (gain * inverse)[:, None] * gain
        by_W, by_C, step = gain[: W.size], gain[W.size :], error * inverse
    return (W + step * by_W.reshape(W.shape), C + step * by_C, z, S, covariance), y


def measure(path):
    case, best = np.load(path), {}
    method, W, C = str(case["method"]), case["W"], case["C"]
    nh, dtype = len(W), W.dtype
    covariance = P * np.eye(W.size + C.size, dtype=dtype) if method == "ekf" else None
    start = (W, C, np.zeros(nh, dtype), np.zeros((nh, W.size), dtype), covariance)
    arguments = jax.device_put((start, (case["u"], case["y"])))
    for fused, unroll in itertools.product((False, True), (1, 4)):
        scan = jax.jit(partial(lax.scan, partial(sample, method, fused), unroll=unroll))
        difference = np.abs(scan(*arguments)[1] - case["outputs"][:, 0]).max()
        assert difference < (1e-8 if dtype == np.float64 else 1e-2), (path, difference)
        form = f"{'sums' if fused else 'dot'}, unroll {unroll}"
        best[form] = fastest(lambda scan=scan: jax.block_until_ready(scan(*arguments))) / len(case["u"])
    form = min(best, key=best.get)
    return best[form], form


if __name__ == "__main__":
    version = versions()["jax"]
    print(
        json.dumps([version, {path.stem: measure(path) for path in sorted(Path(sys.argv[1]).glob("*.npz"))}])
    )
