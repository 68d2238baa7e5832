"""The operator Psi_v: takes nodes; gives their derivatives along a direction."""

from __future__ import annotations

import math
from collections.abc import Callable

from rnngen.derive.partials import partial
from rnngen.ir import build
from rnngen.ir.node import Node, Op, walk

_MAY_BE_NON_FINITE = ("div", "pow", "exp", "log", "sqrt")
_HUGE = 1e38  # finite in float32 too


class Tangent:
    """`of_leaf` gives a leaf's tangent, or None if it has none.

    With `guarded`, a zero times a non-finite slope is zero, so that a branch not taken leaks no NaN.
    """

    def __init__(self, of_leaf: Callable[[Node], Node | None], guarded: bool) -> None:
        self._of_leaf = of_leaf
        self._guarded = guarded
        self._tangents: dict[Node, Node] = {}
        self._risks: dict[Node, bool] = {}

    def __call__(self, root: Node) -> Node:
        for node in walk([root], stop=self._tangents.__contains__):
            if node not in self._tangents:
                self._tangents[node] = build.spread(self._rule(node), node.size)
        return self._tangents[root]

    def _rule(self, node: Node) -> Node:
        if not node.args:
            return self._of_leaf(node) or build.constant(0)
        tangents = [self._tangents[arg] for arg in node.args]
        if all(tangent.equals(0) for tangent in tangents):
            return build.constant(0)
        if node.op is Op.MAP:
            return self._map_rule(node, tangents)
        if node.op is Op.PRODUCT:
            left, right = map(self._finite, node.args)
            terms = [build.rebuild(node, (left, tangents[1])), build.rebuild(node, (tangents[0], right))]
            return build.add_all(terms, node.size)
        return build.rebuild(node, tangents)

    def _map_rule(self, node: Node, tangents: list[Node]) -> Node:
        a, b = node.args[0], node.args[-1]
        if node.name in build.SELECTS:
            return build.apply(node.name, *node.args[:2], *tangents[2:])
        if node.name == "max":
            return build.apply("if_lt", b, node, *tangents)
        if node.name == "min":
            return build.apply("if_lt", node, b, *tangents)
        if node.name == "guard":
            terms = [build.apply("guard", tangents[0], b), build.apply("guard", a, tangents[1])]
        else:
            moving = [(i, tangent) for i, tangent in enumerate(tangents) if not tangent.equals(0)]
            terms = [self._scaled(partial(node, i), tangent) for i, tangent in moving]
        return build.add_all(terms, node.size)

    def _scaled(self, slope: Node, tangent: Node) -> Node:
        return build.apply("guard" if self._at_risk(slope) else "mul", slope, tangent)

    def _finite(self, factor: Node) -> Node:
        """A matrix product cannot guard each term, so its factor's non-finite elements count as zero."""
        if not (factor.varying and self._at_risk(factor)):
            return factor
        return build.apply(
            "if_lt", build.apply("abs", factor), build.constant(math.inf), factor, build.constant(0)
        )

    def bounded(self, slope: Node) -> Node:
        """`slope` with a huge number for infinity, so that a plain product with zero is zero."""
        if not self._at_risk(slope):
            return slope
        return build.apply("min", build.apply("max", slope, build.constant(-_HUGE)), build.constant(_HUGE))

    def _at_risk(self, root: Node) -> bool:
        if not self._guarded:
            return False
        for node in walk([root], stop=self._risks.__contains__):
            if node not in self._risks:
                self._risks[node] = node.calls(*_MAY_BE_NON_FINITE) or any(self._risks[a] for a in node.args)
        return self._risks[root]
