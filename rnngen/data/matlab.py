"""MATLAB's and Octave's variables as columns: arrays, structs, struct arrays, cell arrays and tables."""

import os
import re
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np

from rnngen.data.table import ArrayTable, Table, Variables
from rnngen.frames import columns_of, index_of
from rnngen.optional import require

_ELEMENT = re.compile(r"[{(](\d+)[})]")
_AS_ARRAYS = "Save its signals as arrays, as in u = {}.u; save('data.mat', 'u', 'y')."


class _Unreadable(str):
    """Why a variable has no value."""


def matlab_tables(origin: str) -> Iterator[Table]:
    """Yields the file as tables: by whole names (`run.u`, `u{2}`) or last parts, then by experiment."""
    with warnings.catch_warnings(action="ignore"):  # of variables that may never be chosen
        variables = [each for pair in _load(os.path.expanduser(origin)) for each in _flat(*pair)]
    runs: dict[str, Variables] = {}
    for name, array in variables:
        if element := _ELEMENT.search(name):
            run = runs.setdefault(f"{origin}, experiment {element[1]}", [])
            run.append((_ELEMENT.sub("", name, 1), array))
    for sources, path in product(filter(None, [{origin: variables}, runs]), ("^$", r".*\.")):
        tables = [ArrayTable(key, [(re.sub(path, "", n), x) for n, x in run]) for key, run in sources.items()]
        tables[0].experiments = tables
        yield tables[0]


def _load(path: str) -> Iterator[tuple[str, Any]]:
    """SciPy reads up to version 7, without objects such as tables. The heavier mat-io reads the rest."""
    from scipy.io.matlab import MatlabOpaque, loadmat, matfile_version

    loaded = None if matfile_version(path)[0] == 2 else loadmat(path)
    objects = loaded and ("None" in loaded or "__function_workspace__" in loaded)
    if loaded and not (objects and find_spec("matio")):
        for name, value in loaded.items():
            if isinstance(value, MatlabOpaque):
                name = value[0][0].decode() if name == "None" else name
                cure = f"which needs `pip install mat-io`. {_AS_ARRAYS.format(name)}"
                yield name, _Unreadable(f"is a MATLAB table or other object, {cure}")
            elif not name.startswith("__"):
                yield name, value
        return
    matio = require("matio", "a MATLAB 7.3 file", "mat-io")
    for name, (_, kind) in matio.whosmat(path).items():
        try:
            value = matio.load_from_mat(path, variable_names=[name])[name]
        except Exception:  # the library raises all kinds, and the variable may never be chosen
            value = None
        if value is None or (getattr(value, "dtype", None) == np.uint32 and kind != "uint32"):
            value = _Unreadable(f"is a MATLAB {kind} whose content cannot be read. {_AS_ARRAYS.format(name)}")
        yield name, value


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays in a variable. Scalars and text are not signals."""
    fields, parts = getattr(getattr(value, "dtype", None), "names", None), []
    if hasattr(value, "columns"):
        yield from ((f"{name}.{label}", x) for label, x in (columns_of(value) or []) + index_of(value))
    elif isinstance(getattr(value, "properties", None), dict):
        parts = [(f".{field}", inner) for field, inner in value.properties.items()]
    elif not isinstance(value, np.ndarray):
        yield from [(name, value)] * isinstance(value, _Unreadable)
    elif fields and {"values", "label"} <= {*fields}:  # Simulink's signals
        parts = [(f".{''.join(x['label'].flat) or n}", x["values"]) for n, x in enumerate(value.flat, 1)]
    elif fields and (value.size == 1 or all(np.size(cell) <= 1 for item in value.flat for cell in item)):
        parts = [(f".{field}", value[field].item() if value.size == 1 else value[field]) for field in fields]
    elif fields:
        parts = [(f"({n})", np.array([item])) for n, item in enumerate(value.ravel("F"), 1)]
    elif value.dtype != object:
        yield from [(name, value.squeeze())] * (value.size > 1)
    elif all(isinstance(x, np.ndarray) and x.size <= 1 and x.dtype.kind in "biuf" for x in value.flat):
        parts = [("", np.reshape([x.item() if x.size else np.nan for x in value.flat], value.shape))]
    else:
        parts = [(f"{{{n}}}", item) for n, item in enumerate(value.ravel("F"), 1)]
    for suffix, part in parts:
        yield from _flat(name + suffix, part)


def octave_table(origin: str, text: str) -> Table:
    matrix = r"# name: (\w+)\s+# type: (?:float )?matrix\s+# rows: [1-9]\d*\s+# columns: [1-9]\d*\s([^#]*)"
    found = re.findall(matrix, text.replace(" NA", " nan"))
    return ArrayTable(origin, [(name, np.loadtxt(body.splitlines(), ndmin=2)) for name, body in found])
