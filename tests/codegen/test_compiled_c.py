"""What `rnngen compile` writes, as a C programmer uses it: built alone, linked and called."""

import itertools
import re
import subprocess

import numpy as np
import pytest

from rnngen.check import TOLERANCE
from rnngen.cli import main
from rnngen.oracle import Problem
from rnngen.spec import load
from tests.support.toolchains import find_toolchain, native_flag

# Five sequences leave a group of lanes partly filled, and 131 steps cross a block of time.
SEQUENCES, STEPS = 5, 131

# Its names are C's keywords and functions, and its texts try to end a comment.
SPEC = r"""
name = "net"
description = "*/ #error escaped /* ??/\n#error escaped é \\"
[sizes]
int = 5
[inputs]
void = 2
[outputs]
main = 2
[states]
double = "int"
[parameters]
static = ["int", "2*int"]
memcpy = ["int", 3]
"réal" = [2, "int"]
[equations]
double = "tanh(static @ taps(double, 1, 2) + memcpy @ concat(void, 1))  # */ #error escaped ??/"
main = "réal @ sigmoid(double)"
"""

# Reads w, v, u and the targets; writes every kernel's result. Buffers are exactly sized and start as NaN.
CALLER = r"""
#include <fenv.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"

enum { SAMPLES = SEQUENCES * STEPS, W = NET_N_WEIGHTS, Y = SAMPLES * NET_N_OUTPUTS };

/* The caller's rounding and its subnormal numbers must outlast each call. */
static void check_state(void) {
    volatile double least = DBL_MIN, half;
    half = least / 2;
    if (half * 2 != least) exit(3);
#ifndef __TINYC__
    if (fegetround() != FE_TONEAREST) exit(4);
#endif
}
static void *fresh(size_t bytes) { return memset(malloc(bytes), 0xff, bytes); }
static net_real *reals(size_t count) { return (net_real *)fresh(count * sizeof(net_real)); }
static net_real *in(size_t count) {
    net_real *values = reals(count);
    if (fread(values, sizeof(net_real), count, stdin) != count) exit(2);
    return values;
}
static void out(const net_real *values, size_t count) {
    check_state();
    fwrite(values, sizeof(net_real), count, stdout);
}

int main(void) {
    net_real *w = in(W), *v = in(W), *u = in(SAMPLES * NET_N_INPUTS), *target = in(Y);
    net_real *y = reals(Y), *result = reals(W), value;
    net_job job;
    size_t bytes;
    net_simulate(w, SEQUENCES, STEPS, u, NULL, NULL, y, fresh(net_simulate_bytes()));
    out(y, Y);

    memset(&job, 0, sizeof job);
    job.sequences = SEQUENCES, job.steps = STEPS, job.u = u, job.target = target;
    bytes = net_objective_bytes(&job);
    job.work = (char *)fresh(bytes + 1) + 1; /* any alignment will do */
    value = (net_real)net_value(&job, w);
    out(&value, 1);
    memset(job.work, 0xff, bytes);
    net_gradient(&job, w, result, NET_AFTER_NOTHING);
    out(result, W);
    net_hvp(&job, w, v, result, NET_AFTER_GRADIENT);
    out(result, W);
    memset(job.work, 0xff, bytes);
    net_gnvp(&job, w, v, result, NET_AFTER_NOTHING);
    out(result, W);
#if !BATCH
    result = reals(STEPS * NET_N_OUTPUTS * W);
    net_jacobian(&job, w, 0, 0, STEPS, result, fresh(net_jacobian_bytes()));
    out(result, STEPS * NET_N_OUTPUTS * W);
#endif
#ifndef __TINYC__
    fesetround(FE_UPWARD);
    net_simulate(w, 1, 2, u, NULL, NULL, y, fresh(net_simulate_bytes()));
    net_gradient(&job, w, result, NET_AFTER_NOTHING);
    {
        volatile double one = 1, tiny = DBL_MIN;
        if (one + tiny == one) return 5;
    }
#endif
    return 0;
}
"""

LAYOUTS = {"units": ("float64", ()), "batch": ("float32", ("--batch",))}
SANITIZE = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def width(count):
    return f"-DRNNGEN_VECTOR_BYTES={count}", "-Wno-psabi"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    spec = folder / "net.toml"
    spec.write_text(SPEC, encoding="utf-8")
    (folder / "caller.c").write_text(CALLER)
    for layout, (dtype, flags) in LAYOUTS.items():
        assert main(["compile", str(spec), "--dtype", dtype, *flags, "-o", str(folder / layout)]) == 0
    return folder


@pytest.fixture(scope="module")
def simulator(folder):
    assert main(["compile", "fir", "--kernels", "simulate", "-o", str(folder)]) == 0
    return folder / "fir.c"


@pytest.fixture(scope="module")
def reference(folder):
    """The caller's input, and the oracle's results in the caller's order."""
    spec, rng = load(folder / "net.toml"), np.random.default_rng(0)
    w, v = rng.uniform(-0.3, 0.3, (2, spec.n_weights)).astype(np.float32)
    u, y = rng.uniform(-1, 1, (2, SEQUENCES, STEPS, 2)).astype(np.float32)
    y[0, 4, 1] = np.nan
    exact = Problem(spec, u, y).differentiate(w, v)
    results = {
        name: np.ravel(getattr(exact, name)) for name in ("outputs", "value", "gradient", "hvp", "gnvp")
    }
    results["jacobian"] = exact.jacobian[: 2 * STEPS].ravel()
    return np.concatenate([array.ravel() for array in (w, v, u, y)]), results


@pytest.mark.parametrize(
    ("name", "layout", "flags"),
    [
        ("gcc", "units", ("-O2", native_flag())),
        ("gcc", "batch", ("-O0", *width(0))),
        ("gcc", "units", ("-O0", *width(16))),
        ("clang", "batch", ("-O2", native_flag())),
        ("clang", "units", ("-O0", *width(64))),
        ("clang", "batch", ("-O0", *width(64))),
        ("clang", "units", ("-O0", "-freciprocal-math", "-fno-signed-zeros")),  # unoptimised, they do no harm
        ("gcc", "units", ("-O0", *width(32), *SANITIZE)),
        ("gcc", "batch", ("-O0", *width(32), *SANITIZE)),
        ("tcc", "units", ()),
        ("tcc", "batch", ()),
        ("neon", "units", ("-O1",)),
        ("neon", "batch", ("-O0",)),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_the_c_builds_silently_and_gives_the_oracles_numbers(
    folder, reference, tmp_path, monkeypatch, name, layout, flags
):
    toolchain, program, dtype = find_toolchain(name), tmp_path / "caller", LAYOUTS[layout][0]
    sizes = f"-DSEQUENCES={SEQUENCES}", f"-DSTEPS={STEPS}", f"-DBATCH={int(layout == 'batch')}"
    sources = folder / "caller.c", folder / layout / "net.c"
    toolchain.compile(*flags, *sizes, f"-I{folder / layout}", *sources, "-o", program, "-lm")
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # The caller frees nothing.
    given, expected = reference
    rest = np.frombuffer(toolchain.run(program, stdin=given.astype(dtype).tobytes()), dtype)
    for kernel, exact in expected.items():
        if (kernel, layout) != ("jacobian", "batch"):
            found, rest = np.split(rest, [exact.size])
            assert np.abs(found - exact).max() <= TOLERANCE[dtype] * np.abs(exact).max(), kernel
    assert not rest.size


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        *itertools.product(
            ["gcc", "clang"], ["-Ofast", "-ffinite-math-only", "-O1 -funsafe-math-optimizations"]
        ),
        ("gcc", "-fassociative-math -fno-signed-zeros -fno-trapping-math"),
        ("clang", "-O1 -freciprocal-math"),
        ("clang", "-O1 -fno-honor-nans"),
        ("clang", "-O1 -fno-honor-infinities"),
    ],
)
def test_options_that_give_up_ieee_arithmetic_are_refused(simulator, tmp_path, name, flags):
    with pytest.raises(AssertionError, match="rnngen needs IEEE arithmetic"):
        find_toolchain(name).compile(*flags.split(), "-c", simulator, "-o", tmp_path / "fir.o")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_symbols_are_prefixed_and_nothing_is_global_or_allocated(folder, tmp_path, layout):
    find_toolchain("gcc").compile("-c", folder / layout / "net.c", "-o", tmp_path / "net.o")
    table = subprocess.run(
        ["nm", "-P", tmp_path / "net.o"], capture_output=True, text=True, check=True
    ).stdout
    kinds = {line.split()[0].removeprefix("_"): line.split()[1] for line in table.splitlines()}
    exported = [name for name, kind in kinds.items() if kind.isupper() and kind != "U"]
    assert "net_gradient" in exported and all(name.startswith("net_") for name in exported)
    assert [name for name, kind in kinds.items() if kind in "bBcCdDgG"] == []
    assert [name for name in kinds if re.search("alloc|memalign|^free$|^mmap", name)] == []


def test_two_networks_link_into_one_program(folder, tmp_path):
    assert main(["compile", "fir", "--dtype", "float32", "-o", str(tmp_path)]) == 0
    (tmp_path / "both.c").write_text(
        '#include "net.h"\n#include "fir.h"\n'
        "int main(void) { return !net_simulate_bytes() || !fir_simulate_bytes(); }\n"
    )
    gcc, sources = find_toolchain("gcc"), [tmp_path / "both.c", tmp_path / "fir.c", folder / "units/net.c"]
    gcc.compile(f"-I{folder / 'units'}", *sources, "-o", tmp_path / "both", "-lm")
    assert gcc.run(tmp_path / "both") == b""


def test_a_specs_text_stays_in_comments(folder):
    assert all(path.read_bytes().isascii() for path in (folder / "units").iterdir())
    assert "escaped" in (folder / "units/net.h").read_text()
    assert " main = r\\xe9al @ sigmoid(double)" in (folder / "units/net.h").read_text()
    assert "escaped" not in find_toolchain("gcc").compile("-E", "-P", folder / "units/net.c")


@pytest.mark.parametrize("name", ["int", "sin", "multiply_in", "forward"])
def test_a_name_may_be_a_keyword_a_function_or_one_of_ours(name, tmp_path):
    assert main(["compile", "grnn", "--batch", "--name", name, "-o", str(tmp_path)]) == 0
    (tmp_path / "main.c").write_text(
        f'#include "{name}.h"\nint main(void) {{ return {name}_lanes() != 1; }}\n'
    )
    tcc = find_toolchain("tcc")
    tcc.run(tcc.link(tmp_path / "main", tmp_path / "main.c", tmp_path / f"{name}.c"))
