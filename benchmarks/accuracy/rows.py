"""The accuracy benchmark's rows, and each plant's training and test records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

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


CONVENTIONS = {
    "silverbox": Convention(
        50, "mV", 1e3, ("test_multisine", "test_arrow_full", "test_arrow_no_extrapolation")
    ),
    "wiener_hammerstein": Convention(50, "mV", 1e3),
    "cascaded_tanks": Convention(50, "V"),
    "emps": Convention(20, "mm", 1e3),
    "ced": Convention(10, "ticks/s"),
}


@dataclass(frozen=True)
class Row:
    name: str
    plant: str
    spec: str = "statespace"
    options: Mapping[str, object] = field(default_factory=dict)  # for rnngen.fit
    target: tuple[float, ...] = ()  # the most test RMSE, for each test record
    published: str = ""


def _options(time_limit: float, **sizes: int) -> dict[str, object]:
    return {"time_limit": time_limit} | ({"sizes": sizes} if sizes else {})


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
)


def rows_for(folder: Path) -> list[Row]:
    """The targets, and then each plant with no options beside `linear`. A series is no plant."""
    found = [
        path.name for path in sorted(folder.iterdir()) if _files(path, "train*") and _files(path, "test*")
    ]
    rows = [row for row in TARGETS if row.plant in found]
    for plant in found:
        if _read(folder / plant, "test*")[0].input_names:
            rows += [Row(f"defaults/{plant}", plant), Row(f"linear/{plant}", plant, "linear")]
    return rows


def convention(plant: str) -> Convention:
    return CONVENTIONS.get(plant, Convention())


def spec_of(row: Row) -> str:
    return str(EXAMPLES / row.spec) if row.spec.endswith(".toml") else row.spec


def training_records(folder: Path, plant: str) -> list[Record]:
    return _read(folder / plant, "train*")


def test_records(folder: Path, plant: str) -> list[Record]:
    return [record for stem in convention(plant).tests for record in _read(folder / plant, stem)]


def _files(folder: Path, stem: str) -> list[Path]:
    """In this order, NAME_input.wav comes before NAME_target.wav."""
    return sorted(folder.glob(f"{stem}.csv")) or sorted(folder.glob(f"{stem}.wav"))


def _read(folder: Path, stem: str) -> list[Record]:
    if not (files := _files(folder, stem)):
        raise DataError(f"{folder} has no {stem}.csv: see docs/accuracy.md")
    return read_records(files)
