"""The compiler's driver: takes a spec and a variant; gives a C file and its header."""

from __future__ import annotations

from dataclasses import dataclass

from rnngen.codegen.captions import captions_of
from rnngen.codegen.lower import Program, lower
from rnngen.codegen.places import Layout
from rnngen.codegen.regions import Names
from rnngen.codegen.render import render_named
from rnngen.codegen.storage import Storage, state_offsets
from rnngen.codegen.sweeps import HOISTED_ROWS, BlockWriter, RowWriter, SweepCode
from rnngen.codegen.tape import assign_duties, is_block_product
from rnngen.codegen.variant import Variant
from rnngen.derive.recursions import derive
from rnngen.errors import SpecError
from rnngen.ir.node import Node, Op, walk
from rnngen.ir.step import TARGET, translate
from rnngen.ir.sweep import BACKWARD, CURVATURE, FORWARD, GAUSS, LOCAL, SIMULATE, TANGENT, Sweep
from rnngen.spec.model import Spec

# Opens each file, which is thereby known to be safe to replace.
MARK = "Kernels made by rnngen"

_SWEEPS_OF = {
    "simulate": {SIMULATE},
    "gradient": {FORWARD, BACKWARD},
    "hvp": {FORWARD, BACKWARD, TANGENT, CURVATURE},
    "gnvp": {FORWARD, BACKWARD, TANGENT, GAUSS},
    "jacobian": {FORWARD, LOCAL},
}


@dataclass(frozen=True)
class Source:
    code: str
    header: str
    declarations: str  # the header's types and functions, without the preprocessor


def generate(spec: Spec, variant: Variant, prefix: str) -> Source:
    layout = Layout(variant.batch, variant.dtype)
    recursions = derive(translate(spec, variant.complete), variant.train_state)
    program = lower(Program(recursions.sweeps, captions_of(recursions)), layout)
    wanted = {name for kernel in variant.kernels for name in _SWEEPS_OF[kernel]}
    sweeps = [sweep for name, sweep in program.sweeps.items() if name in wanted]
    nodes = walk(root for sweep in sweeps for root in sweep.roots)
    context = {
        "spec": spec,
        "mark": MARK,
        "dtype": variant.dtype,
        "batch": variant.batch,
        "train_state": variant.train_state,
        "sweeps": _write(spec, sweeps, nodes, layout, Names(program.captions)),
        "functions": {node.name for node in nodes if node.op is Op.MAP},
        "block": _block_length(spec, program, layout),
        "simulation_reads_targets": any(node.name == TARGET for node in walk(program.sweeps[SIMULATE].roots)),
        "state_offsets": state_offsets,
    }
    return Source(*render_named(("kernels.c.j2", "kernels.h.j2", "declarations.h.j2"), prefix, context))


def _write(
    spec: Spec, sweeps: list[Sweep], nodes: list[Node], layout: Layout, names: Names
) -> dict[str, SweepCode]:
    duties = assign_duties(sweeps, layout)
    windows = [node for node in nodes if node.op is Op.WINDOW]
    storages = {name: Storage(spec, duty, windows, layout, names) for name, duty in duties.items()}
    codes = {}
    for sweep in sweeps:
        writer = RowWriter if sweep.name == LOCAL else BlockWriter
        visible = [storages[name] for name in (*sweep.reads, sweep.name)]
        codes[sweep.name] = writer(spec, duties[sweep.name], visible, layout, names).write()
    return codes


def _block_length(spec: Spec, program: Program, layout: Layout) -> int:
    """Long enough to repay a copy of the state and a pass over the totals; short enough for the cache."""
    nodes = walk(program.roots)
    # These are summed over a whole block at once, and stand in no step's row.
    summed = {term for node in nodes if node.op is Op.TOTAL for term in node.args if is_block_product(term)}
    forward = sum(node.size for node in walk(program.sweeps[FORWARD].roots) if node.varying)
    everything = sum(node.size for node in nodes if node.varying and node not in summed)
    deepest = max((memory.depth for memory in spec.memories), default=0)
    wanted = max(64 if layout.batch or forward > 100 else 128, deepest)
    # Offsets into a block are C ints, and a vector has at most 16 lanes.
    room = (2**30 // (16 if layout.batch else 2) - spec.n_state) // (everything + 16) - 1
    if room < HOISTED_ROWS:
        raise SpecError(f"{spec.name} is too large to compile: one step has {forward:,} values")
    return min(wanted + HOISTED_ROWS - 1, room) // HOISTED_ROWS * HOISTED_ROWS
