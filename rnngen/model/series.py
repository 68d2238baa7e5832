"""Feeds a spec its own past targets in place of its input, so that it can forecast a series."""

import numpy as np

from rnngen.errors import SpecError
from rnngen.runtime.arrays import Array
from rnngen.spec import parse
from rnngen.spec.model import Spec
from rnngen.spec.scope import target_of


def fed_with_targets(spec: Spec) -> Spec | None:
    """The spec with its input defined as the last targets, or None if they do not fit it."""
    import tomlkit

    document = tomlkit.parse(spec.source)
    document.pop("delays", None)
    names = [*spec.inputs, *spec.outputs]
    if len(spec.inputs) != 1 or spec.n_inputs != spec.n_outputs or not all(map(str.isidentifier, names)):
        return None
    if any(spec.delays):
        raise SpecError(f"a series has no input to hold back: take `delays` out of {spec.name}")
    ((name, size),) = document.pop("inputs").unwrap().items()
    for table, value in (
        ("states", size),
        ("equations", f"concat({', '.join(f'target({output})(k-1)' for output in spec.outputs)})"),
    ):
        document.setdefault(table, tomlkit.table())[name] = value
    return parse(tomlkit.dumps(document), spec.name, spec.sizes, spec.sample_time)


def fed_state(spec: Spec, state: Array, fed: Spec, last_targets: Array) -> Array:
    """The state of `fed_with_targets(spec)`. It has every memory of `spec`, and the last targets."""

    def cut(values: Array, sizes: dict[str, int]) -> dict[str, Array]:
        return dict(zip(sizes, np.split(values, np.cumsum([*sizes.values()], dtype=int)), strict=False))

    past = cut(last_targets, {target_of(name): size for name, size in spec.outputs.items()})
    past |= cut(state, {memory.name: memory.n_state for memory in spec.memories})
    return np.concatenate([np.zeros(0), *(past[memory.name] for memory in fed.memories)])
