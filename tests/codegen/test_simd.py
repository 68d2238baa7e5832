"""The SIMD layer and the vector maths, built by every toolchain, against NumPy in extended precision."""

import functools
import re
import runpy

import mpmath
import numpy as np
import pytest

from rnngen.codegen.prune import pruned
from rnngen.codegen.render import environment
from rnngen.spec.primitives import PRIMITIVES
from tests.support.paths import ROOT
from tests.support.toolchains import find_toolchain, native_flag, on_x86

DTYPES = ("float64", "float32")

# name: reference, and the bounds in ULP that docs/numerics.md states for float64 and float32
MATHS = {
    "tanh": (np.tanh, 4, 6),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4, 4),
    "exp": (np.exp, 2, 2),
    "log": (np.log, 2, 2),
    "softplus": (lambda x: np.logaddexp(x, 0), 3, 3),
    "sin": (np.sin, 3, 3),
    "cos": (np.cos, 3, 3),
    "atan": (np.arctan, 3, 3),
    "pow": (np.power, 45, 8),
    "sqrt": (np.sqrt, 0.501, 0.501),
    "abs": (np.abs, 0, 0),
    "sign": (np.sign, 0, 0),
    "min": (np.minimum, 0, 0),
    "max": (np.maximum, 0, 0),
}
BINARY = ("pow", "min", "max")
CALLS = {name: f"v_{name}(a, b)" if name in BINARY else f"v_{name}(a)" for name in MATHS} | {
    "lanes": "v_splat(LANES)",
    "fused": "v_splat(RNNGEN_FUSED)",
    "first": "v_splat(v_first(a))",
    "fma": "v_fma(a, b, v_splat(-1))",
    "sum": "v_sum(a)",
    "head_one": "v_within(a, 1)",
    "head_most": "v_within(a, LANES - LANES / 4)",
    "lt": "v_if_lt(a, b, -a, b)",
    "le": "v_if_le(a, b, -a, b)",
    "eq": "v_if_eq(a, b, -a, b)",
    "guard": "v_guard(a, b)",
    "product": "a * b",
}

# Applies one call to the pairs on standard input. The arrays are misaligned on purpose.
DRIVER = """
{% include "simd.c.j2" %}

{% include "maths.c.j2" %}

#include <stdio.h>
#include <stdlib.h>
#ifndef __TINYC__
#include <fenv.h>
#endif
{% for name, call in calls.items() %}
NOINLINE void call_{{ name }}(real *p, const real *q) {
    const vec a = v_load(p), b = v_load(q);
    (void)a, (void)b;
    v_store(p, {{ call }});
}
{% endfor %}
int main(int count, char **words) {
    const size_t n = (size_t)atoi(words[2]);
    real *p = (real *)malloc((2 * n + 1) * sizeof(real)) + 1;
    void (*call)(real *, const real *) = 0;
{% for name in calls %}
    if (!strcmp(words[1], "{{ name }}")) call = call_{{ name }};
{% endfor %}
    UNROLL
    for (int i = 0; i < 2; i++)
        if (fread(p + i * n, sizeof(real), n, stdin) != n) return 1;
    size_t i = 0;
#ifndef __TINYC__
    if (count > 3) { /* flush in the first half */
        fenv_t before, after;
        memset(&before, 0, sizeof before);
        memset(&after, 0, sizeof after);
        fesetround(FE_TOWARDZERO);
        fegetenv(&before);
        const fp_mode mode = fp_enter();
        for (; i < n / 2; i += LANES) call(p + i, p + n + i);
        fp_leave(mode);
        fegetenv(&after);
        if (memcmp(&before, &after, sizeof before)) return 2;
    }
#endif
    for (; i < n; i += LANES) call(p + i, p + n + i);
    return fwrite(p, sizeof(real), n, stdout) != n;
}
"""

# name: toolchain, whether it uses this machine's instructions (and so FMA), forced vector bytes
BUILDS = {
    "gcc-native": ("gcc", True, None),
    "gcc-baseline": ("gcc", False, None),
    "gcc-0": ("gcc", True, 0),
    "gcc-64": ("gcc", True, 64),
    "clang-native": ("clang", True, None),
    "clang-16": ("clang", True, 16),
    "clang-32": ("clang", False, 32),
    "tcc": ("tcc", False, None),
    "neon": ("neon", False, None),
}


def render(dtype, calls=CALLS):
    return pruned(driver_template().render(dtype=dtype, calls=calls))


@functools.cache
def driver_template():
    return environment().from_string(DRIVER)


class Program:
    """The driver, built one way."""

    def __init__(self, folder, dtype, name, flags):
        self.dtype, self.name, self.toolchain, self.path = (
            dtype,
            name,
            find_toolchain(name),
            folder / "driver",
        )
        (folder / "driver.c").write_text(render(dtype))
        self.toolchain.compile(*flags, folder / "driver.c", "-o", self.path, "-lm")

    def __call__(self, call, a, b=0, flush=False):
        pairs = np.array(np.broadcast_arrays(a, b), self.dtype)
        padded = np.pad(pairs, ((0, 0), (0, -len(a) % 16)))
        output = self.toolchain.run(
            self.path, call, padded.shape[1], *["flush"] * flush, stdin=padded.tobytes()
        )
        return np.frombuffer(output, self.dtype)[: len(a)]


@pytest.fixture(scope="module", params=[(b, d) for b in BUILDS for d in DTYPES], ids="-".join)
def program(request, tmp_path_factory):
    build, dtype = request.param
    name, native, width = BUILDS[build]
    flags = ["-O2"] + [native_flag()] * native
    if width is not None:
        flags += [f"-DRNNGEN_VECTOR_BYTES={width}"]
    if build == "gcc-64":
        flags += ["-Wno-psabi", "-O1"]  # no pragma reaches GCC's note about vectors wider than the target's
    built = Program(tmp_path_factory.mktemp(build), dtype, name, flags)
    built.lanes = int(built("lanes", [0])[0])
    if width is not None:
        assert built.lanes == max(1, width // np.dtype(dtype).itemsize)
    return built


def special_pairs(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        2,
        2.5,
        3,
        1000,
        1 / info.eps + 1,
        info.max,
        np.inf,
    ]
    values = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


@functools.cache
def case(name, dtype, n=2000):
    """Arguments over the whole range, dense where the methods are weakest, and the true results."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    reach = np.log(float(info.max))
    signs = rng.choice([-1, 1], n)
    anywhere = np.exp(rng.uniform(np.log(float(info.smallest_subnormal)), reach, n))
    near_one = 1 + signs * np.exp(rng.uniform(np.log(info.eps), -0.5, n))
    if name == "pow":
        bases = np.concatenate([anywhere, near_one, rng.uniform(0.5, 2, n)]).astype(dtype).astype(float)
        a = np.concatenate([bases, rng.uniform(-9, 9, n)])
        powers = rng.uniform(-1.1, 1.1, 3 * n) * reach / np.log(np.where(bases == 1, 2, bases))
        b = np.concatenate([powers, rng.integers(-20, 20, n)])
    else:
        spans = [rng.uniform(-span, span, n) for span in (0.6, 3, 9, 40, 1.1 * reach)]
        edges = signs * rng.uniform(reach - 3, reach + 1, n)
        zeros_of_sine = np.round(np.exp(rng.uniform(0, 20, n))) * np.pi / 2
        a = np.concatenate([*spans, edges, signs * anywhere, near_one, zeros_of_sine])
        b = rng.permutation(a)
    a, b = (np.concatenate([x, y.astype(dtype)]) for x, y in zip(special_pairs(dtype), (a, b), strict=True))
    with np.errstate(all="ignore"):
        return a, b, MATHS[name][0](*(x.astype(np.longdouble) for x in (a, b)[: 1 + (name in BINARY)]))


def ulp_errors(got, true):
    """Errors in units of the true value's last place: infinite for a wrong NaN or infinity."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        rounded = true.astype(got.dtype)
        unit = np.ldexp(np.longdouble(1), np.frexp(np.maximum(abs(true), info.tiny))[1] - 1 - info.nmant)
        errors = np.where(np.isfinite(rounded) & np.isfinite(got), abs(got - true) / unit, np.inf)
    flushed = (abs(true) < info.tiny) & (got == 0)
    same = (np.isinf(rounded) & (got == rounded)) | (np.isnan(got) & np.isnan(true))
    return np.where(flushed | same, 0, errors)


def assert_accurate(program, name):
    a, b, true = case(name, program.dtype)
    got = program(name, a, b)
    errors = ulp_errors(got, true)
    worst = errors.argmax()
    bound = MATHS[name][1 + DTYPES.index(program.dtype)]
    assert errors[worst] <= bound, f"{name}({a[worst]!r}, {b[worst]!r}) = {got[worst]!r}, not {true[worst]!r}"
    return got, true


def test_maths_is_accurate_over_the_whole_range(program):
    if np.finfo(np.longdouble).eps >= np.finfo(program.dtype).eps:
        pytest.skip("long double is no wider than double here")
    for name in MATHS:
        got, true = assert_accurate(program, name)
        if name not in ("min", "max"):  # NumPy leaves the sign of min(0, -0) to the machine
            assert (np.signbit(got) == np.signbit(true))[true == 0].all(), name
        if name in ("tanh", "sigmoid", "sin", "cos"):
            assert np.nanmax(abs(got)) == 1, name


def test_activations_saturate_exactly(program):
    x = np.array([-np.inf, -1e30, -800, 0, 800, 1e30, np.inf])
    assert program("tanh", x).tolist() == [-1, -1, -1, 0, 1, 1, 1]
    assert program("sigmoid", x).tolist() == [0, 0, 0, 0.5, 1, 1, 1]
    assert program("exp", x).tolist() == [0, 0, 0, 1, np.inf, np.inf, np.inf]


def test_selections_do_not_leak(program):
    a, b = special_pairs(program.dtype)
    for name, holds in (("lt", a < b), ("le", a <= b), ("eq", a == b)):
        np.testing.assert_array_equal(program(name, a, b), np.where(holds, -a, b))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(program("guard", a, b), np.where(b == 0, 0, a * b))


def test_operations_across_lanes(program):
    lanes = program.lanes
    x = np.random.default_rng(0).integers(-999, 999, (16, lanes)).astype(float)
    x[::3, -1] = np.nan
    for name, expected in {
        "sum": x.sum(axis=1, keepdims=True),
        "first": x[:, :1],
        "head_one": np.where(np.arange(lanes) < 1, x, 0),
        "head_most": np.where(np.arange(lanes) < lanes - lanes // 4, x, 0),
    }.items():
        np.testing.assert_array_equal(program(name, x.ravel()), np.broadcast_to(expected, x.shape).ravel())


def test_fma_is_fused_in_strict_c99(program):
    eps = np.finfo(program.dtype).eps
    got = program("fma", [3, 1 + eps], [5, 1 - eps])
    assert got[0] == 14
    if program("fused", [0])[0]:
        assert got[1] == -eps * eps
    else:
        assert program.name != "neon"


def test_subnormals_flush_and_the_callers_state_returns(program):
    if program.name == "tcc":
        pytest.skip("tcc leaves the floating-point state alone")
    tiny = np.finfo(program.dtype).tiny
    got = program("product", [tiny, tiny / 4] * 16, [0.5, 8] * 16, flush=True)
    assert got.tolist() == [0, 0] * 8 + [tiny / 2, 2 * tiny] * 8
    # The driver's own mode rounds towards zero.
    third = np.dtype(program.dtype).type(1) / 3
    a = np.linspace(1, 2, 16, dtype=program.dtype)
    inside, outside = program("product", np.tile(a, 2), third, flush=True).reshape(2, -1)
    assert (inside == a * third).all() and (outside < inside).any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "width"), [("gcc", 0), ("clang", 16)])
def test_a_users_fast_math_keeps_the_activations_close(tmp_path, dtype, name, width):
    (tmp_path / "a.c").write_text(render(dtype, calls={n: CALLS[n] for n in ("tanh", "sigmoid", "exp")}))
    toolchain, x = find_toolchain(name), np.linspace(-30, 30, 1600).astype(dtype)
    flags = ["-O2", "-ffast-math", "-w", f"-DRNNGEN_VECTOR_BYTES={width}"]
    toolchain.compile(*flags, tmp_path / "a.c", "-o", tmp_path / "a", "-lm")
    for call in ("tanh", "sigmoid", "exp"):
        got = np.frombuffer(toolchain.run(tmp_path / "a", call, len(x), stdin=2 * x.tobytes()), dtype)
        np.testing.assert_allclose(got, MATHS[call][0](x.astype(float)), rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["gcc", "clang"])
def test_avx512_uses_whole_registers(tmp_path, dtype, name):
    if not on_x86():
        pytest.skip("needs a compiler for x86-64")
    calls = {call: CALLS[call] for call in ("tanh", "sigmoid", "sqrt", "min")}
    (tmp_path / "a.c").write_text(render(dtype, calls=calls))
    assembly = find_toolchain(name).compile("-O2", "-march=skylake-avx512", "-S", "-o-", tmp_path / "a.c")
    arithmetic = re.findall(r"^\s*(v(?:fn?madd|div|mul|sqrt|min)\w+)\s(.*)", assembly, re.MULTILINE)
    assert {"vfma", "vdiv", "vsqr", "vmin"} <= {instruction[:4] for instruction, _ in arithmetic}
    assert all("zmm" in operands for _, operands in arithmetic)


def test_every_function_has_an_error_bound():
    assert set(MATHS) == {name for name, primitive in PRIMITIVES.items() if primitive.by_name} | {"pow"}


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_function_builds_alone(tmp_path, dtype):
    for name in MATHS:
        (tmp_path / f"{name}.c").write_text(render(dtype, {name: CALLS[name]}))
    find_toolchain("gcc").compile("-fsyntax-only", *tmp_path.iterdir())
    assert "v_sigmoid" not in (tmp_path / "tanh.c").read_text()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [0, 16])
def test_it_is_valid_cpp(tmp_path, dtype, width):
    (tmp_path / "a.c").write_text(render(dtype))
    find_toolchain("clang++").compile("-fsyntax-only", f"-DRNNGEN_VECTOR_BYTES={width}", tmp_path / "a.c")


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_coefficients_are_fresh(dtype):
    script = runpy.run_path(str(ROOT / "benchmarks" / "fit_coefficients.py"))
    constants, _ = script["fit_constants"](dtype)
    assert script["template_text"](constants) == (ROOT / "templates" / "maths" / f"{dtype}.j2").read_text()


def test_the_measure_of_error_agrees_with_mpmath():
    x = np.array([1e-9, 0.3, 5.0])
    got = np.tanh(x).astype("float32") + 3 * np.spacing(np.tanh(x).astype("float32"))
    with mpmath.workprec(100):
        exact = [
            float(abs(float(y) - mpmath.tanh(v)) / float(np.spacing(y))) for v, y in zip(x, got, strict=True)
        ]
    np.testing.assert_allclose(ulp_errors(got, np.tanh(x.astype(np.longdouble))), exact, rtol=1e-6)
    assert ulp_errors(np.array([np.nan, 1, np.inf]), np.array([1, np.nan, 1])).tolist() == [np.inf] * 3
