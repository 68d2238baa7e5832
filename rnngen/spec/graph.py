"""Walks graphs of any depth without recursion."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

from rnngen.spec.model import Call, Concat, Expr, Name, Product, Reshape, Select, Sum, Taps, Transpose

Node = TypeVar("Node", bound=Hashable)


class Cycle(Exception):
    """`path` starts and ends at the same node, and each of its nodes needs the next."""

    def __init__(self, path: list[str]) -> None:
        self.path = path


def topological_order(roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """All that `roots` reach, each after what it needs and otherwise in the order given."""
    done: dict[Node, None] = {}
    path: dict[Node, None] = {}
    pending = [iter(roots)]
    while pending:
        for node in pending[-1]:
            if node in path:
                trail = list(path)
                raise Cycle([str(member) for member in (*trail[trail.index(node) :], node)])
            if node not in done:
                path[node] = None
                pending.append(iter(needs(node)))
                break
        else:
            pending.pop()
            if path:
                done[path.popitem()[0]] = None
    return list(done)


def reached(roots: Iterable[Expr], equations: Mapping[str, Expr]) -> Iterator[Expr]:
    """All that `roots` depend on, at once or through delays."""
    unseen, pending = dict(equations), list(roots)
    while pending:
        yield from (nodes := topological_order(pending, operands_of))
        pending = [unseen.pop(x.name) for x in nodes if isinstance(x, Name | Taps) and x.name in unseen]


def operands_of(value: Expr) -> tuple[Expr, ...]:
    if isinstance(value, Call | Concat):
        return value.operands
    if isinstance(value, Product):
        return value.left, value.right
    return (value.operand,) if isinstance(value, Transpose | Select | Reshape | Sum) else ()
