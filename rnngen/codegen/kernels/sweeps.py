"""Writes the three C functions of a sweep.

prepare   once per call: expressions of the weights, and packed matrices
block     once per block of steps: the sweep's phases
finish    once per call: from the totals to the result
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rnngen.codegen.body import Body
from rnngen.codegen.emit import deliver, emit_phase
from rnngen.codegen.kernels.phases import BlockPlan, row_phases
from rnngen.codegen.kernels.storage import Storage
from rnngen.codegen.names import Names
from rnngen.codegen.places import Place
from rnngen.codegen.target import CodeTarget, Lanes
from rnngen.codegen.tree import STEP, STEPS, CFunction, pointer
from rnngen.codegen.weights import PreparedWeights
from rnngen.codegen.workspace import Temporaries
from rnngen.derive.recursions import SEED
from rnngen.ir.node import DIRECTION, WEIGHTS, Node, Op
from rnngen.ir.sweep import Sweep


@dataclass(frozen=True)
class SweepCode:
    storage: Storage
    prepare: CFunction
    block: CFunction
    finish: CFunction

    @property
    def name(self) -> str:
        return self.storage.name

    @property
    def sweep(self) -> Sweep:
        return self.storage.work.sweep


def write_sweep(
    own: Storage,
    earlier: Sequence[Storage],
    leaves: Sequence[Node],
    target: CodeTarget,
    names: Names,
    by_row: bool,
) -> SweepCode:
    """`by_row` makes `block` run over the single step k, from a seed that the caller gives."""
    name, result = own.name, own.work.sweep.result
    fixed = {
        x: Place(pointer(x.name, False), offset=x.dims[0])
        for x in leaves
        if x.op is Op.SOURCE and not x.varying
    }
    fixed |= {total: place for storage in (*earlier, own) for total, place in storage.total_places.items()}
    prepare, finish = (Body(replace(target, lanes=Lanes.UNITS), names, fixed, own.shared) for _ in range(2))

    known = {node: place for storage in earlier[::-1] for node, place in storage.places.items()} | own.leaves
    body = Body(target, names, known, Temporaries(target, own.scratch), PreparedWeights(prepare, own.shared))
    plan = BlockPlan(own, known, target, names)
    phases = row_phases(own, target) if by_row else plan.phases()
    for phase in phases:
        emit_phase(body, phase)
    if result:
        deliver(finish, result, Place(pointer("result")))

    weights = [pointer(WEIGHTS, False), pointer(DIRECTION, False)]
    written = map(pointer, ("scratch", "state", "slopes", f"{name}_totals", name))
    read = (pointer(other, False) for other in (*(storage.name for storage in earlier), SEED))
    totals = (pointer(f"{storage.name}_totals", False) for storage in (own, *earlier))
    parameters = [pointer("shared", False), *weights, *written, *read, STEP if by_row else STEPS]
    return SweepCode(
        own,
        CFunction(f"{name}_prepare", [pointer("shared"), *weights], prepare.statements),
        CFunction(
            f"{name}_{'row' if by_row else 'block'}",
            parameters,
            [*plan.opening, *body.statements, *plan.closing],
            by_row,
        ),
        CFunction(
            f"{name}_finish", [pointer("shared"), *weights, *totals, pointer("result")], finish.statements
        ),
    )
