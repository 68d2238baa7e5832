"""Random small changes to a spec, a model file or a saved learner, which leave it nearly right."""

import io
import json
import re

import numpy as np

from rnngen.spec import library

NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "-0.0", "1e308", "1e-320", "4096", "999999", "2**24", "10**400"]
WORDS = ["k", "pi", "dt", "i", "T", "λ", "int", "for", "range", "der", "target", "\\u001b", "\0", ""]
FORMS = [
    *(f"_ {operator} _" for operator in ("+", "-", "*", "/", "**", "@", "//", "%")),
    *("(_)", "-_", "_.T", "_[_]", "_[_:_]", "_[::_]", "_[_, _]", "_[:, _]", "_[:0]", "[_, _]", "[[_], [_]]"),
    *("_(k-_)", "_(k+1)", "taps(_, _, _)", "where(_ < _, _, _)", "(_ if _ > _ else _)", "zeros(0)"),
    *("sum(_ for i in range(_))", "[_ for i in range(_)]", "[[_ for i in range(_)] for j in range(_)]"),
]
KEYS = ['"_(k+1)"', '"der(_)"', '"_, _"', '"_[i] for i in range(2)"', '"f(_)"', "_", "substeps", "name"]
VALUES = [
    *(
        "[]",
        "{}",
        "true",
        "nan",
        "inf",
        "1979-05-27",
        "[[]]",
        "[0, 2]",
        "[2, 2]",
        "[[1, 2], [3, 4]]",
        "0",
        "2",
    ),
    *('["_", "_"]', '{ init = "_" }', "{ init = [] }", "{ init = [[1], 2] }", '"_"'),
    *(
        '{ shape = ["_"], init = { uniform = ["_", "_"] } }',
        '{ shape = [], min = "_", max = "_", stage = "_" }',
    ),
    '{ shape = ["_", "_"], init = { identity = "_" }, fixed = true }',
]
TABLES = ["sizes", "constants", "functions", "inputs", "outputs", "states", "parameters", "equations", "loss"]
JSON = [
    None,
    True,
    0,
    -1,
    2,
    0.5,
    1e308,
    -1e308,
    5e-324,
    10**400,
    np.nan,
    np.inf,
    "",
    "x",
    "\x1b\ud800",
    [],
    {},
]


def spec(data, rng):
    text = data.decode(errors="replace")
    names = re.findall(r"(?m)^\"?(\w+)", text) or ["u"]

    def filled(form, fill):
        return re.sub(r"(?<![^\W_])_(?![^\W_])", lambda _: fill(), form)

    def expression(depth=2):
        if rng.random() < 0.4 or not depth:
            return rng.choice(rng.choice([names, names, NUMBERS, NUMBERS[:4]]))
        call = f"{rng.choice(library.NAMES)}({', '.join('_' * rng.choice([1, 1, 2, 2, 3]))})"
        return filled(rng.choice([call, rng.choice(FORMS)]), lambda: expression(depth - 1))

    lines = text.split("\n")
    entries = [n for n, line in enumerate(lines) if "=" in line and not line.startswith("#")] or [0]
    at = rng.choice(entries[rng.choice([0, len(entries) // 2]) :])
    key, _, value = (part.strip() for part in lines[at].partition("="))
    match rng.randrange(9):
        case 0:
            lines[at] = rng.choice(["", rng.choice(lines), f"[{rng.choice(TABLES)}]\n{lines[at]}"])
        case 1:
            lines[at] = f"{filled(rng.choice(KEYS), lambda: rng.choice([key, *names[-2:]]))} = {value}"
        case 2:
            lines[at] = f"{key} = {filled(rng.choice(VALUES), expression)}"
        case 3 | 4 | 5:
            # A sum has no shape to mismatch, so the new term often reaches the compiler.
            old = value.split("#")[0].strip().strip('"')
            lines[at] = f'{key} = "{old} + sum({expression(3)})"'
        case _:
            tokens = re.findall(r"\w+|\s+|.", lines[at]) or [""]
            words = [n for n, token in enumerate(tokens) if token.isalnum()] or [0]
            tokens[rng.choice(words)] = rng.choice([expression(), expression(), rng.choice(WORDS)])
            lines[at] = "".join(tokens)
    return "\n".join(lines).encode()


def _json(value, rng, key=None):
    if key == "spec" and isinstance(value, str) and rng.random() < 0.8:
        return spec(value.encode(errors="replace"), rng).decode()
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = _json(value[key], rng, key)
        return value
    other = rng.choice(JSON)
    return rng.choice([other, other, other, [value], [other] * 3, {"nh": other}])


def model(data, rng):
    try:
        return json.dumps(_json(json.loads(data), rng)).encode()
    except ValueError:
        return data[: rng.randrange(len(data) + 1)]


def learner(data, rng):
    try:
        arrays = dict(np.load(io.BytesIO(data)))
    except Exception:
        return data[: rng.randrange(len(data) + 1)]
    name = rng.choice([*arrays, "description"])
    if name == "description" and name in arrays:
        arrays[name] = np.frombuffer(model(arrays[name].tobytes(), rng), np.uint8)
    elif (old := arrays.pop(name, None)) is not None and rng.random() < 0.9:
        filled = (np.full(old.shape, value) for value in (np.nan, -1, 1e308, 2**40, 1j, "x"))
        arrays[name] = rng.choice([old.ravel()[1:], old[None], np.zeros(()), *filled])
    stream = io.BytesIO()
    np.savez(stream, **arrays)
    return stream.getvalue()
