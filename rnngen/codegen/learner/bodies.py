"""Runs of statements whose matrices are not packed, because the weights change at every sample."""

from __future__ import annotations

from rnngen.codegen import products
from rnngen.codegen.body import Body
from rnngen.codegen.places import Layout
from rnngen.ir.node import Node, Op

_LONGEST_UNROLLED, _LARGEST_UNROLLED_MATRIX = 16, 144


class TangentLayout(Layout):
    def is_short(self, size: int) -> bool:
        return size <= _LONGEST_UNROLLED


class ValueBody(Body):
    """Across units."""

    def _operation(self, node: Node) -> None:
        if node.op is not Op.PRODUCT or node.dims[2] > 1:
            super()._operation(node)
            return
        (matrix, x), (m, k, _) = (self.place(arg).address() for arg in node.args), node.dims
        if m == 1:
            self.variable(node, f"row_times({matrix}, {x}, {k})")
        else:
            self.lines.append(f"rows_times({self.result(node).address()}, {matrix}, {x}, {m}, {k});")


class TangentBody(Body):
    """Across lanes, which are weights. One factor of a product is a tangent, and the other a plain value."""

    def _operation(self, node: Node) -> None:
        if node.op is not Op.PRODUCT:
            super()._operation(node)
            return
        (left, right), (m, k, n) = node.args, node.dims
        if n > 1 or not self.place(right).wide:
            products.element_by_element(self, node, self.place(left), self.place(right))
            return
        source, start, strides = products.strided(left, m, k)
        matrix, x, y = self.place(source).address(start), self.place(right), self.result(node)
        operand = f"{matrix}, {strides[0]}, {strides[1]}, {x.address()}"
        if m * k <= _LARGEST_UNROLLED_MATRIX and max(m, k) <= _LONGEST_UNROLLED:
            self.lines.append(f"small_times_lanes({y.address()}, {operand}, {m}, {k});")
        else:
            self.lines.append(f"multiply({y.address()}, LANES, {operand}, LANES, {m}, {k}, LANES, 0);")
