"""Measures how far a float32 export drifts from a float64 one, by building and running both."""

from typing import Any

import numpy as np

from rnngen.codegen.variant import Source
from rnngen.export.report import Drift, state_bytes
from rnngen.export.source import Sources
from rnngen.runtime.arrays import Array
from rnngen.runtime.cache import PREFIX, load_library
from rnngen.system import System

_DECLARATIONS = f"""
void {PREFIX}_reset(void *state);
void {PREFIX}_run(void *state, size_t steps, const void *u, void *y);
"""


def measure_drift(model: System, u: Array) -> Drift:
    """Both get the same inputs: `u`, which is in physical units, rounded to float32."""
    inputs = u.astype(np.float32)
    single, double = (_run(Sources(model, dtype), inputs.astype(dtype)) for dtype in ("float32", "float64"))
    # An unstable model leaves the range of float32, which is no fault of the export.
    steps = int(np.logical_and.accumulate((np.abs(double) < 1e30).all(axis=1)).sum())
    if not steps:
        return Drift(0, np.zeros(0), np.zeros(0), np.zeros(0))
    error = np.abs(single[:steps] - double[:steps])
    rounding = np.spacing(np.abs(double[:steps]).max(axis=0).astype(np.float32)).astype(np.float64) / 2
    return Drift(steps, error.max(axis=0), double[:steps].std(axis=0), rounding)


def _run(sources: Sources, u: Array) -> Array:
    texts = sources.texts(PREFIX, {".c": "model.c.j2", ".h": "model.h.j2"})
    source = Source(texts[f"{PREFIX}.c"], texts[f"{PREFIX}.h"], _DECLARATIONS)
    library = load_library(source.code + source.header, lambda: source)
    pointer: Any = library.ffi.from_buffer
    state = np.zeros(state_bytes(sources, word=8) // 8 + 1)
    y = np.empty((len(u), sources.model.spec.n_outputs), u.dtype)
    library.functions.net_reset(pointer(state))
    library.functions.net_run(pointer(state), len(u), pointer(u), pointer(y))
    return y.astype(np.float64)
