"""C for matrix products: picks a kernel of templates/products.c.j2 by shape and layout."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rnngen.codegen.places import Layout, Place
from rnngen.codegen.regions import Names
from rnngen.ir.node import Node, Op

if TYPE_CHECKING:
    from rnngen.codegen.body import Body


_SMALLEST_HOISTED_BYTES = 6 * 1024
_SMALLEST_OUTLINED_BYTES = 3 * 1024


def runs_packed(node: Node, layout: Layout) -> bool:
    """Whether a step's product goes to `matvec`. A few long rows are faster as dot products."""
    if node.op is not Op.PRODUCT or node.args[0].varying or not node.varying:
        return False
    m, k, n = node.dims
    return n == 1 and (layout.batch or not (m == 1 or (m <= 4 and k >= 16 * m)))


def runs_hoisted(node: Node, layout: Layout) -> bool:
    """Whether a product is worth running over a block of steps, if its vector is known beforehand.

    A smaller matrix stays in the first-level cache, where a product per step is as fast.
    """
    return (
        not layout.batch
        and runs_packed(node, layout)
        and node.size >= 8
        and node.args[0].size * layout.itemsize >= _SMALLEST_HOISTED_BYTES
    )


def emit(body: Body, node: Node) -> None:
    if runs_packed(node, body.layout):
        _packed(body, node)
        return
    (a, b), (m, k, n) = map(body.place, node.args), node.dims
    if body.layout.batch:
        element_by_element(body, node, a, b)
    elif n > 1:
        c = body.result(node).address()
        body.lines.append(Multiply((c, n), (a.address(), k, 1), (b.address(), n), (m, k, n)).inline())
    elif m == 1:
        body.variable(node, f"dot({a.address()}, {b.address()}, {k})")
    else:
        row = body.result(node).put("j", f"dot({a.address(f'j * {k}')}, {b.address()}, {k})")
        body.lines.append(f"for (int j = 0; j < {m}; j++) {row}")


def _packed(body: Body, node: Node) -> None:
    m, k, _ = node.dims
    adds = "ADD_NOTHING" if len(node.args) == 2 else "ADD_SIGNAL" if node.args[2].varying else "ADD_SHARED"
    arrays, shape = packed_operands(body, node), f"{adds}, {m}, {k}"
    if m * k * (64 if body.layout.batch else body.layout.itemsize) < _SMALLEST_OUTLINED_BYTES:
        body.lines.append(f"matvec({arrays}, {shape}, 0);")
    else:
        body.lines.append(f"{packed_apart(body.names, 'matvec', shape)}({arrays}, (int)(t & 1));")


def packed_operands(body: Body, node: Node) -> str:
    """The result, the packed matrix, the vector and the addend. With no addend, the vector stands there."""
    matrix = body.around.packed(node.args[0], *node.dims[:2]).address()
    x, *addend = (body.place(arg).address() for arg in node.args[1:])
    return f"{body.result(node).address()}, {matrix}, {x}, {[x, *addend][-1]}"


def packed_apart(names: Names, kernel: str, shape: str) -> str:
    """A function that takes `packed_operands` and the turn.

    Inside a larger loop, the compiler would spend the sums' registers on that loop's constants.
    """
    parameters = "real *restrict y, const real *packed, const real *x, const real *addend, int turn"
    return names.routine("matvec", parameters, f"{kernel}(y, packed, x, addend, {shape}, turn);")


def element_by_element(body: Body, node: Node, a: Place, b: Place) -> None:
    m, k, n = node.dims
    c = body.result(node)
    term = f"{a.get(f'i * {k} + k')}, {b.get(f'k * {n} + j')}"
    body.lines += [
        f"for (int i = 0; i < {m}; i++) for (int j = 0; j < {n}; j++) {{",
        "    vec sum = v_splat(0);",
        f"    for (int k = 0; k < {k}; k++) sum = v_fma({term}, sum);",
        "    " + c.put(f"i * {n} + j", "sum"),
        "}",
    ]


Stride = int | str


@dataclass(frozen=True)
class Multiply:
    """C = A B, or C += A B. Each matrix is a pointer and its row stride; A has a column stride too."""

    c: tuple[str, Stride]
    a: tuple[str, Stride, Stride]
    b: tuple[str, Stride]
    dims: tuple[int, Stride, int]
    add: bool = False
    kernel: str = "multiply"

    def inline(self) -> str:
        arguments = (*self.c, *self.a, *self.b, *self.dims, int(self.add))
        return f"{self.kernel}({', '.join(map(str, arguments))});"

    def apart(self, names: Names) -> str:
        """A call of a function of its own, which has every register to itself. `dims` may use `steps`."""
        inner = replace(self, c=("c", self.c[1]), a=("a", *self.a[1:]), b=("b", self.b[1]))
        parameters = "real *restrict c, const real *a, const real *b, ptrdiff_t steps"
        routine = names.routine("product", parameters, f"(void)steps; {inner.inline()}")
        return f"{routine}({self.c[0]}, {self.a[0]}, {self.b[0]}, steps);"


def total_kernel(layout: Layout, rows: int, columns: int) -> str:
    """The kernel that sums an outer product over a block's steps and a batch's sequences."""
    if not layout.batch:
        return "multiply"
    return "multiply_turned" if min(rows, columns) >= 24 else "multiply_in_lanes"


def strided(matrix: Node, rows: int, columns: int) -> tuple[Node, int, tuple[int, int]]:
    """The array, start and strides of `matrix`: those of an underlying array where it is a view of one."""
    source, start, strides = matrix, 0, (columns, 1)
    if matrix.op is Op.GATHER:
        positions = matrix.indexes[0].positions.reshape(rows, columns)
        down, across = np.diff(positions, axis=0), np.diff(positions, axis=1)
        steps = [int(step.flat[0]) if step.size else 0 for step in (down, across)]
        if (down == steps[0]).all() and (across == steps[1]).all():
            source, start, strides = matrix.args[0], int(positions[0, 0]), (steps[0], steps[1])
    return source, start, strides


def pack(prepare: Body, target: Place, matrix: Node, rows: int, columns: int) -> None:
    source, start, strides = strided(matrix, rows, columns)
    origin = prepare.place(source).address(start)
    prepare.lines.append(
        f"pack({target.address()}, {origin}, {strides[0]}, {strides[1]}, {rows}, {columns});"
    )
