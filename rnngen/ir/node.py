"""Nodes of the program and walks over them. Nodes are interned: equal expressions are one object.

Every value is a flat vector; a matrix is its rows, one after another.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from weakref import WeakValueDictionary

from rnngen.ir.index import Index
from rnngen.spec.primitives import FUNCTIONS, Cost


class Op(Enum):
    CONSTANT = auto()  # `value` in every element
    SOURCE = auto()  # elements from dims[0] on of the array `name`, which the user calls `label`
    WINDOW = auto()  # the memory `label` in the sweep `name`, from lag dims[1] (oldest) to lag dims[0]
    MAP = auto()  # the function `name`, element by element; an argument of size 1 broadcasts
    PRODUCT = auto()  # an (m, k) matrix times a (k, n) matrix; dims is (m, k, n); lowering may add an addend
    GATHER = auto()  # args[0] at indexes[0]
    SCATTER = auto()  # zeros, with each argument added at its index: concatenation, padding and sums
    TOTAL = auto()  # the sum of the arguments over all steps and sequences


# Sources that hold for a whole call. The others have a row for each step.
WEIGHTS, DIRECTION = "w", "v"


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    size: int
    args: tuple[Node, ...]
    name: str
    label: str
    value: float
    dims: tuple[int, ...]
    indexes: tuple[Index, ...]
    varying: bool  # from step to step

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.name} {self.label} {self.dims} size {self.size}>"

    @property
    def parts(self) -> list[tuple[Index, Node]]:
        return list(zip(self.indexes, self.args, strict=True))

    def equals(self, value: float) -> bool:
        return self.op is Op.CONSTANT and self.value == value

    def calls(self, *functions: str) -> bool:
        return self.op is Op.MAP and self.name in functions

    @property
    def cost(self) -> Cost:
        """Of an element-wise function. A slice or a broadcast is cheap, and any other operation slow."""
        if self.op is Op.MAP:
            return FUNCTIONS[self.name].cost if self.name in FUNCTIONS else Cost.CHEAP
        return Cost.CHEAP if self.is_slice or self.is_spread else Cost.SLOW

    @property
    def may_be_non_finite(self) -> bool:
        return self.op is Op.MAP and (FUNCTIONS[self.name].has_pole or FUNCTIONS[self.name].overflows)

    @property
    def is_slice(self) -> bool:
        return self.op is Op.GATHER and self.indexes[0].contiguous

    @property
    def is_spread(self) -> bool:
        """One element, repeated."""
        return self.op is Op.GATHER and self.args[0].size == 1

    @property
    def is_concatenation(self) -> bool:
        """A scatter that sums within none of its parts."""
        return self.op is Op.SCATTER and all(index.injective for index in self.indexes)

    @property
    def is_outer(self) -> bool:
        return self.op is Op.PRODUCT and self.dims[1] == 1


_interned: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()
_interning = threading.Lock()


def make(
    op: Op,
    size: int,
    args: tuple[Node, ...] = (),
    *,
    name: str = "",
    label: str = "",
    value: float = 0.0,
    dims: tuple[int, ...] = (),
    indexes: tuple[Index, ...] = (),
) -> Node:
    """The one node with these fields, unsimplified."""
    if op is Op.SOURCE:
        varying = name not in (WEIGHTS, DIRECTION)
    else:
        varying = op is Op.WINDOW or (op is not Op.TOTAL and any(arg.varying for arg in args))
    node = Node(op, size, args, name, label, value, dims, indexes, varying)
    _verify(node)
    # A node keeps its arguments alive, so their ids are theirs for as long as the entry lasts.
    key = (op, size, tuple(map(id, args)), name, label, value.hex(), dims, indexes)
    with _interning:
        return _interned.setdefault(key, node)


def _verify(node: Node) -> None:
    sizes = [arg.size for arg in node.args]
    match node.op:
        case Op.MAP:
            fits = set(sizes) <= {1, node.size} and node.size in sizes
        case Op.PRODUCT:
            m, k, n = node.dims
            fits = [*sizes[:2], node.size] == [m * k, k * n, m * n] and sizes[2:] in ([], [m * n])
        case Op.SCATTER:
            fits = sizes == [len(index) for index in node.indexes]
        case Op.TOTAL:
            fits = set(sizes) == {node.size}
        case _:
            fits = True
    assert fits and node.size > 0, f"{node} does not fit its arguments {node.args}"


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The nodes under `roots`, arguments first. A node where `stop` holds is listed but not entered."""
    order: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, entered = pending.pop()
        if node in order:
            continue
        if entered or stop(node):
            order[node] = None
        else:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(order)


def dependents(roots: Iterable[Node], is_variable: Callable[[Node], bool]) -> dict[Node, None]:
    """The nodes under `roots` that are variables or depend on one, arguments first."""
    found: dict[Node, None] = {}
    for node in walk(roots):
        if is_variable(node) or any(arg in found for arg in node.args):
            found[node] = None
    return found


def spanned_memories(nodes: Iterable[Node]) -> set[str]:
    """The memories of which a window reads several lags, so that their rows must stand end to end."""
    return {node.label for node in nodes if node.op is Op.WINDOW and node.dims[0] != node.dims[1]}
