"""Builds the networks that a fit tries, and settles their sample time."""

import os
from collections.abc import Iterable, Mapping
from itertools import islice, product
from typing import Any

from rnngen import spec as specs
from rnngen.errors import OptionError
from rnngen.fitting.dataset import Measurements
from rnngen.model import Model
from rnngen.model.series import fed_with_targets
from rnngen.runtime.arrays import real_type
from rnngen.runtime.network import Network
from rnngen.sampling.rates import chosen_sample_time, require_rate
from rnngen.sampling.record import Record
from rnngen.spec.document import Document
from rnngen.spec.model import Spec
from rnngen.spec.targets import outputs_read_targets

_MOST_COMBINATIONS = 256


def networks_for(source: Any, given: Measurements, sizes: Any, dtype: Any) -> tuple[list[str], list[Network]]:
    """The sizes that are being searched, and a network for each combination of their values."""
    precision = real_type("float64" if dtype is None else dtype)
    if isinstance(source, Model | Network | Spec):
        spec = source if isinstance(source, Spec) else source.spec
        if sizes:
            raise OptionError(
                f"a {type(source).__name__} has its sizes already; start from its spec to change them"
            )
        require_sample_time(source if isinstance(source, Model) else spec, given.sample_time)
        network = source.network if isinstance(source, Model) else source
        if dtype is None and isinstance(network, Network):
            return [], [network]
        return [], [Network(spec, precision)]
    if not isinstance(source, str | os.PathLike):
        raise OptionError(f"fit takes a built-in's name, a spec file or a Model, not {type(source).__name__}")
    if not isinstance(sizes, Mapping | None):
        raise OptionError(f"sizes must be a dict such as {{'nh': 8}}, not {sizes!r}")

    text, origin = specs.source_of(source)
    sizes = dict(sizes or {})
    searched = {
        name: list(islice(values, _MOST_COMBINATIONS + 1))
        for name, values in sizes.items()
        if isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "ndim", 1) > 0
    }
    combinations = list(islice(product(*searched.values()), _MOST_COMBINATIONS + 1))
    if not 0 < len(combinations) <= _MOST_COMBINATIONS:
        raise OptionError(f"a search needs between 1 and {_MOST_COMBINATIONS} combinations of sizes")
    choices = [sizes | dict(zip(searched, values, strict=True)) for values in combinations]
    return list(searched), [Network(_sized(text, origin, each, given), precision) for each in choices]


def sample_time_for(source: Any, timed: Record | None, given: float | None) -> float | None:
    """The sample time to train or track at, from the user's, the data's and the spec's or model's own."""
    if not isinstance(source, Model | Network | Spec):
        readable = timed and isinstance(source, str | os.PathLike)
        own = Document(*specs.source_of(source)).root.get("sample_time") if readable else None
        return chosen_sample_time(timed, given, own if isinstance(own, int | float) and own > 0 else None)
    fixed = source.spec if isinstance(source, Network) else source
    if given is None and timed and fixed.sample_time:
        require_rate(timed, fixed.time_step if isinstance(fixed, Model) else fixed.sample_time)
        return fixed.sample_time
    return chosen_sample_time(timed, given, None)


def require_sample_time(source: Model | Spec, sample_time: float | None) -> None:
    before = source.sample_time
    if sample_time is not None and before is not None and abs(sample_time - before) > 1e-9 * before:
        raise OptionError(f"the sample time is {sample_time}, but the model was made for {before}")


def _sized(text: str, origin: str, sizes: dict[str, int], given: Measurements) -> Spec:
    declared, (nu, ny) = Document(text, origin).root.get("sizes", {}), given.widths
    sizes = {name: width for name, width in (("nu", nu), ("ny", ny)) if name in declared} | sizes
    spec = specs.parse(text, origin, sizes, given.sample_time)
    if nu or sizes.get("nu") != 0 or spec.physical or outputs_read_targets(spec):
        return spec
    # Left with no input, the spec could only repeat one trajectory. Its input becomes the series' past.
    return fed_with_targets(specs.parse(text, origin, sizes | {"nu": ny}, given.sample_time)) or spec


def state_size(source: Any, sizes: Any, spec: Spec) -> str | None:
    """The size that counts a built-in's states, unless the caller has set it. A file's sizes are its own."""
    if not (isinstance(source, str) and source in specs.builtin_names()):
        return None
    unset = (name for name in spec.sizes if name not in ("nu", "ny", *(sizes or {})))
    alike = (name for name in unset if spec.sizes[name] == spec.n_state)
    return next(
        (name for name in alike if _with_size(spec, name, spec.n_state + 1).n_state == spec.n_state + 1), None
    )


def resized(network: Network, size: str, value: int) -> Network:
    same = network.spec.sizes[size] == value
    return network if same else Network(_with_size(network.spec, size, value), network.dtype)


def own_delays(spec: Spec) -> tuple[int, ...] | None:
    """The dead times that a spec sets, if it does. Zeros say that there are none to look for."""
    return spec.delays if "delays" in Document(spec.source, spec.name).root else None


def without_delays(network: Network) -> Network:
    spec = specs.with_delays(network.spec, None)
    return network if spec.source == network.spec.source else Network(spec, network.dtype)


def _with_size(spec: Spec, size: str, value: int) -> Spec:
    return specs.parse(spec.source, spec.name, {**spec.sizes, size: value}, spec.sample_time)
