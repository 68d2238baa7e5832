"""The two stores for expressions of the weights: prepared at the start of a call, or compiled in."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from rnngen.codegen import tree
from rnngen.codegen.body import Body
from rnngen.codegen.emit import emit
from rnngen.codegen.names import Names
from rnngen.codegen.places import Place, whole_vectors
from rnngen.codegen.printer import digits
from rnngen.codegen.products import strided
from rnngen.codegen.target import CodeTarget, padded
from rnngen.codegen.tree import ConstantArray, Integer, Type
from rnngen.codegen.workspace import Region
from rnngen.errors import OptionError
from rnngen.ir.evaluate import Array, evaluate
from rnngen.ir.node import Node, walk

# A constant matrix is cut into bands of rows, whose sums fit the registers of AVX2.
_TALLEST_BAND_BYTES = 384


class PreparedWeights:
    """Adds to `body`, which runs once for each call, whatever a step asks for."""

    def __init__(self, body: Body, region: Region) -> None:
        self.body, self._region = body, region
        self._packed: dict[tuple[Node, int], Place] = {}

    def place(self, node: Node) -> Place:
        emit(self.body, needed=[node])
        return self.body.place(node)

    def packed(self, matrix: Node, rows: int, columns: int) -> tuple[Place, Integer]:
        if (matrix, rows) not in self._packed:
            source, start, down, across = strided(matrix, rows, columns)
            origin = self.place(source).address(start)
            place = self._region.array(self.body.names.stem(matrix), "packed", whole_vectors(rows) * columns)
            self.body.add(tree.call("pack", place.address(), origin, down, across, rows, columns))
            self._packed[matrix, rows] = place
        return self._packed[matrix, rows], tree.call("BAND", rows, returns=Type.INT)


class ConstantWeights:
    """Evaluates what a step asks for in float64, and collects it in `arrays`. Equal contents share one."""

    def __init__(self, w: Array, target: CodeTarget, names: Names) -> None:
        self._w, self._target, self._names = w.astype(np.float64), target, names
        self._values: dict[Node, Array] = {}
        self._arrays: dict[tuple[bytes, int], ConstantArray] = {}

    @property
    def arrays(self) -> list[ConstantArray]:
        return [replace(array, aligned=True) for array in self._arrays.values()]

    def place(self, node: Node) -> Place:
        """A vector load may start at any of its elements."""
        values = self._value(node)
        if (key := (values.tobytes(), 0)) not in self._arrays:
            array = constant_array(
                self._names.fresh(self._names.stem(node), "weights"), values, self._target.dtype
            )
            self._arrays[key] = replace(array, extent=tree.LANES + (array.count - 1))
        return Place(tree.pointer(self._arrays[key].name, writable=False))

    def packed(self, matrix: Node, rows: int, columns: int) -> tuple[Place, Integer]:
        """The preprocessor pads each column of a band to whole vectors."""
        values, target = self._value(matrix).reshape(rows, columns), self._target
        bands = math.ceil(rows * target.itemsize / _TALLEST_BAND_BYTES)
        height = padded(math.ceil(rows / bands), target.most_lanes)
        if (key := (values.tobytes(), rows)) not in self._arrays:
            lines = [
                _literals(column, target.dtype) + _padding(len(band), target)
                for band in np.split(values, range(height, rows, height))
                for column in band.T
            ]
            name = self._names.fresh(self._names.stem(matrix), "packed")
            about = f"{rows} x {columns}, in bands of up to {height} rows, each column by column"
            self._arrays[key] = ConstantArray(
                name, lines, values.size, whole_vectors(rows) * columns, about=about
            )
        return Place(tree.pointer(self._arrays[key].name, writable=False)), height

    def _value(self, node: Node) -> Array:
        evaluate(walk([node]), lambda weights: self._w[weights.dims[0] :][: weights.size], self._values)
        return self._values[node]


def constant_array(name: str, values: Array, dtype: str, about: str = "") -> ConstantArray:
    """`values` may be empty, which a C array may not."""
    count = max(np.size(values), 1)
    return ConstantArray(name, [_literals(values, dtype) or ["0"]], count, count, about=about)


def _literals(values: Array, dtype: str) -> list[str]:
    with np.errstate(over="ignore"):
        rounded = np.ravel(values).astype(dtype)
    if (overflows := np.isinf(rounded) & np.isfinite(np.ravel(values))).any():
        raise OptionError(
            f"the model holds {np.ravel(values)[overflows][0]:.3g}, which is too large for {dtype}: "
            "export it as float64"
        )
    # The kernels count a subnormal number as zero, and some compilers warn of one.
    rounded[np.abs(rounded) < np.finfo(dtype).tiny] = 0
    return [*map(digits, rounded)]


def _padding(count: int, target: CodeTarget) -> list[str]:
    """Each doubling of the lanes adds either no zeros, or half a vector of them."""
    widths = [lanes for lanes in (2, 4, 8, 16) if lanes <= target.most_lanes]
    return [f"FILL_{n}" for n in widths if padded(count, n) > padded(count, n // 2)]
