"""Every mistake in a spec is a SpecError that says where it is and what to do."""

import re

import pytest

from rnngen.errors import SpecError
from rnngen.spec import load, parse
from tests.support.paths import FIXTURES

SPEC = """\
name = "cell"
[sizes]
nh = 3
[inputs]
u = 2
[outputs]
y = 1
[states]
h = "nh"
[parameters]
Win = ["nh", 2]
c = ["nh"]
[equations]
s = "Win @ u + h(k-1)"
h = "tanh(s)"
y = "dot(c, h)"
"""


def message(text, **options):
    with pytest.raises(SpecError) as caught:
        parse(text, "cell.toml", **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("win @ u", "unknown name 'win'. Did you mean 'Win'?"),
        ("tahn(h(k-1))", "Did you mean 'tanh'?"),
        ("Win @ c", "cannot multiply a 3 x 2 matrix by a vector of size 3"),
        ("c + u", "cannot combine a vector of size 3 with a vector of size 2"),
        ("Win @ u + h", "a loop with no delay: s -> h -> s. Delay one of them, as in h(k-1)"),
        ("c * target(y)", "write target(y)(k-1)"),
        ("h(k+1)", "h(k+1) is a future value"),
        ("taps(u, -1, 1)", "future value"),
        ("taps(h, 3, 1)", "Write taps(x, 1, 3)"),
        ("s(k-1)", "under [states]"),
        ("c(k-1)", "not a signal's name"),
        ("h[k-1]", "round brackets"),
        ("h(t-1)", "A delay is h(k-1)"),
        ("h(k-0.5)", "whole number"),
        ("c * k", "k can only stand in a delay"),
        ("c^2", "Write `**`"),
        ("c .* c", "element by element"),
        ("Win' @ c", "W.T"),
        ("lambda * c", "'lambda' is a keyword"),
        ("2 c", "write every product with `*`"),
        ("c · c", "Write `*` for a product"),
        ("c·c", "`·` is not a product"),
        ("c²", "x**2"),
        ("h_{t-1}", "A delay is x(k-1)"),
        ("h_prev", "A delay is h(k-1)"),
        ("h[t-1]", "round brackets"),
        ("Win @ [u; 1]", "concat(a, b)"),
        ("np.tanh(c)", "leave out `np.`"),
        ("expm(Win)", "der(x)"),
        ("c * Win[:, :1] @ u[0]", "`g * (A @ x)`"),
        ("split(c, 2)", "no 2 equal parts"),
        ("arange(10**9)", "limit"),
        ("sum(sum(u[0] * ones(2**24)) for i in range(9))", "elements that one step computes"),
        ("c[3]", "out of range"),
        ("c[:4]", "out of range"),
        ("c[0, 0]", "too many indices"),
        ("c[u[0]]", "sizes and constants alone"),
        ("concat(Win, 1)", "reshape(M, -1)"),
        ("reshape(c, 2, 2)", "cannot reshape"),
        ("sum(c, 1)", "no axis 1"),
        ("max(c)", "arguments of max is 2, not 1"),
        ("where(c, 1, 0)", "not a condition"),
        ("(c > 0) * c", "belongs in where"),
        ("c if u[0] > 0 else -c", "write where("),
        ("target(h)(k-1)", "not an output"),
        ("c * dt", "--sample-time"),
        ("c * (1/0)", "division by zero"),
        ("c * 9**9**9", "too large"),
        ("c * 1e999", "too large"),
        ("c * sqrt(-1)", "not a real number"),
        ("c.shape", "not part of the spec language"),
        ("__import__(c)", "unknown function"),
        ("h(k-2000000)", "limit"),
        ("zeros(100000, 100000)", "limit"),
        pytest.param("-" * 150 + "c", "limit", id="nested"),
        pytest.param("-" * 9000 + "c", "nested too deeply", id="nested past the parser"),
        pytest.param("+".join(["c"] * 20_000), "too long", id="long sum"),
        pytest.param("+".join(["c"] * 2001), "2,000 terms", id="one term too many"),
        ("sum(c for i in range(10**12))", "limit"),
    ],
)
def test_a_mistake_in_an_equation(expression, words):
    report = message(SPEC.replace("Win @ u + h(k-1)", expression))
    assert report.startswith("cell.toml:14: ")
    assert words in report
    assert f's = "{expression[:50]}' in report


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("[equations]", "[equation]", 13, "Did you mean 'equations'?"),
        ("name =", "nmae =", 1, "Did you mean 'name'?"),
        ('"cell"', '"../my cell"', 1, 'name = "my_cell"'),
        ('name = "cell"', "format = 2\nnovelty = 1", 1, "Upgrade rnngen"),
        ('name = "cell"', "sample_time = -1", 1, "positive"),
        ('name = "cell"', "substeps = 0", 1, "from 1"),
        ('name = "cell"', 'physical = "yes"', 1, "true or false"),
        ('"tanh(s)"', "tanh(s)", 15, "straight quotes"),
        ('h = "tanh', 'h(k+1) = "tanh', 15, "needs quotes"),
        ('h = "tanh', 's = "tanh', 15, "defined twice"),
        ('h = "tanh', '"h(k+1)" = "s"\nh = "tanh', 16, "defined twice"),
        ('h = "tanh', '"h(k+2)" = "tanh', 15, "a key is a name"),
        ('h = "tanh', '"der(h)" = "tanh', 15, "--sample-time"),
        ('s = "Win', '"s(k+1)" = "Win', 14, "under [states]"),
        ('s = "Win', 'u = "1"\ns = "Win', 14, "under [inputs]"),
        ('s = "Win', 'unused = "c + u"\ns = "Win', 14, "shape mismatch"),
        ('s = "Win', '"x[0]" = "x[1]"\ns = "Win', 14, "has the members: x[0]"),
        ('y = "dot(c, h)"', 'y = "h"', 16, "'y' has size 1 under [outputs]"),
        ('y = "dot(c, h)"', "", 7, "'y' has no equation"),
        ('y = "dot(c, h)"', 'y = "1"\n[loss]\nh = "1"', 18, "are outputs: y"),
        ('"tanh(s)"', "“tanh(s)”", 15, "curly"),
        ("nh = 3", "nh\u00a0= 3", 3, "U+00A0 (no-break space)"),
        ("nh = 3", "nh = −3", 3, "U+2212 (minus sign)"),
        ("nh = 3", "nh = .5", 3, "each side of its point"),
        ("nh = 3", "nh = 3 % units", 3, "starts with #"),
        ("nh = 3", "nh = 3\ng = 0.5", 4, "Move 'g' to [constants]"),
        ("nh = 3", "nh = 3\nphysical = true", 4, "above the first table"),
        ("nh = 3", "λ = 3", 3, 'needs quotes: "λ"'),
        ("nh = 3", '"\u00b5" = 3\n"\u03bc" = 3', 4, "defined twice"),
        ('name = "cell"', "physical = True", 1, "lower case"),
        ('name = "cell"', "```toml", 1, "Remove the ```"),
        ('h = "tanh', '"dh/dt" = "tanh', 15, '"der(h)"'),
        ('h = "tanh', '"h, g" = "tanh', 15, "split(x, 2)"),
        ("u = 2", "u = [2, 2]", 5, "Only a state"),
        ('h = "nh"', 'h = ["nh", 2]', 14, "cannot combine"),
        ('c = ["nh"]', '"c, d" = ["nh"]', 12, "an entry of its own"),
        ('c = ["nh"]', 'c = { shape = [3], init = "ones" }', 12, "init = 1"),
        ('c = ["nh"]', "c = { shape = [3], init = { uniform = [2, 1] } }", 12, "[low, high]"),
        ("y = 1", "y = 0", 7, "at least 1"),
        ("y = 1", "", 6, "no outputs"),
        ("nh = 3", "nh = -3", 3, "negative"),
        ("nh = 3", 'nh = "7/2"', 3, "`//`"),
        ("nh = 3", 'nh = "nh + 1"', 3, "depend on itself"),
        ("c = [", "nh = [", 12, "under [sizes]"),
        ("c = [", "lambda = [", 12, "keyword"),
        ("c = [", "tanh = [", 12, "reserved"),
        ("c = [", "k = [", 12, "reserved"),
        ('c = ["nh"]', "c = 0.5", 12, "{ shape = [], init = 0.5 }"),
        ('c = ["nh"]', "c = { shape = [3], inti = 1 }", 12, "Did you mean 'init'?"),
        ('c = ["nh"]', "c = { shape = [3], init = [1, 2] }", 12, "does not fill"),
        ('c = ["nh"]', "c = { shape = [3], init = 2, max = 1 }", 12, "outside"),
        ('c = ["nh"]', "c = { shape = [3], min = 2, max = 1 }", 12, "above max"),
        ('c = ["nh"]', '"c[i] for i in range(9)" = [4000, 4000]', 12, "limit"),
        ("[inputs]", '[functions]\n"f(x)" = "g(x)"\n"g(x)" = "f(x)"\n[inputs]', 5, "f -> g -> f"),
        ('"dot(c, h)"', '"f(h)"\n[functions]\n"f(x)" = "x + oops"', 18, "unknown name 'oops'"),
    ],
)
def test_a_mistake_in_a_table(old, new, line, words):
    report = message(SPEC.replace(old, new))
    assert report.startswith(f"cell.toml:{line}: ")
    assert words in report


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sizes": {"nhh": 2}}, "The sizes are: nh"),
        *(({"sizes": {"nh": size}}, "whole number") for size in (-1, 2.5, "3", True, 10**5000)),
        *(({"sample_time": time}, "positive") for time in (0, float("nan"), float("inf"), "1")),
    ],
)
def test_a_bad_override(options, words):
    assert words in message(SPEC, **options)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("#" * 600_000, "limit"),
        ("a" + ".a" * 200_000 + " = 1", "too many parts"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("a = " + "9" * 10_000, "not valid TOML"),
        (SPEC.replace("tanh(s)", "f(" * 80 + "s" + ")" * 80) + '[functions]\n"f(x)" = "2*sin(x)"', "limit"),
        (
            SPEC.replace("tanh(s)", "f40(s)")
            + '[functions]\n"f0(x)" = "x"\n'
            + "".join(f'"f{n + 1}(x)" = "f{n}(x) + f{n}(x)"\n' for n in range(40)),
            "limit",
        ),
    ],
    ids=["size", "dots", "lists", "digits", "depth", "doubling"],
)
def test_past_the_limits(text, words):
    assert words in message(text)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "picture.toml").write_bytes(bytes(range(32)))
    (tmp_path / "notepad.toml.txt").write_text(SPEC)
    for spec, words in [
        ("lsmt", "Did you mean 'lstm'?"),
        (tmp_path / "picture", "picture.toml'?"),
        (tmp_path / "notepad.toml", "notepad.toml.txt'?"),
        (tmp_path / "picture.toml", "is not text"),
        (FIXTURES / "format1" / "fitted.rnn", "is a saved model"),
        (tmp_path, "cannot read"),
        ("a\0b", "cannot read"),
        (None, "a built-in's name or a path"),
    ]:
        with pytest.raises(SpecError, match=re.escape(words)):
            load(spec)
