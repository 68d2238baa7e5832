"""Evaluates nodes in NumPy, for small jobs that should not wait for a C compiler or need one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rnngen.ir.node import Node, Op
from rnngen.spec.primitives import FUNCTIONS

Array = NDArray[Any]


def evaluate(nodes: Iterable[Node], leaf: Callable[[Node], Array], values: dict[Node, Array]) -> None:
    """Adds `nodes`, arguments first, to `values`. A value's last axis is the node's; any others broadcast."""
    with np.errstate(all="ignore"):
        for node in nodes:
            if node not in values:
                values[node] = _operation(node, [values[arg] for arg in node.args], leaf)


def _operation(node: Node, args: list[Array], leaf: Callable[[Node], Array]) -> Array:
    match node.op:
        case Op.CONSTANT:
            return np.full(node.size, node.value)
        case Op.MAP:
            return np.asarray(FUNCTIONS[node.name].value(np, *args))
        case Op.PRODUCT:
            m, k, n = node.dims
            left, right = args[0].reshape(*args[0].shape[:-1], m, k), args[1]
            if left.ndim == 2 and n == 1:
                return np.asarray(right @ left.T)
            product = left @ right.reshape(*right.shape[:-1], k, n)
            return np.reshape(product, (*product.shape[:-2], node.size))
        case Op.GATHER:
            return args[0][..., node.indexes[0].positions]
        case Op.SCATTER:
            total = np.zeros((*np.broadcast_shapes(*(arg.shape[:-1] for arg in args)), node.size))
            for index, part in zip(node.indexes, args, strict=True):
                if index.injective:
                    total[..., index.positions] += part
                else:
                    terms = np.broadcast_to(part, (*total.shape[:-1], len(index)))
                    np.add.at(total.T, index.positions, terms.T)
            return total
    return leaf(node)
