"""Changes a setting in a spec's text, which is what files and the cache of kernels know a spec by."""

from collections.abc import Iterable
from numbers import Integral

from rnngen.errors import SpecError
from rnngen.spec.assemble import parse
from rnngen.spec.model import Spec


def with_delays(spec: Spec, delays: Iterable[int] | None) -> Spec:
    """The spec with these dead times in place of its own. None, or all zeros, drops the setting."""
    wanted = (0,) * spec.n_inputs if delays is None else whole_samples(delays, spec.n_inputs)
    if wanted == spec.delays and "delays" not in spec.source:
        return spec
    import tomlkit

    document = tomlkit.parse(spec.source)
    document.pop("delays", None)
    # On a line of its own at the top, so that dropping it gives back the very same text.
    setting = tomlkit.dumps({"delays": list(wanted)}) if any(wanted) else ""
    return parse(setting + tomlkit.dumps(document), spec.name, spec.sizes, spec.sample_time)


def whole_samples(delays: Iterable[int], columns: int) -> tuple[int, ...]:
    given = tuple(delays) if isinstance(delays, Iterable) else None
    if given is None or len(given) != columns or not all(isinstance(delay, Integral) for delay in given):
        raise SpecError(
            f"delays must list a whole number of samples for each input column, so {columns}, not {delays!r}"
        )
    return tuple(map(int, given))
