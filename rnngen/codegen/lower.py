"""Rewrites derived sweeps into the equal forms that the emitter has fast code for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rnngen.codegen.names import Caption
from rnngen.codegen.sums import SumOrder
from rnngen.codegen.target import CodeTarget
from rnngen.ir import build
from rnngen.ir.index import Index, grid
from rnngen.ir.node import Node, Op, walk
from rnngen.ir.sweep import Sweep

# A rule gets a node as it was, and rebuilt on rewritten arguments.
Rule = Callable[[Node, Node], Node]


@dataclass(frozen=True)
class Program:
    sweeps: Mapping[str, Sweep]
    captions: Mapping[Node, Caption]

    @property
    def roots(self) -> list[Node]:
        return [root for sweep in self.sweeps.values() for root in sweep.roots]

    def rewritten(self, rule: Rule) -> Program:
        new: dict[Node, Node] = {}
        for node in walk(self.roots):
            new[node] = rule(node, build.rebuild(node, [new[arg] for arg in node.args]))
        return Program(
            {name: sweep.mapped(new.__getitem__) for name, sweep in self.sweeps.items()},
            {new[node]: caption for node, caption in self.captions.items() if node in new},
        )


def lower(program: Program, target: CodeTarget) -> Program:
    program = program.rewritten(_split_products).rewritten(_shape_totals)
    return program.rewritten(SumOrder([*program.sweeps.values()], target)).rewritten(_fuse_multiply_add)


def _split_products(_: Node, node: Node) -> Node:
    """W @ concat(x, u, 1) becomes three terms, and nothing is concatenated."""
    if node.op is not Op.PRODUCT:
        return node
    (left, right), (m, k, n) = node.args, node.dims
    if not _worth_splitting(right):
        return build.apply("mul", left, right) if k == 1 and 1 in (m, n) else node
    if k == 1:
        outers = [(at, build.product(left, part, m, 1, part.size)) for at, part in right.parts]
        places = grid(m, n)
        return build.scatter(
            m * n, [(Index(places[:, at.positions]), _split_products(x, x)) for at, x in outers]
        )
    if n == 1 and not left.varying:
        terms = [build.product(build.columns_of(left, m, at), x, m, x.size, 1) for at, x in right.parts]
        return build.add_all((_split_products(term, term) for term in terms), m)
    return node


def _worth_splitting(node: Node) -> bool:
    if not (node.is_concatenation and node.varying):
        return False
    stands_in_memory = any(not part.varying or not part.args for part in node.args)
    return stands_in_memory or sum(part.size for part in node.args) < node.size


def _shape_totals(_: Node, node: Node) -> Node:
    return _total(node.args) if node.op is Op.TOTAL else node


def _total(terms: Sequence[Node]) -> Node:
    """Each total becomes outer products of one shape, or one plain term. Rearranging waits for the sum."""
    size = terms[0].size
    plain, finished = [], []
    outers: dict[tuple[int, ...], list[Node]] = defaultdict(list)
    for term in _addends(terms):
        if term.op is Op.SCATTER:
            finished.append(build.scatter(size, [(at, _total([part])) for at, part in term.parts]))
        elif term.is_outer and all(arg.varying for arg in term.args):
            outers[term.dims].append(term)
        elif term.is_outer and term.varying:
            finished.append(build.rebuild(term, [_total([arg]) if arg.varying else arg for arg in term.args]))
        else:
            plain.append(term)
    for (m, _, n), group in outers.items():
        if n >= m:
            finished.append(build.total(*group))
        else:  # Vectors run along rows, so the longer side makes the rows.
            flipped = [build.product(outer.args[1], outer.args[0], n, 1, m) for outer in group]
            finished.append(build.scatter(size, [(Index.transposing(m, n), build.total(*flipped))]))
    return build.add_all([*finished, build.total(build.add_all(plain, size))], size)


def _addends(terms: Sequence[Node]) -> list[Node]:
    pending, addends = list(reversed(terms)), []
    while pending:
        term = pending.pop()
        if term.calls("add") and term.args[0].size == term.args[1].size:
            pending.extend(reversed(term.args))
        else:
            addends.append(term)
    return addends


def _fuse_multiply_add(_: Node, node: Node) -> Node:
    """Decided here and not by the C compiler, so that every kernel rounds alike."""
    if not node.calls("add", "sub"):
        return node
    a, b = node.args
    if b.calls("mul") and b.varying == node.varying:
        return build.apply("fma" if node.name == "add" else "fnma", *b.args, a)
    if a.calls("mul") and a.varying == node.varying:
        return build.apply("fma" if node.name == "add" else "fms", *a.args, b)
    return node
