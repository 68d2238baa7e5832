"""C for matrix products: picks a kernel of templates/products.c.j2 by shape and layout."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rnngen.codegen.places import Place
from rnngen.ir.node import Node, Op

if TYPE_CHECKING:
    from rnngen.codegen.body import Body


def emit(body: Body, node: Node) -> None:
    (left, right), (m, k, n) = node.args, node.dims
    batch = body.layout.batch
    few_long_rows = not batch and (m == 1 or (m <= 4 and k >= 16 * m))
    if n == 1 and not few_long_rows and (packed := body.around.packed(left, m, k)):
        x, y = body.place(right).address(), body.result(node).address()
        body.lines.append(f"matvec({y}, {packed.address()}, {x}, {m}, {k});")
        return
    a, b = body.place(left), body.place(right)
    if batch:
        _element_by_element(body, node, a, b)
    elif n > 1:
        c = body.result(node).address()
        body.lines.append(multiply((c, n), (a.address(), k, 1), (b.address(), n), (m, k, n)))
    elif m == 1:
        body.variable(node, f"dot({a.address()}, {b.address()}, {k})")
    else:
        row = body.result(node).put("j", f"dot({a.address(f'j * {k}')}, {b.address()}, {k})")
        body.lines.append(f"for (int j = 0; j < {m}; j++) {row}")


def _element_by_element(body: Body, node: Node, a: Place, b: Place) -> None:
    m, k, n = node.dims
    c = body.result(node)
    body.lines += [
        f"for (int i = 0; i < {m}; i++) for (int j = 0; j < {n}; j++) {{",
        "    vec sum = v_splat(0);",
        f"    for (int k = 0; k < {k}; k++) sum = v_fma({a.get(f'i * {k} + k')}, {b.get(f'k * {n} + j')}, sum);",
        "    " + c.put(f"i * {n} + j", "sum"),
        "}",
    ]


Stride = int | str


def multiply(
    c: tuple[str, Stride],
    a: tuple[str, Stride, Stride],
    b: tuple[str, Stride],
    dims: tuple[int, Stride, int],
    add: bool = False,
    kernel: str = "multiply",
) -> str:
    """C = A B, or C += A B. Each matrix is a pointer and its row stride; A has a column stride too."""
    return f"{kernel}({', '.join(map(str, (*c, *a, *b, *dims, int(add))))});"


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
