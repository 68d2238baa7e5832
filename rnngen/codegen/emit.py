"""Turns nodes into statements, a phase at a time. Kernels, learners and exports all come through here."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from rnngen.codegen import moves, products, tree
from rnngen.codegen.body import Body
from rnngen.codegen.places import Place
from rnngen.codegen.schedule import is_elementwise, schedule
from rnngen.codegen.target import CodeTarget
from rnngen.codegen.tree import ELEMENT, Expression, Integer, Statement, Type
from rnngen.ir.index import Index
from rnngen.ir.node import Node, Op, make, walk

_OPERATORS = {"neg": "-", "add": "+", "sub": "-", "mul": "*", "div": "/"}
# A longer expression is cut at a variable, to be read.
_MOST_OPERATIONS = 3
_STORE = "store"


@dataclass(frozen=True)
class Store:
    value: Node
    place: Place
    add: bool = False


@dataclass(frozen=True)
class Phase:
    """A part of a sweep with a loop and a layout of its own. With no `loop`, it runs once."""

    target: CodeTarget
    stores: Sequence[Store]
    loop: tree.Loop | None = None
    titles: Sequence[str] = ()
    known: Mapping[Node, Place] = field(default_factory=dict)  # what earlier phases left for this one
    needed: Sequence[Node] = ()  # what it leaves at hand for later ones
    only: Container[Node] | None = None  # the nodes that it may compute, if not all
    rows: Integer | None = None  # its stores are matrix products, each over this many steps at once
    epilogue: Sequence[Statement] = ()  # ends each pass of the loop


def emit_phase(outer: Body, phase: Phase) -> None:
    outer.add(*map(tree.Comment, phase.titles))
    body = outer.inner(phase.target, phase.known)
    if phase.rows is None:
        emit(body, phase.stores, phase.needed, phase.only)
    else:
        for store in phase.stores:
            products.over_rows(body, store.value, store.place, phase.rows, store.add)
    body.add(*phase.epilogue)
    if phase.loop:
        outer.add(*[replace(phase.loop, body=body.statements)] * bool(body.statements))
    else:
        outer.add(*body.statements)
        outer.places, outer.variables = body.places, body.variables


def invariants(linear: Mapping[Node, None], target: CodeTarget) -> list[Node]:
    """What a loop that computes the nodes of `linear` needs to find computed."""
    return [
        operand
        for node in linear
        for operand in (products.operands(node, target, linear) if node.op is Op.PRODUCT else node.args)
        if operand not in linear and (operand.op is not Op.CONSTANT or node.op is Op.PRODUCT)
    ]


def emit(
    body: Body, stores: Iterable[Store] = (), needed: Sequence[Node] = (), only: Container[Node] | None = None
) -> None:
    """Runs the stores, and leaves `needed` at hand for later statements."""
    homes: dict[Node, Place] = {}  # of the values that are computed straight into their stores' places
    copies: dict[Node, Store] = {}  # the other stores, each as a node for the schedule

    def is_ready(node: Node) -> bool:
        return node not in copies and (body.has(node) or (only is not None and node not in only))

    roots = list(needed)
    for store in stores:
        node = store.value
        if store.add or node in homes or node.size == 1 or is_ready(node) or not is_elementwise(node):
            node = make(Op.MAP, node.size, (node,), name=_STORE, dims=(len(copies),))
            copies[node] = store
        else:
            homes[node] = store.place
        roots.append(node)
    groups = schedule([node for node in walk(roots, stop=is_ready) if not is_ready(node)])
    readers: dict[Node, set[int]] = defaultdict(set, {node: {-1} for node in needed})
    for number, group in enumerate(groups):
        for arg in (arg for node in group for arg in node.args):
            readers[arg].add(number)
    for number, group in enumerate(groups):
        if is_elementwise(group[0]):
            kept = {node: homes.get(node) for node in group if node in homes or readers[node] - {number}}
            _elementwise(body, group, kept, copies)
        else:
            _operation(body, group[0])


def deliver(body: Body, node: Node, target: Place) -> None:
    """Computes `node` into a caller's array, which has no room for a vector to spill into."""
    tiles = node.op is Op.SCATTER and (moves.hits(node) == 1).all()
    parts = node.parts if tiles else [(Index.span(0, node.size), node)]
    emit(body, needed=[part for _, part in parts])
    for index, part in parts:
        moves.assign(body, index, part, target)


def _caption(body: Body, node: Node) -> list[Statement]:
    caption = body.names.captions.get(node)
    return [tree.Comment(caption.equation)] if caption and caption.equation else []


def _operation(body: Body, node: Node) -> None:
    body.add(*_caption(body, node))
    if node.is_slice:
        body.places[node] = body.place(node.args[0]).shifted(node.indexes[0].start)
    else:
        {Op.PRODUCT: products.emit, Op.GATHER: moves.gather, Op.SCATTER: moves.scatter}[node.op](body, node)


def _elementwise(
    body: Body, group: list[Node], kept: Mapping[Node, Place | None], copies: Mapping[Node, Store]
) -> None:
    """One loop, or plain statements for single elements. `kept` has the values that outlast it."""
    size = group[0].size
    uses = Counter(arg for node in group for arg in node.args * (1 + node.calls("half_square")))
    places = {node: place or body.allocate(node) for node, place in kept.items() if size > 1}
    values: dict[Node, Expression] = {}
    inlined: Counter[Node] = Counter()  # the operations in a value that has no variable
    statements: list[Statement] = []
    add = body.add if size == 1 else lambda *new: statements.extend(new)
    for node in group:
        args = [values.get(arg) or body.vector(arg) for arg in node.args]
        if node in copies:
            add(_store(body, copies[node], args[0]))
            continue
        value = _expression(body, node, args)
        operations = (node.op is Op.MAP) + sum(inlined[arg] for arg in node.args)
        add(*_caption(body, node))
        named = node in body.names.captions and node not in places
        if size == 1 and (named or node in kept or uses[node] > 1 or operations > _MOST_OPERATIONS):
            value = body.variable(node, value)
        elif (
            named
            or (operations and uses[node] + (node in places) > 1)
            or (uses[node] and operations > _MOST_OPERATIONS)
        ):
            symbol = tree.Symbol(Type.VEC, body.locals.fresh(body.names.stem(node), "i"))
            add(tree.Declaration(symbol, value))
            value = symbol
        else:
            inlined[node] = operations
        values[node] = value
        if node in places:
            add(_store(body, Store(node, places[node]), value))
    for node, place in places.items():
        body.result(node, place)
    if statements:
        body.add(body.loop(size, statements))


def _expression(body: Body, node: Node, args: list[Expression]) -> Expression:
    if node.op is not Op.MAP:
        return args[0] if args else body.element(node)
    if node.name in _OPERATORS:
        return tree.arithmetic(_OPERATORS[node.name], *args)
    if node.name == "half_square":
        return tree.arithmetic("*", tree.arithmetic("*", body.literal(0.5), args[0]), args[0])
    if (negated := {"fnma": 0, "fms": 2}.get(node.name)) is not None:
        args[negated] = tree.arithmetic("-", args[negated])
    return tree.call("v_fma" if negated is not None else f"v_{node.name}", *args, returns=Type.VEC)


def _store(body: Body, store: Store, value: Expression) -> Statement:
    place, size = store.place, store.value.size
    if size == 1:
        return place.put(0, value, store.add)
    if store.add:
        value = tree.arithmetic("+", place.load(ELEMENT), value if place.padded else body.masked(value, size))
    return tree.store(place.address(ELEMENT), value)
