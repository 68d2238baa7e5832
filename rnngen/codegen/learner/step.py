"""Writes one sample of online learning: the step, and its derivatives by the free weights.

The step's values run across units. Its tangents then run across lanes, in a loop over the weights.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from rnngen.codegen import tree
from rnngen.codegen.body import Body
from rnngen.codegen.emit import Phase, Store, emit_phase, invariants
from rnngen.codegen.learner.direct import OWNER, ROW, VALUE, Columns, DirectTerm
from rnngen.codegen.learner.variant import weight_offsets
from rnngen.codegen.names import Caption, Names, captions_of
from rnngen.codegen.past import FlatState, advancing
from rnngen.codegen.places import Place
from rnngen.codegen.target import CodeTarget, Lanes, Past, Weights, padded
from rnngen.codegen.tree import ELEMENT, LANES, ConstantArray, Symbol, Type, pointer
from rnngen.codegen.workspace import Temporaries
from rnngen.ir import build
from rnngen.ir.node import WEIGHTS, Node, Op, dependents, walk
from rnngen.ir.sweep import Sweep
from rnngen.spec.model import Spec

# In derivatives. Past this, unrolling the loop over the weights outgrows the instruction cache.
_LARGEST_UNROLLED = 300
_COLUMN, _COLUMNS, _FREE = Symbol(Type.INDEX, "weight"), Symbol(Type.INT, "COLUMNS"), Symbol(Type.INT, "FREE")


def source_places(spec: Spec, nodes: Sequence[Node]) -> dict[Node, Place]:
    """Each source in the C array of its name, with the weights in a learner's order."""
    offsets, sources = weight_offsets(spec), (node for node in nodes if node.op is Op.SOURCE)
    return {
        x: Place(pointer(x.name, False), offset=offsets[x.label] if x.name == WEIGHTS else x.dims[0])
        for x in sources
    }


class LearnerStep:
    """`results` go to the C arrays that they are named after, and the tangents' outputs to `rows`."""

    def __init__(
        self, values: Sequence[Sweep], tangents: Sequence[Sweep], results: Mapping[str, Node], dtype: str
    ) -> None:
        spec, target = values[0].step.spec, CodeTarget(dtype, Lanes.UNITS, Weights.LIVE, Past.SHIFT)
        across = replace(target, lanes=Lanes.WEIGHTS)
        self._count = spec.n_free
        columns, outputs = (
            Columns(self._count),
            build.concat([sweep.output for sweep in tangents if sweep.output]),
        )
        captions = captions_of([values[0], tangents[0]])
        tangents = [replace(sweep, output=None).mapped(columns) for sweep in tangents]
        rows = columns(outputs)
        captions |= {
            new: Caption(captions[old].name)
            for old, new in columns.wholes.items()
            if old in captions and new not in captions
        }

        moving = sum(memory.n_state for sweep in tangents for memory in sweep.memories)
        self.state = FlatState(values, Place(pointer("state")))
        self.slopes = FlatState(tangents, Place(pointer("slopes") + _COLUMN * moving, wide=True))
        self.n_rows, self.tables = rows.size, list[ConstantArray]()
        self.pragma = "UNROLL_VECTORS" * (self._count * (moving + rows.size) <= _LARGEST_UNROLLED)

        roots = [rows, *(root for sweep in tangents for root in sweep.roots)]
        leaves = self.slopes.windows(walk(roots))
        linear = dependents(roots, lambda node: node in leaves or node.name in (OWNER, VALUE))
        needed = invariants(linear, across)
        for term in columns.terms:
            factors = [x for x, _ in _origins(term.values)] if self.pragma else [term.values]
            needed += [x for x in factors if x.op is not Op.CONSTANT]
        roots += [*needed, *results.values(), *(write.value for sweep in values for write in sweep.writes)]
        nodes = walk(roots)

        self.temporaries = Temporaries(target)
        known = source_places(spec, nodes) | self.state.windows(nodes)
        body = Body(target, Names(captions, roots), known, self.temporaries)
        stores, advance = advancing(body, values, self.state)
        stores += [Store(node, Place(pointer(name))) for name, node in results.items()]
        emit_phase(body, Phase(target, stores, needed=needed))

        leaves |= self._direct_terms(body, nodes, columns.terms)
        wide = body.inner(across, {})
        stores, epilogue = advancing(wide, tangents, self.slopes)
        result = wide.array("new_rows", rows.size)
        copy = tree.store(pointer("rows") + _COLUMNS * ELEMENT + _COLUMN, result.get(ELEMENT))
        body.add(*wide.statements)
        phase = Phase(
            across,
            [*stores, Store(rows, result)],
            tree.Loop(_COLUMN, _FREE, stride=LANES, pragma=self.pragma),
            ["The derivatives, by one weight in each lane"],
            known=leaves,
            only=linear,
            epilogue=[tree.Loop(ELEMENT, rows.size, [copy]), *epilogue],
        )
        emit_phase(body, phase)
        self.statements = body.statements + advance
        self.uses = tree.names_in(self.statements)

    def _direct_terms(
        self, body: Body, nodes: Sequence[Node], terms: Sequence[DirectTerm]
    ) -> dict[Node, Place]:
        places = {}
        for node in (node for node in nodes if node.name in (OWNER, VALUE)):
            term = terms[int(node.label)]
            if node.name == OWNER:
                owners = [*term.owners, *[-1] * (padded(self._count) - self._count)]
                self.tables.append(ConstantArray(f"owners{node.label}", [[*map(str, owners)]], len(owners)))
                array = Place(pointer(self.tables[-1].name, False))
            else:
                array = self._assembled(body, term.values) if self.pragma else body.place(term.values)
            places[node] = Place(array.address() + _COLUMN, wide=True)
        if longest := max((node.size for node in nodes if node.name == ROW), default=0):
            self.tables.append(ConstantArray(ROW, [[*map(str, range(longest))]], longest))
        return places

    def _assembled(self, body: Body, node: Node) -> Place:
        """Builds `node` in registers. Copied in pieces, it would stall each load that spans two."""
        elements = [tree.first_lane(body.element(x, i)) for x, i in _origins(node)]
        listed = pointer(body.locals.fresh("direct", "elements"))
        body.add(tree.Initializer(listed, _COLUMNS, elements))
        place = body.array(body.locals.fresh("direct", "k"), node.size)
        vector = tree.call("v_assemble", listed + ELEMENT, returns=Type.VEC)
        body.add(
            tree.Loop(ELEMENT, _FREE, [tree.store(place.address(ELEMENT), vector)], 0, LANES, self.pragma)
        )
        return place


def _origins(node: Node) -> list[tuple[Node, int]]:
    """For each element of `node`, the value that it is a copy of, and its position there."""
    if node.op is Op.GATHER:
        source = _origins(node.args[0])
        return [source[i] for i in node.indexes[0].positions]
    if node.op is Op.SCATTER:
        placed = [
            x for at, part in node.parts for x in zip(at.positions.tolist(), _origins(part), strict=True)
        ]
        if len(origins := dict(placed)) == len(placed):
            return [origins.get(i, (build.constant(0), 0)) for i in range(node.size)]
    return [(node, i) for i in range(node.size)]
