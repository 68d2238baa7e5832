"""Assembles a learner's C from a spec and a variant.

learner/memory.h.j2 declares what a learner keeps, and learner/sample.c.j2 learns from one sample.
"""

from __future__ import annotations

import math
from typing import Any

from rnngen.codegen.learner.step import LearnerStep
from rnngen.codegen.learner.variant import (
    GROUP,
    WINDUP_SAMPLES,
    LearnerVariant,
    column_heights,
    weight_offsets,
)
from rnngen.codegen.render import render_named
from rnngen.codegen.target import MOST_LANES, padded
from rnngen.codegen.variant import Source
from rnngen.derive.measurements import measurements
from rnngen.derive.recursions import sensitivities
from rnngen.ir import build
from rnngen.ir.step import translate
from rnngen.ir.sweep import forward_sweep
from rnngen.spec.model import Spec


def generate(spec: Spec, plan: LearnerVariant, prefix: str) -> Source:
    templates = "learner/library.c.j2", "learner/declarations.h.j2"
    code, declarations = render_named(templates, prefix, learner_context(spec, plan))
    return Source(code, declarations, declarations)


def learner_context(spec: Spec, plan: LearnerVariant) -> dict[str, Any]:
    """All that the templates in learner/ take."""
    step, free, offsets = translate(spec), spec.n_free, weight_offsets(spec)
    quantities, outputs = measurements(step) if plan.method == "ekf" else (build.sum_of(step.loss), [])
    results = {"outputs": step.outputs} | ({"residuals": quantities} if outputs else {})
    code = LearnerStep(
        *sensitivities(forward_sweep(step, quantities), plan.second_order), results, plan.dtype
    )
    gains = [offsets[name] + i for name in plan.second_order for i in range(step.signals[name].size)]

    columns, moving = padded(free), code.slopes.size
    kept = {
        "w": columns + spec.n_weights - free + MOST_LANES,
        "state": code.state.size + MOST_LANES,
        "slopes": moving * columns,
    }
    if any(math.isfinite(bound) for p in spec.parameters if not p.fixed for bound in (p.lower, p.upper)):
        kept |= {"lower": columns, "upper": columns}
    scratch = {"rows": code.n_rows * columns, "change": columns, "scratch": code.temporaries.scratch}
    wide = {}  # in double, whatever the dtype
    if plan.method == "rtrl":
        kept["rate"] = columns
        if plan.adaptation:
            kept |= dict.fromkeys(("rho", "least_rate", "most_rate", "previous"), columns)
        if gains:
            kept |= {"theta": len(gains), "echo": len(gains) * columns}
    elif plan.covariance == "dense":
        kept |= {"r": spec.n_outputs, "q": columns, "ceiling": columns}
        wide = {"half": sum(column_heights(free, 1))}
        wide |= dict.fromkeys(("pending", "wide_row", "wide_gain", "column_sums"), columns)
    else:
        kept |= {"r": spec.n_outputs, "d": columns, "factor": sum(column_heights(free, MOST_LANES))}
        kept |= {"q": columns, "ceiling": columns} if plan.covariance != "factored" else {}
        kept |= {"turn": 1} if plan.covariance == "staggered" else {}
        scratch["gain"] = columns
    real = "double" if plan.dtype == "float64" else "float"
    members = [("double", name, size) for name, size in wide.items()]
    members += [(real, name, padded(size)) for name, size in (kept | scratch).items() if size]
    return {
        "spec": spec,
        "plan": plan,
        "dtype": plan.dtype,
        "batch": False,
        "learner_step": code,
        "members": members,
        "kept": {name for name, size in kept.items() if size},
        "free": free,
        "columns": columns,
        "moving": moving,
        "group": GROUP,
        "windup_samples": WINDUP_SAMPLES,
        "measured_outputs": outputs,
        "gains": gains,
    }
