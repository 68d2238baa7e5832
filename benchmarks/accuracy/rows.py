"""The accuracy benchmark's rows, and each plant's training and test records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.accuracy import mirror
from rnngen.data import Record, read_records
from rnngen.errors import DataError

EXAMPLES = Path(__file__).parents[2] / "examples"
LINEAR_MARGIN, DEFAULTS_SECONDS = 1.1, 30


@dataclass(frozen=True)
class Convention:
    """How a set's results are published."""

    init: int | None = None  # how many test outputs set the state; None is the default of `rnngen fit`
    unit: str = ""
    factor: float = 1.0  # from the file's unit to that one
    tests: tuple[str, ...] = ("test*",)
    scores: tuple[str, ...] = ("test_rmse",)  # those in the table of targets; the first is judged


CONVENTIONS = {
    "silverbox": Convention(
        50, "mV", 1e3, ("test_multisine", "test_arrow_full", "test_arrow_no_extrapolation")
    ),
    "wiener_hammerstein": Convention(50, "mV", 1e3),
    "cascaded_tanks": Convention(50, "V"),
    "emps": Convention(20, "mm", 1e3),
    "ced": Convention(10, "ticks/s"),
    "mirror": Convention(100, "µm", 1e6, scores=("settled_rmse", "test_rmse")),
    "battery": Convention(50, "mV", 1e3, ("test_us06", "test_hwfta", "test_la92")),
    "daisy_evaporator": Convention(50, scores=("mean_fit",)),
    "daisy_steamgen": Convention(50, scores=("mean_fit",)),
    "guitar_jvm410h": Convention(50, scores=("test_rmse", "esr")),
}


@dataclass(frozen=True)
class Row:
    name: str
    plant: str
    spec: str = "statespace"
    options: Mapping[str, object] = field(default_factory=dict)  # for rnngen.fit
    target: tuple[float, ...] = ()  # the worst score allowed, for each test record
    published: str = ""
    every_seed: bool = False  # otherwise the median is judged


def _options(time_limit: float, **sizes: int) -> dict[str, object]:
    return {"time_limit": time_limit} | ({"sizes": sizes} if sizes else {})


def _defaults(plant: str, *target: float, published: str = "", every_seed: bool = True) -> Row:
    """The same fits serve the table of plants with no options."""
    return Row(f"defaults/{plant}", plant, target=target, published=published, every_seed=every_seed)


_MIRROR = "0.0866 / 0.1309 / 0.1686"
TARGETS = (
    Row(
        "silverbox",
        "silverbox",
        "statespace",
        _options(10, nx=3, nh=16),
        (0.23, 0.6, 0.23),
        "0.23 / 0.74 / 0.23",
    ),
    Row(
        "wiener_hammerstein", "wiener_hammerstein", "statespace", _options(60, nx=6, nh=16), (0.245,), "0.24"
    ),
    Row("cascaded_tanks", "cascaded_tanks", "statespace", _options(10), (0.35,), "0.306"),
    Row("cascaded_tanks_grey", "cascaded_tanks", "tanks.toml", _options(10), (0.28,), "0.18 to 0.27"),
    Row("emps", "emps", "emps.toml", _options(60), (4,), "1.8"),
    Row("ced", "ced", "ced.toml", _options(10), (0.09, 0.09), "0.062 / 0.047"),
    Row("mirror", "mirror", "statespace", _options(60), (0.25, 0.20, 0.31), _MIRROR),
    Row(
        "mirror_sized", "mirror", "statespace", _options(600, nx=28, nh=32), (0.0866, 0.1309, 0.1686), _MIRROR
    ),
    Row("guitar_lstm", "guitar_jvm410h", "lstm", _options(60), (0.035,), every_seed=True),
    Row("guitar_gru", "guitar_jvm410h", "gru", _options(60), (0.035,), every_seed=True),
    _defaults("battery", 17, 30, 10),
    _defaults("daisy_evaporator", 55, every_seed=False),
    _defaults("daisy_steamgen", 88, every_seed=False),
    _defaults("cascaded_tanks", 0.33, published="0.306"),
    _defaults("ced", 0.09, 0.09, published="0.062 / 0.047"),
    _defaults("emps", 4, published="1.8"),
)


def rows_for(folder: Path) -> list[Row]:
    """The targets, and then each plant with no options beside `linear`. A series is no plant."""
    found = [
        path.name for path in sorted(folder.iterdir()) if _files(path, "train*") and _files(path, "test*")
    ]
    there = found + ["mirror"] * mirror.is_in(folder / "mirror")
    rows = {row.name: row for row in TARGETS if row.plant in there}
    for plant in found:
        if _read(folder / plant, "test*")[0].input_names:
            for row in (Row(f"defaults/{plant}", plant), Row(f"linear/{plant}", plant, "linear")):
                rows.setdefault(row.name, row)
    return list(rows.values())


def convention(plant: str) -> Convention:
    return CONVENTIONS.get(plant, Convention())


def spec_of(row: Row) -> str:
    return str(EXAMPLES / row.spec) if row.spec.endswith(".toml") else row.spec


def training_records(folder: Path, plant: str) -> list[Record]:
    return mirror.records(folder / plant, "train") if plant == "mirror" else _read(folder / plant, "train*")


def test_records(folder: Path, plant: str) -> list[Record]:
    if plant == "mirror":
        return mirror.records(folder / plant, "test")
    return [record for stem in convention(plant).tests for record in _read(folder / plant, stem)]


def _files(folder: Path, stem: str) -> list[Path]:
    """In this order, NAME_input.wav comes before NAME_target.wav."""
    return sorted(folder.glob(f"{stem}.csv")) or sorted(folder.glob(f"{stem}.wav"))


def _read(folder: Path, stem: str) -> list[Record]:
    if not (files := _files(folder, stem)):
        raise DataError(f"{folder} has no {stem}.csv: see docs/accuracy.md")
    return read_records(files)
