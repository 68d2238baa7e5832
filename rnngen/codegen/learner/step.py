"""Takes a step and its sensitivities; gives the statements of one sample.

The step's values run across units. Its tangents then run across lanes, in a loop over the weights.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rnngen.codegen.body import Invariants, Store
from rnngen.codegen.learner.bodies import TangentBody, TangentLayout, ValueBody
from rnngen.codegen.learner.direct import OWNER, ROW, VALUE, Columns
from rnngen.codegen.learner.plan import free_count, weight_offsets
from rnngen.codegen.places import Layout, Place, padded
from rnngen.codegen.products import strided
from rnngen.codegen.regions import Names
from rnngen.codegen.storage import row_offset, state_offsets
from rnngen.codegen.temporaries import Temporaries
from rnngen.derive.sensitivity import Sensitivity
from rnngen.ir import build
from rnngen.ir.node import WEIGHTS, Node, Op, walk
from rnngen.ir.sweep import TANGENT
from rnngen.spec.model import Memory, Spec

# In derivatives. Past this, unrolling the loop over the weights outgrows the instruction cache.
_LARGEST_UNROLLED = 300


@dataclass
class StepCode:
    temporaries: Temporaries = field(default_factory=Temporaries)
    values: list[str] = field(default_factory=list)
    tangents: list[str] = field(default_factory=list)  # for the weights from `column` on
    advance: list[str] = field(default_factory=list)
    tables: dict[str, list[int]] = field(default_factory=dict)
    unrolled: bool = False
    functions: set[str] = field(default_factory=set)


class StepWriter:
    """Also the surroundings of the tangents, which find every other value computed already."""

    def __init__(self, spec: Spec, recursion: Sensitivity, dtype: str) -> None:
        self.code, self.recursion, self.names = StepCode(), recursion, Names({})
        self.count = free_count(spec)
        self.weights = weight_offsets(spec)
        self.columns = Columns(self.weights, self.count)
        moving = sum(memory.size * memory.depth for memory in recursion.tangents)
        self.code.unrolled = self.count * (moving + recursion.rows.size) <= _LARGEST_UNROLLED
        self.assembled: dict[Node, Place] = {}
        self.linear: set[Node] = set()
        self.values = ValueBody(
            Layout(False, dtype), self.names, Invariants(self._known, self._allocate_value)
        )
        self.tangents = TangentBody(TangentLayout(True, dtype), self.names, self)

    def write(self, results: Mapping[str, Node]) -> StepCode:
        """`results` go to the C arrays that they are named after, and the recursion's rows to `rows`."""
        tangents = {memory: self.columns(node) for memory, node in self.recursion.tangents.items()}
        rows = self.columns(self.recursion.rows)
        nodes = walk([rows, *tangents.values()])
        for node in nodes:
            if node.name in (TANGENT, OWNER, VALUE) or not self.linear.isdisjoint(node.args):
                self.linear.add(node)

        factors = [x for node in nodes if node in self.linear for x in self._factors(node)]
        for term in self.columns.terms:
            factors += [x for x, _ in _origins(term.values)] if self.code.unrolled else [term.values]
        fresh = {memory: self._allocate_value(node) for memory, node in self.recursion.values.items()}
        stores = [Store(node, fresh[memory]) for memory, node in self.recursion.values.items()]
        stores += [Store(node, Place(name)) for name, node in results.items()]
        self.values.emit(stores, needed=[x for x in factors if x.op is not Op.CONSTANT])
        self._write_tangents(tangents, rows)

        self.code.advance = _push("state", fresh, wide=False)
        self.code.values, self.code.tangents = self.values.lines, self.tangents.lines
        everything = walk([*nodes, *factors, *(store.value for store in stores)])
        self.code.functions = {node.name for node in everything if node.op is Op.MAP}
        return self.code

    def _write_tangents(self, tangents: Mapping[Memory, Node], rows: Node) -> None:
        fresh = {memory: self.allocate(node) for memory, node in tangents.items()}
        result = self.allocate(rows)
        self.tangents.emit([*(Store(node, fresh[m]) for m, node in tangents.items()), Store(rows, result)])
        self.tangents.lines += [
            f"for (int i = 0; i < {rows.size}; i++) v_store(rows + i * COLUMNS + column, {result.get('i')});",
            *_push("slopes", fresh, wide=True),
        ]

    def _factors(self, node: Node) -> list[Node]:
        """The values that a tangent needs in memory."""
        if node.op is Op.PRODUCT and node.dims[2] == 1 and node.args[0] not in self.linear:
            return [strided(node.args[0], *node.dims[:2])[0]]
        return [arg for arg in node.args if arg not in self.linear]

    def _assemble(self, node: Node) -> Place:
        """Builds `node` in registers. Copied in pieces, it would stall each load that spans two."""
        if node not in self.assembled:
            place = self.assembled[node] = self._allocate_value(node)
            elements = [f"v_first({self.values.element(x, i)})" for x, i in _origins(node)]
            name = self.names.fresh("elements")
            self.values.lines += [
                f"const real {name}[COLUMNS] = {{{', '.join(elements)}}};",
                f"EACH_FREE(i) v_store({place.address('i')}, v_assemble({name} + i));",
            ]
        return self.assembled[node]

    def _known(self, node: Node) -> Place | None:
        if node.op is Op.WINDOW:
            return _past("state", list(self.recursion.values), node, wide=False)
        if node.op is not Op.SOURCE:
            return None
        if node.name == ROW:
            longest = max(node.size, len(self.code.tables.get("row_numbers", ())))
            self.code.tables["row_numbers"] = list(range(longest))
            return Place("row_numbers")
        return Place(node.name, offset=self.weights[node.label] if node.name == WEIGHTS else node.dims[0])

    def _allocate_value(self, node: Node) -> Place:
        return self.code.temporaries.array(self.names.fresh("a"), node.size)

    def has(self, node: Node) -> bool:
        return node not in self.linear or not node.args

    def locate(self, node: Node) -> Place:
        if node not in self.linear:
            return self.values.place(node)
        if node.op is Op.WINDOW:
            return _past("slopes", list(self.recursion.tangents), node, wide=True)
        term = self.columns.terms[int(node.label)]
        if node.name == VALUE:
            place = self._assemble(term.values) if self.code.unrolled else self.values.place(term.values)
            return Place(f"{place.address()} + column", wide=True)
        name = f"owners{node.label}"
        self.code.tables[name] = [*term.owners.tolist(), *[-1] * (padded(self.count) - self.count)]
        return Place(f"{name} + column", wide=True)

    def allocate(self, node: Node) -> Place:
        return self.code.temporaries.array(self.names.fresh("a"), node.size, wide=True)

    def packed(self, matrix: Node, rows: int, columns: int) -> Place:
        raise AssertionError("a learner packs nothing")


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


def _past(array: str, memories: Sequence[Memory], window: Node, wide: bool) -> Place:
    return Place(array, wide, row_offset(memories, window.label, window.dims[1]))


def _push(array: str, fresh: Mapping[Memory, Place], wide: bool) -> list[str]:
    """Drops each memory's oldest value, and appends its new one."""
    offsets, lanes = state_offsets(list(fresh)), " * LANES" * wide
    return [
        f"push({Place(array, wide, offsets[m.name]).address()}, {new.address()}, {m.size}{lanes}, {m.depth});"
        for m, new in fresh.items()
    ]
