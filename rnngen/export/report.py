"""Estimates and prints an export's costs on a 32-bit target with one lane."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rnngen.codegen.products import TURN
from rnngen.codegen.target import padded
from rnngen.export.source import Sources
from rnngen.ir.node import Node, Op
from rnngen.runtime.arrays import Array
from rnngen.spec.primitives import PRIMITIVES, Cost

_FUNCTIONS = [name for name, primitive in PRIMITIVES.items() if primitive.cost > Cost.CHEAP]
# Saved registers and spills, of all the functions under one call.
_FRAMES_BYTES = 384
_FIXED_CODE_BYTES, _LEARNER_CODE_BYTES = 500, 1200
# Past this share of an output's spread, float32 is not to be trusted.
_LARGE_DRIFT = 1e-2


@dataclass(frozen=True, eq=False)
class Drift:
    """For each output, in physical units, over `steps` steps."""

    steps: int
    largest: Array  # difference between float32 and float64
    spread: Array  # the output's standard deviation
    rounding: Array  # what storing the output as float32 alone can lose


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Sizes are in bytes."""

    dtype: str
    constants: int
    code: int  # an estimate
    ram: Mapping[str, int]  # by the struct that the caller owns
    stack: int  # of a step
    operations: Mapping[str, int]  # of a step
    output_names: tuple[str, ...]
    files: tuple[Path, ...] = ()
    drift: Drift | None = None
    notes: tuple[str, ...] = ()

    @property
    def flash(self) -> int:
        return self.constants + self.code

    def __repr__(self) -> str:
        ram = [f"{size:,} bytes for each {name}" for name, size in self.ram.items()]
        rows = [
            ("files", ", ".join(map(str, self.files))),
            (
                "flash",
                f"about {self.flash:,} bytes: {self.constants:,} of {self.dtype} constants, and the code",
            ),
            ("RAM", f"{', '.join(ram)}; up to {self.stack:,} bytes of stack in a step"),
            ("operations", ", ".join(f"{n:,} {name}" for name, n in self.operations.items()) + " per step"),
            *(("drift", line) for line in self._drift_lines()),
            *(("note", note) for note in self.notes),
        ]
        return "\n".join(f"{label:<12}{text}" for label, text in rows)

    def _drift_lines(self) -> Iterator[str]:
        if not (drift := self.drift):
            return
        columns = zip(self.output_names, drift.largest, drift.spread, drift.rounding, strict=False)
        for name, largest, spread, rounding in columns:
            line = (
                f"{name} is within {largest:.2g} of float64 over {drift.steps:,} steps "
                f"(its spread is {spread:.2g}, and its own rounding {rounding:.2g})"
            )
            close = largest <= max(_LARGE_DRIFT * spread, 8 * rounding)
            yield line if close else f"{line}: TOO FAR for most uses; the model may be chaotic or integrating"


def state_bytes(sources: Sources, word: int = 4) -> int:
    """`word` is the size of a size_t."""
    itemsize, state = np.dtype(sources.dtype).itemsize, sources.state
    words = len(state.rings) * state.has_delay_lines + (TURN.name in sources.step.uses)
    size = (state.size + sources.scratch) * itemsize
    return padded(padded(size, word) + words * word, max(word, itemsize)) if words else size


def costs(sources: Sources, name: str) -> Report:
    itemsize, spec = np.dtype(sources.dtype).itemsize, sources.model.spec
    flash = sum(table.count for table in [*sources.weights, *sources.tables]) * itemsize
    code = _FIXED_CODE_BYTES + _code_bytes(sources.step.nodes)
    ram = {f"{name}_state": state_bytes(sources)}
    if sources.jacobians:
        code += _code_bytes(sources.jacobians.nodes)
        x, u, y = max(spec.n_state, 1), max(spec.n_inputs, 1), spec.n_outputs
        ram[f"{name}_linear"] = ((x + y) * (x + u + 1) + sources.jacobians.temporaries.scratch) * itemsize
    if sources.learning:
        context = sources.learning.context
        flash += sum(table.count for table in context["learner_step"].tables) * itemsize
        code += 4 * _code_bytes(sources.step.nodes) + _LEARNER_CODE_BYTES
        ram[f"{name}_learner"] = sources.learning.bytes
    scalings = sum(table.count for part in (sources.inputs, sources.outputs) for table in part.values())
    operations = _operations(sources.step.nodes) + Counter({"other": scalings})
    ordered = {name: operations[name] for name in ("multiply-adds", *_FUNCTIONS, "other") if operations[name]}
    stack = max(step.temporaries.stack for step in sources.steps) * itemsize + _FRAMES_BYTES
    outputs = sources.model.output_names
    return Report(sources.dtype, flash, round(code, -2), ram, stack, ordered or {"other": 0}, outputs)


def _code_bytes(nodes: Sequence[Node]) -> int:
    """Roughly what GCC makes of each operation in float32 for a Cortex-M4, at -O2."""
    return sum(
        60 + 24 * min(node.size, 12) if node.op is Op.PRODUCT else 200 if node.name in _FUNCTIONS else 30
        for node in nodes
        if node.varying and node.args and not node.is_slice
    )


def _operations(nodes: Sequence[Node]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for node in (node for node in nodes if node.varying):
        if node.op is Op.PRODUCT:
            counts["multiply-adds"] += node.size * node.dims[1]
        elif node.calls("fma", "fnma", "fms"):
            counts["multiply-adds"] += node.size
        elif node.op is Op.MAP:
            counts[node.name if node.name in _FUNCTIONS else "other"] += node.size
        elif node.op is Op.SCATTER:
            counts["other"] += max(sum(part.size for part in node.args) - node.size, 0)
    return counts
