"""The generated C is fit to be read: the spec's names, no idle helpers and no idle wrappers."""

import re

import pytest

import rnngen
from rnngen.codegen import tree
from rnngen.codegen.kernels.source import generate
from rnngen.codegen.names import Identifiers
from rnngen.codegen.printer import c_text
from rnngen.codegen.prune import without_comments
from rnngen.codegen.variant import KERNELS, Variant
from rnngen.spec import load, parse
from tests.support.paths import ROOT

GRNN = (ROOT / "generated" / "grnn.c").read_text()


@pytest.fixture(scope="module", params=["grnn", "lstm", "batch", "export"])
def code(request, tmp_path_factory):
    if request.param == "export":
        net, folder = rnngen.compile("statespace"), tmp_path_factory.mktemp("export")
        rnngen.Model(net, net.init(0)).export(folder, "plant", jacobians=True, learn="ekf")
        return (folder / "plant.c").read_text()
    batch = request.param == "batch"
    variant = Variant("float32", ("gradient",) if batch else KERNELS, batch)
    return generate(load("gru" if batch else request.param), variant, "net").code


def test_every_private_function_is_called(code):
    code = without_comments(code)
    defined = re.findall(r"^(?:NO)?INLINE [\w *]*?(\w+)\(", code, re.MULTILINE)
    idle = {name for name in defined if len(re.findall(rf"\b{name}\b", code)) == defined.count(name)}
    assert len(defined) > 15 and not idle


def test_no_wrapper_is_undone_and_no_name_is_a_number(code):
    code = without_comments(code[code.index("/* ---- SIMD layer") :])
    assert not re.findall(r"v_first\(v_splat\([^()]*\)\)|\+ 0\b(?![.x])|\* 1\b(?![.])|\b[at]\d+\b", code)


def test_the_opening_comment_points_to_each_recursion():
    lines, pointers = GRNN.splitlines(), re.findall(r"line +(\d+)  (\w+)", GRNN[:1500])
    screens = {name: "\n".join(lines[int(line) - 1 :][:40]) for line, name in pointers}
    assert all(screen.startswith("/* ") and f"void {name}(" in screen for name, screen in screens.items())
    assert "Psi{z(k)} = (1 - z(k)^2) * Psi{s(k)}" in screens["tangent_block"]
    assert "v_store(Psi_z_at(k) + i," in screens["tangent_block"]


def test_identifiers_follow_the_users_names_and_never_collide():
    names = Identifiers()
    asked = [
        ("α", "k"),
        ("x(k+1)", "k"),
        ("int", "k"),
        ("int", "k"),
        ("int 2", "k"),
        ("réal", "i"),
        ("add", "sums"),
    ]
    expected = ["alpha_k", "x_next_k", "int_k", "int_2_k", "int_2_2_k", "real_i", "add_2_sums"]
    assert [names.fresh(*name) for name in asked] == expected


def test_the_printer_keeps_the_order_of_roundings_and_folds_offsets():
    a, b, c = (tree.Symbol(tree.Type.VEC, name) for name in "abc")
    add, minus = (lambda *x: tree.arithmetic("+", *x)), (lambda *x: tree.arithmetic("-", *x))
    assert c_text(add(add(a, b), c)) == "a + b + c" and c_text(add(a, add(b, c))) == "a + (b + c)"
    assert c_text(minus(minus(a))) == "-(-a)" and c_text(minus(a, minus(b, c))) == "a - (b - c)"
    address = tree.pointer("p") + 0 - tree.ELEMENT * 2 + 40 + 2
    assert c_text(tree.first_lane(tree.splat(tree.element_at(address)))) == "p[42 - 2 * i]"


def test_a_description_cannot_pass_for_code():
    text = load("grnn").source.replace(
        'description = "', 'description = "INLINE void forward_block( @LINE x@ '
    )
    code = generate(parse(text), Variant("float64", ("gradient",)), "net").code
    (line,) = re.findall(r"line +(\d+)  forward_block", code)
    assert "@LINE x@" in code and code.splitlines()[int(line) - 1].startswith("/* Forward equations")
