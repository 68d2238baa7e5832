"""Decides what each sweep computes at a step, and what it keeps on its tape for the later ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from rnngen.codegen import products
from rnngen.codegen.target import CodeTarget
from rnngen.ir.node import Node, Op, walk
from rnngen.ir.sweep import Sweep
from rnngen.spec.primitives import Cost


@dataclass
class Workload:
    sweep: Sweep
    totals: list[Node]  # that this sweep accumulates
    computed: list[Node] = field(default_factory=list)
    kept: dict[Node, None] = field(default_factory=dict)

    @property
    def outers(self) -> list[tuple[Node, Node]]:
        """(total, term) for the terms that are outer products, which run over a block of steps at once."""
        return [(total, term) for total in self.totals for term in total.args if is_block_product(term)]

    @property
    def step_roots(self) -> list[Node]:
        terms = [term for total in self.totals for term in total.args]
        operands = [x for term in terms for x in (term.args if is_block_product(term) else [term])]
        return [write.value for write in self.sweep.writes] + operands + [*filter(None, [self.sweep.output])]


def is_block_product(term: Node) -> bool:
    return term.is_outer and term.varying


def is_cheap(node: Node) -> bool:
    return node.cost is Cost.CHEAP


def assign_workloads(sweeps: Mapping[str, Sweep], target: CodeTarget) -> dict[str, Workload]:
    workloads: dict[str, Workload] = {}
    for name, sweep in sweeps.items():
        earlier = [workloads[other] for other in sweep.reads]
        taken = {total for other in earlier for total in other.totals}
        under_result = walk(filter(None, [sweep.result]), stop=lambda node: node.op is Op.TOTAL)
        own = Workload(sweep, [node for node in under_result if node.op is Op.TOTAL and node not in taken])
        if not sweep.backwards:
            own.kept.update(dict.fromkeys(write.value for write in sweep.writes))
        _share_work(own, earlier, target)
        workloads[name] = own
    return workloads


def _share_work(own: Workload, earlier: list[Workload], target: CodeTarget) -> None:
    """What an earlier sweep computes is stored there, unless it follows cheaply from what is stored."""

    def at_hand(node: Node) -> bool:
        return not node.varying or not node.args or any(node in other.kept for other in earlier)

    owners: dict[Node, Workload] = {}
    for other in earlier:
        owners |= {node: other for node in other.computed if node not in owners}
    needed = set(walk(own.step_roots, stop=lambda node: at_hand(node) or node in owners))
    # A large product runs faster over a whole block, for which it needs its vectors on the tape.
    hoisted = {node.args[1] for node in needed if node not in owners and products.runs_hoisted(node, target)}
    for node in sorted((node for node in owners if node in needed), key=is_cheap):
        missing = [step for step in walk([node], stop=at_hand) if not at_hand(step)]
        if missing and (node in hoisted or not all(map(is_cheap, missing))):
            owners[node].kept[node] = None
    own.computed = [node for node in walk(own.step_roots, stop=at_hand) if not at_hand(node)]
