"""Writes the statements of an exported step, and those of its Jacobians."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from rnngen.codegen import tree
from rnngen.codegen.body import Body
from rnngen.codegen.emit import Store, emit, invariants
from rnngen.codegen.learner.step import source_places
from rnngen.codegen.lower import Program, lower
from rnngen.codegen.names import Names, captions_of
from rnngen.codegen.past import FlatState, RingState, advancing
from rnngen.codegen.places import Place
from rnngen.codegen.target import CodeTarget, Lanes, Past, Weights
from rnngen.codegen.tree import Statement
from rnngen.codegen.weights import ConstantWeights
from rnngen.codegen.workspace import Temporaries
from rnngen.derive.recursions import state_space
from rnngen.ir.evaluate import Array
from rnngen.ir.node import Node, Op, dependents, walk
from rnngen.ir.step import INPUT, INPUT_DIRECTION, TARGET, translate
from rnngen.ir.sweep import forward_sweep
from rnngen.spec.model import Spec

# Temporaries past this go to the caller's struct.
STACK_BYTES = 4096


@dataclass
class StepCode:
    """The parts of one C function, between which its template scales the inputs and outputs."""

    temporaries: Temporaries
    declarations: list[Statement]
    statements: list[Statement]
    nodes: list[Node]
    per_column: list[Statement] = field(default_factory=list)

    @cached_property
    def uses(self) -> set[str]:
        return tree.names_in([self.declarations, self.statements, self.per_column])


class StepWriter:
    """The C finds the inputs in `u`, and the targets in `target`, with NaN for a missing one."""

    def __init__(self, spec: Spec, w: Array, dtype: str, learns: bool = False) -> None:
        self._spec, self._target = spec, CodeTarget(dtype, Lanes.UNITS, Weights.CONSTANT, Past.RING)
        step = translate(spec)
        # Lowering suits constant weights: it would have a learner's gathered anew at every step.
        self._plain = forward_sweep(step, step.outputs)
        captions = captions_of([self._plain])
        program = lower(Program({"step": self._plain}, captions), self._target)
        self._lowered = program.sweeps["step"]
        self.names = Names(captions | {**program.captions}, program.roots)
        self.weights = ConstantWeights(w, self._target, self.names)
        nodes = walk([*program.roots, *(self._plain.roots if learns else ())])
        self.reads_targets = any(node.name == TARGET for node in nodes)
        self.state = RingState(spec.memories, nodes, self._target)

    def advance(self, learned: bool = False) -> StepCode:
        """Leaves the outputs in `y`, and moves the state on. A learner's weights are in `w`."""
        spec, sweep = self._spec, self._plain if learned else self._lowered
        assert sweep.output
        arrays = {INPUT: spec.n_inputs + 1, "y": spec.n_outputs} | (
            {TARGET: spec.n_outputs} if self.reads_targets else {}
        )
        target = replace(self._target, weights=Weights.LIVE) if learned else self._target
        body, code = self._start(target, walk(sweep.roots), self.state.windows, arrays)
        stores, advance = advancing(body, [sweep], self.state)
        output = [Store(sweep.output, Place(tree.pointer("y")))]
        # The next step waits for the state and not for the outputs, so they come last if they can.
        values = {write.value for write in sweep.writes if write.value.op is Op.MAP}
        earlier = {node for node in walk(write.value for write in sweep.writes) if node.varying} - values
        read_out = walk([sweep.output], stop=values.__contains__)
        last = not any(node.op is Op.WINDOW or (node.args and node in earlier) for node in read_out)
        emit(
            body,
            stores + output * (not last),
            needed=[node for node in read_out if node in values and node.varying],
        )
        body.add(*advance)
        emit(body, output * last)
        return replace(code, statements=body.take())

    def jacobians(self) -> StepCode:
        """From the flat state `x`, a free-running step leaves the next one and the outputs in `values`.

        For each column, `slopes` gets their derivatives along `seed`, which is a state and then inputs.
        """
        spec, target = self._spec, replace(self._target, past=Past.SHIFT)
        sweeps = state_space(spec)
        program = lower(Program({sweep.name: sweep for sweep in sweeps}, captions_of(sweeps)), target)
        self.names.add(program.captions, program.roots)
        forward, tangent = program.sweeps.values()
        values, slopes = forward.state_and_output, tangent.state_and_output
        nodes, seed = walk([values, slopes]), Place(tree.pointer("seed"))
        seeds = FlatState([tangent], seed).windows(nodes)
        seeds |= {x: seed.shifted(spec.n_state + x.dims[0]) for x in nodes if x.name == INPUT_DIRECTION}
        known = FlatState([forward], Place(tree.pointer("x"))).windows(nodes) | seeds
        arrays = {INPUT: spec.n_inputs + 1, "x": spec.n_state + 1, "seed": spec.n_state + spec.n_inputs + 1}
        body, code = self._start(
            target, nodes, known, arrays | {"values": values.size, "slopes": slopes.size}
        )
        needed = invariants(dependents([slopes], seeds.__contains__), target)
        emit(body, [Store(values, Place(tree.pointer("values")))], needed)
        code.statements = body.take()
        emit(body, [Store(slopes, Place(tree.pointer("slopes")))])
        return replace(code, per_column=body.take())

    def _start(
        self, target: CodeTarget, nodes: list[Node], known: Mapping[Node, Place], arrays: Mapping[str, int]
    ) -> tuple[Body, StepCode]:
        room = STACK_BYTES // target.itemsize
        temporaries = Temporaries(target, room=room, largest=room, macro="CLEARED")
        weights = self.weights if target.weights is Weights.CONSTANT else None
        body = Body(target, self.names, {**source_places(self._spec, nodes), **known}, temporaries, weights)
        for name, size in arrays.items():
            body.array(name, size)
        return body, StepCode(temporaries, body.take(), [], nodes)
