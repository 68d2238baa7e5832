"""`g * A @ x` is pointed out wherever brackets would change its value, and nowhere else."""

import pytest

import rnngen
from rnngen.check import check
from rnngen.cli import main
from rnngen.spec import builtin_names, load, parse
from tests.support.paths import EXAMPLES

SPEC = """inputs = {{ u = 3 }}
outputs = {{ y = 1 }}
states = {{ x = 3 }}
parameters = {{ A = [3, 3], B = [3, 3], C = [2, 3], g = [3], h = [3], a = [], column = [3, 1] }}
[functions]
"gated(s, M, v)" = "s * M @ v"
[equations]
x = "tanh(u + A @ x(k-1))"
"z[i] for i in range(2)" = "{}"
y = "sum(z[0])"
"""


def notes(expression):
    return parse(SPEC.format(expression), "cell.toml").notes


@pytest.mark.parametrize(
    ("written", "read", "meant"),
    [
        ("g * A @ x", "(g * A) @ x", "g * (A @ x)"),
        ("g / A @ x", "(g / A) @ x", "g / (A @ x)"),
        ("1 / A @ x", "(1 / A) @ x", "1 / (A @ x)"),
        ("(1 - g) * A @ x(k-1)", "((1 - g) * A) @ x(k - 1)", "(1 - g) * (A @ x(k - 1))"),
        ("(g * h) * (A + B) @ x", "(g * h * (A + B)) @ x", "g * h * ((A + B) @ x)"),
        ("-g * a * A.T @ x", "(-g * a * A.T) @ x", "-g * a * (A.T @ x)"),
        ("g * A / a @ x", "(g * A / a) @ x", "g * (A / a @ x)"),
        ("g * A @ C.T @ C @ x", "(g * A) @ C.T @ C @ x", "g * (A @ C.T @ C @ x)"),
        ("A @ u * B @ x * h", "(A @ u * B) @ x", "A @ u * (B @ x)"),
        ("g * x @ A", "(g * x) @ A", "g * (x @ A)"),
        ("g * h @ x", "(g * h) @ x", "g * (h @ x)"),
        ("tanh(u + sigmoid(u) ⊙ A @ x)", "(sigmoid(u) * A) @ x", "sigmoid(u) * (A @ x)"),
        ("[(g * A @ x)[j] for j in range(3)]", "(g * A) @ x", "g * (A @ x)"),
    ],
)
def test_both_readings_are_spelled_once_with_the_place(written, read, meant):
    (note,) = notes(written)
    assert note.startswith("cell.toml:9: ")
    assert f"is `{read}`: did you mean `{meant}`?" in note
    assert notes(read) == notes(meant) == ()


@pytest.mark.parametrize(
    "written",
    [
        "2 * A @ x",
        "a * A @ x",
        "1 / a * A @ x",
        "g[0] * A @ B @ x",
        "g[:1] * A @ x",
        "A * a @ x",
        "A / a @ x",
        "column * A @ x",
        "ones(3) * A @ x",
        "A * B @ x",
        "g * C @ x",
        "A @ x * g",
        "gated(a, A, x)",
    ],
)
def test_one_reading_gets_no_note(written):
    assert notes(written) == ()


def test_each_product_is_noted_where_it_is_written():
    found = notes("g * A @ x + h * B @ u + gated(a, A, x) + gated(g, A, x) + gated(h, B, x)")
    assert sorted(note.split(": ")[0] for note in found) == ["cell.toml:6", "cell.toml:9", "cell.toml:9"]


def test_shapes_that_do_not_fit_get_the_same_advice():
    with pytest.raises(rnngen.Error, match=r"shape mismatch.*did you mean `g \* \(A @ x\)`"):
        notes("g[:2] * C @ x")


def test_the_built_ins_and_examples_have_no_note():
    examples = [*EXAMPLES.rglob("*.toml")]
    assert examples
    assert not [note for spec in [*builtin_names(), *examples] for note in load(spec, sample_time=1).notes]


def test_check_shows_the_note_and_passes(tmp_path, capsys):
    (path := tmp_path / "cell.toml").write_text(
        "inputs = { u = 2 }\noutputs = { y = 2 }\nparameters = { A = [2, 2], g = [2] }\n"
        '[equations]\ny = "g * A @ u"'
    )
    assert main(["check", str(path)]) == 0
    for text in (capsys.readouterr().out, str(check(rnngen.compile(path)))):
        assert f"{path}:5: `g * A @ u` is `(g * A) @ u`: did you mean `g * (A @ u)`?" in text
