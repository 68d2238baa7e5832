"""Takes a spec with an input; gives one that is fed its own past targets, to forecast a series."""

from __future__ import annotations

from rnngen.spec.model import Spec


def fed_with_targets(spec: Spec) -> str | None:
    """The spec's text with its input defined as the last targets, or None if they do not fit it."""
    import tomlkit

    document = tomlkit.parse(spec.source)
    names = [*spec.inputs, *spec.outputs]
    if len(spec.inputs) != 1 or spec.n_inputs != spec.n_outputs or not all(map(str.isidentifier, names)):
        return None
    ((name, size),) = document.pop("inputs").unwrap().items()
    for table, value in (
        ("states", size),
        ("equations", f"concat({', '.join(f'target({output})(k-1)' for output in spec.outputs)})"),
    ):
        document.setdefault(table, tomlkit.table())[name] = value
    return tomlkit.dumps(document)
