"""Orders the nodes to compute into groups, each of which becomes one loop or one call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from rnngen.ir.node import Node, Op
from rnngen.spec.primitives import Cost


def is_elementwise(node: Node) -> bool:
    return node.op in (Op.MAP, Op.CONSTANT) or node.is_spread


def schedule(nodes: Sequence[Node]) -> list[list[Node]]:
    """`nodes` lists arguments first. Each runs as late as it can, beside the nodes that use it.

    A loop ends after a slow function: the processor overlaps its passes only while they are short.
    """
    height = dict.fromkeys(nodes, 0)
    for node in reversed(nodes):
        for arg in node.args:
            if arg in height:
                fuses = is_elementwise(node) and is_elementwise(arg) and arg.size == node.size
                fuses &= arg.size == 1 or arg.cost < Cost.TRANSCENDENTAL
                height[arg] = max(height[arg], height[node] + (not fuses))
    groups: dict[tuple[int, Node | int], list[Node]] = defaultdict(list)
    for node in nodes:
        groups[height[node], node.size if is_elementwise(node) else node].append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: -key[0])]
