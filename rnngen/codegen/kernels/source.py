"""The compiler's driver: from a spec and a variant to a C file and its header."""

from __future__ import annotations

from dataclasses import replace

from rnngen.codegen.kernels import schedule
from rnngen.codegen.kernels.phases import HOISTED_ROWS
from rnngen.codegen.kernels.storage import Storage
from rnngen.codegen.kernels.sweeps import SweepCode, write_sweep
from rnngen.codegen.kernels.tape import assign_workloads, is_block_product
from rnngen.codegen.lower import Program, lower
from rnngen.codegen.names import Names, captions_of, equation_text
from rnngen.codegen.render import render_named
from rnngen.codegen.target import CodeTarget
from rnngen.codegen.variant import Source, Variant
from rnngen.derive.linearize import direction_of
from rnngen.derive.listing.equations import list_equations
from rnngen.derive.listing.page import TITLES
from rnngen.derive.recursions import BACKWARD, CURVATURE, GAUSS, LOCAL, derive
from rnngen.errors import SpecError
from rnngen.ir.node import Op, walk
from rnngen.ir.step import FORWARD, TARGET, translate
from rnngen.ir.sweep import forward_sweep
from rnngen.spec.model import Spec

# Opens each file, which is thereby known to be safe to replace.
MARK = "Kernels made by rnngen"

SIMULATE = "simulate"
_LAST_SWEEPS = {"gradient": BACKWARD, "hvp": CURVATURE, "gnvp": GAUSS}
_TITLES = TITLES | {SIMULATE: "The outputs alone, for k rising", LOCAL: "One row of one step's Jacobian"}


def generate(spec: Spec, variant: Variant, prefix: str) -> Source:
    step, target = translate(spec, variant.complete), variant.target
    parameters = [p for p in spec.parameters if not (variant.free_only and p.fixed)]
    derived = derive(
        step, variant.kernels, direction_of(step, [p.name for p in parameters], variant.train_state)
    )
    listing = list_equations(derived)
    captions = captions_of([*derived.values()], (line for section in listing.values() for line in section))
    # Both are always lowered, together, so that the outputs and the loss round alike in every file.
    both = {FORWARD: derived[FORWARD], SIMULATE: forward_sweep(step, step.outputs)}
    program = lower(Program(both | derived, captions), target)
    wanted = [*derived] * (len(derived) > 1) + [SIMULATE] * (SIMULATE in variant.kernels)
    block = _block_length(spec, program, target)
    names = Names(program.captions, program.roots)
    codes = _write(replace(program, sweeps={name: program.sweeps[name] for name in wanted}), target, names)
    kernels = {kernel: last for kernel, last in _LAST_SWEEPS.items() if last in codes}
    context = {
        "spec": spec,
        "mark": MARK,
        "dtype": variant.dtype,
        "batch": variant.batch,
        "train_state": variant.train_state,
        "n_derivatives": sum(p.size for p in parameters),
        "block": block,
        "sweeps": codes,
        "outlined": names.outlined.values(),
        "titles": _TITLES,
        "equations": {name: [*map(equation_text, listing.get(name, ()))] for name in codes},
        "objective": schedule.ObjectiveSchedule(codes, kernels, variant.train_state) if kernels else None,
        "recursion": schedule.JacobianLayout(codes[LOCAL].sweep) if LOCAL in codes else None,
        "call": schedule.driver_call,
        "simulation_reads_targets": any(node.name == TARGET for node in walk(program.sweeps[SIMULATE].roots)),
    }
    return Source(*render_named(("kernels.c.j2", "kernels.h.j2", "declarations.h.j2"), prefix, context))


def _write(program: Program, target: CodeTarget, names: Names) -> dict[str, SweepCode]:
    leaves = [node for node in walk(program.roots) if node.op in (Op.SOURCE, Op.WINDOW)]
    workloads = assign_workloads(program.sweeps, target)
    storages = {name: Storage(name, work, leaves, target, names) for name, work in workloads.items()}
    codes = {}
    for name, own in storages.items():
        earlier = [storages[other] for other in own.work.sweep.reads]
        codes[name] = write_sweep(own, earlier, leaves, target, names, by_row=name == LOCAL)
        for region in own.regions:
            region.close()
    return codes


def _block_length(spec: Spec, program: Program, target: CodeTarget) -> int:
    """Long enough to repay a copy of the state and a pass over the totals; short enough for the cache."""
    nodes = walk(program.roots)
    # These are summed over a whole block at once, and stand in no step's row.
    summed = {term for node in nodes if node.op is Op.TOTAL for term in node.args if is_block_product(term)}
    forward = sum(node.size for node in walk(program.sweeps[FORWARD].roots) if node.varying)
    everything = sum(node.size for node in nodes if node.varying and node not in summed)
    deepest = max((memory.depth for memory in spec.memories), default=0)
    wanted = max(64 if target.wide or forward > 100 else 128, deepest)
    # Offsets into a block are C ints, and a vector has at most 16 lanes.
    room = (2**30 // (16 if target.wide else 2) - spec.n_state) // (everything + 16) - 1
    if room < HOISTED_ROWS:
        raise SpecError(f"{spec.name} is too large to compile: one step has {forward:,} values")
    return min(wanted + HOISTED_ROWS - 1, room) // HOISTED_ROWS * HOISTED_ROWS
