"""Exports in other people's builds: compilers, targets, CMake, names, and the self-test."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import rnngen
from rnngen.cli import main
from tests.support.exported import make_model, selftest
from tests.support.paths import EXAMPLES
from tests.support.toolchains import find_toolchain, native_flag, on_x86

SANITISED = ("-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover")
CHECKS = {
    "cell": ["step", "blocks", "history"],
    "plant": ["step", "blocks", "history", "measured", "learn", "jacobians"],
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """The folder of a float32 model and a learning one, and their reports."""
    folder, options = tmp_path_factory.mktemp("exports"), {"dtype": "float32", "drift_steps": 0}
    cell = make_model("lstm", {"nh": 11}, offset=1000).export(folder, "cell", **options)
    plant = make_model("narx_teacher", {"nh": 3}).export(
        folder, "plant", jacobians=True, learn="ekf", **options
    )
    return folder, {"cell": cell, "plant": plant}


def write(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", ["-O3", native_flag()]),
        ("gcc", [*SANITISED, "-DRNNGEN_VECTOR_BYTES=64", "-Wno-psabi"]),
        ("clang", ["-O2"]),
        ("neon", ["-O1"]),
        ("tcc", []),
        ("cortex-m4", ["-O2"]),
    ],
    ids=["gcc", "sanitised", "clang", "neon", "tcc", "cortex-m4"],
)  # fmt: skip
def test_the_selftest_builds_silently_and_passes(exports, name, compiler, flags):
    assert selftest(exports[0], name, find_toolchain(compiler), *flags) == CHECKS[name]


def test_a_float64_model_learns_by_rtrl_on_the_cortex_m4(tmp_path):
    make_model("statespace").export(tmp_path, learn="rtrl")
    assert selftest(tmp_path, "statespace", find_toolchain("cortex-m4"), "-Os") == [
        "step",
        "blocks",
        "history",
        "learn",
    ]


def test_fast_math_keeps_free_runs_and_gaps_right_and_stops_a_learner(exports, tmp_path):
    gcc = find_toolchain("gcc")
    make_model("narx_teacher").export(tmp_path, "m")
    assert "measured" in selftest(tmp_path, "m", gcc, "-O1", "-ffast-math")
    with pytest.raises(AssertionError, match="without -ffast-math"):
        gcc.compile("-ffast-math", "-fsyntax-only", exports[0] / "plant.c")


def test_gcc_ignores_fast_math_in_a_model_and_clang_refuses_it(exports, tmp_path):
    driver = """#include <math.h>
        #include <stdio.h>
        #include "cell.h"
        int main(void) {
            cell_state state; cell_real u = 1500, y;
            cell_reset(&state);
            for (int t = 0; t < 50; t++, u++) cell_step(&state, &u, &y);
            fwrite(&state, sizeof state, 1, stdout);
            u = NAN;
            return cell_settle(&state, &u, &y, 100);
        }"""

    def states(name, *flags):
        compiler, model = find_toolchain(name), tmp_path / "cell.o"
        compiler.compile("-O1", *flags, "-c", exports[0] / "cell.c", "-o", model)
        main = write(tmp_path / "main.c", driver)
        return compiler.run(compiler.link(tmp_path / "run", f"-I{exports[0]}", main, model))

    assert states("gcc", "-ffast-math") == states("gcc")
    with pytest.raises(AssertionError, match="without -ffast-math"):
        states("clang", "-ffast-math")


@pytest.mark.skipif(not on_x86(), reason="it builds for x86's levels")
@pytest.mark.parametrize(
    ("spec", "sizes", "options", "flags"),
    [
        ("gru", {"nh": 5}, {"learn": "rtrl"}, "-O2 -march=x86-64-v3"),
        ("gru", {"nh": 2}, {"learn": "ekf", "dtype": "float32"}, "-O2 -march=x86-64-v4"),
        ("linear", {"nx": 5, "nu": 2}, {"jacobians": True, "dtype": "float32"}, "-O3 -march=x86-64-v3"),
    ],
)
def test_awkward_sizes_build_silently(spec, sizes, options, flags, tmp_path):
    net = rnngen.compile(spec, sizes)
    rnngen.Model(net, net.init()).export(tmp_path, "m", drift_steps=0, **options)
    find_toolchain("gcc").compile(*flags.split(), "-c", tmp_path / "m.c", "-o", tmp_path / "m.o")


def test_the_selftest_fails_if_a_learner_steps_with_the_exported_weights(exports, tmp_path):
    for path in exports[1]["plant"].files:
        shutil.copy(path, tmp_path)
    code = write(
        tmp_path / "plant.c",
        (tmp_path / "plant.c").read_text().replace("advance_learned(learner->w, ", "(void)learner, advance("),
    )
    with pytest.raises(AssertionError, match="learn: FAILED"):
        selftest(code.parent, "plant", find_toolchain("gcc"))


@pytest.mark.parametrize(
    ("table", "check"), [("A_reordered_packed", "step"), ("first_r", "learn"), ("output_gain", "jacobians")]
)
def test_the_selftest_fails_if_one_number_is_wrong(exports, tmp_path, table, check):
    for path in exports[1]["plant"].files:
        shutil.copy(path, tmp_path)
    code, count = re.subn(
        rf"(real {table}\[.*?= {{\s*)", r"\g<1>1.1f * ", (tmp_path / "plant.c").read_text(), count=1
    )
    write(tmp_path / "plant.c", code)
    program = find_toolchain("gcc").link(
        tmp_path / "run", tmp_path / "plant.c", tmp_path / "plant_selftest.c"
    )
    done = subprocess.run([program], capture_output=True, text=True)
    assert count == 1 and done.returncode == 1 and f"{check}: FAILED" in done.stdout


def test_the_reported_costs_are_those_of_the_cortex_m4(exports, tmp_path):
    (folder, reports), m4 = exports, find_toolchain("cortex-m4")
    for name, report in reports.items():
        claims = [
            f"char {struct}_size[sizeof({struct}) == {size} ? 1 : -1];" for struct, size in report.ram.items()
        ]
        m4.compile(
            "-fsyntax-only",
            f"-I{folder}",
            write(tmp_path / "sizes.c", "\n".join([f'#include "{name}.h"', *claims])),
        )
        m4.compile("-O2", "-fstack-usage", "-c", folder / f"{name}.c", "-o", tmp_path / "m.o")
        frames = dict(re.findall(r":([\w.]+)\t(\d+)\tstatic", (tmp_path / "m.su").read_text()))
        assert (
            0 < max(int(size) for f, size in frames.items() if f.startswith("advance")) <= report.stack - 64
        )
        symbols = subprocess.check_output(["arm-none-eabi-nm", tmp_path / "m.o"], text=True)
        kinds = re.findall(r" (\w) (\S+)$", symbols, re.M)
        assert {kind for kind, _ in kinds} <= set("TtrU"), "something is writable"
        assert all(symbol.startswith(f"{name}_") for kind, symbol in kinds if kind == "T")
        # In particular no allocation, no I/O and no arithmetic in double.
        assert {symbol for kind, symbol in kinds if kind == "U"} <= {"memcpy", "memset", "memmove"}
        flash = int(subprocess.check_output(["arm-none-eabi-size", tmp_path / "m.o"]).split()[6])
        assert report.code / 1.6 < flash - report.constants < report.code * 1.6
    assert reports["cell"].operations["multiply-adds"] == 44 * 11 + 44 + 11 + 11
    assert (reports["cell"].operations["tanh"], reports["cell"].operations["sigmoid"]) == (22, 33)


def test_two_models_link_into_a_cpp_program_built_by_cmake(exports, tmp_path):
    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("cmake or a C++ compiler is not installed (on Debian: cmake and g++)")
    write(
        tmp_path / "main.cpp",
        """#include "cell.h"
        #include "plant.h"
        int main() {
            cell_state a; plant_state b; cell_real u[CELL_NU] = {1500}, y[CELL_NY]; plant_real z[PLANT_NY];
            cell_reset(&a); plant_reset(&b); cell_step(&a, u, y); plant_step(&b, y, z);
            return !(y[0] > 900 && z[0] == z[0]);
        }""",
    )
    write(
        tmp_path / "CMakeLists.txt",
        f"""cmake_minimum_required(VERSION 3.13)
        project(both C CXX)
        enable_testing()
        add_compile_options(-ffast-math)
        include({exports[0]}/cell.cmake)
        include({exports[0]}/plant.cmake)
        add_executable(both main.cpp)
        target_compile_options(both PRIVATE -Wall -Wextra -pedantic -Werror {native_flag()})
        target_link_libraries(both PRIVATE cell::cell plant::plant)
        add_test(NAME both COMMAND both)""",
    )
    for command in (
        "cmake -S . -B build -DCMAKE_BUILD_TYPE=Debug",
        "cmake --build build",
        "ctest --test-dir build",
    ):
        done = subprocess.run(command.split(), cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "0 tests failed out of 3" in done.stdout


@pytest.mark.skipif(not on_x86(), reason="it reads x86's flag for a subnormal operand")
@pytest.mark.parametrize(("spec", "dtype"), [("gru", "float32"), ("grnn", "float64")])
def test_silence_meets_no_subnormal_number_and_the_mode_is_untouched(spec, dtype, tmp_path):
    net = rnngen.compile(spec, {"nh": 5}, dtype)
    weights = {name: x * (not name.startswith("bias")) for name, x in net.unpack(net.init(0)).items()}
    weights.get("B", np.zeros((1, 1)))[:, -1] = 0
    rnngen.Model(net, net.pack(weights)).export(tmp_path, "m", drift_steps=0)
    driver = """#include <xmmintrin.h>
        #include "m.h"
        int main(void) {
            m_state state; m_real u = 1, y, x[M_NX];
            const unsigned before = _mm_getcsr();
            m_reset(&state);
            for (int t = 0; t < 3000; t++, u = 0) m_step(&state, &u, &y);
            const unsigned after = _mm_getcsr();
            m_get_state(&state, x);
            for (int i = 0; i < M_NX; i++) if (x[i] != 0) return 3;
            return (after & ~0x3fu) != (before & ~0x3fu) ? 1 : after & _MM_EXCEPT_DENORM;
        }"""
    gcc = find_toolchain("gcc")
    files = write(tmp_path / "main.c", driver), tmp_path / "m.c"
    gcc.run(gcc.link(tmp_path / "run", "-O2", native_flag(), *files))


@pytest.mark.parametrize("name", ["int", "tanh", "real", "first", "check", "learner"])
def test_a_name_may_be_a_keyword_a_function_or_one_of_ours(name, tmp_path):
    awkward = rnngen.Model(
        (model := make_model("grnn")).network,
        model.w,
        input_names=["a */ #error \\"],
        output_names=["°C ??/\n/*"],
    )
    awkward.export(tmp_path, name, learn="rtrl")
    assert selftest(tmp_path, name, find_toolchain("tcc"), f"-I{tmp_path}") == [
        "step",
        "blocks",
        "history",
        "learn",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "Math"}, "would hide the system's header"),
        ({"name": "../up"}, "must be a letter"),
        ({"name": "grnn_selftest"}, "self-test of grnn"),
        ({"dtype": "int8"}, "dtype"),
        ({"learn": "adam"}, "'rtrl' or 'ekf'"),
        ({"rate": 0.1}, "no option rate"),
        ({"u": [np.nan]}, "finite"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, tmp_path):
    with pytest.raises(rnngen.Error, match=message):
        make_model("grnn").export(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_an_export_needs_no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    report = make_model("grnn").export(tmp_path, dtype="float32")
    assert report.drift is None and "drift from float64 was not measured" in str(report)
    assert all(path.exists() for path in report.files)


def test_a_weight_beyond_float32_is_refused(tmp_path):
    net = rnngen.compile("grnn")
    with pytest.raises(rnngen.Error, match="too large for float32"):
        rnngen.Model(net, 1e50 * net.init(0)).export(tmp_path, dtype="float32")


def test_the_command_replaces_its_own_files_and_no_others(tmp_path, capsys):
    make_model("grnn").save(tmp_path / "my plant.rnn")
    command, out = ["export", str(tmp_path / "my plant.rnn"), "-o", str(tmp_path / "out")], tmp_path / "out"
    assert main(command) == 0
    assert re.search(r"flash .*\nRAM .*\noperations .*multiply-adds", capsys.readouterr().out)
    first = {path.name: path.read_text() for path in out.iterdir()}
    assert set(first) == {"my_plant.c", "my_plant.h", "my_plant_selftest.c", "my_plant.cmake"}
    assert "typedef double my_plant_real;" in first["my_plant.h"]
    assert main(command) == 0 and first == {path.name: path.read_text() for path in out.iterdir()}

    write(out / "my_plant.h", "/* a day's work */")
    assert main([*command, "--jacobians"]) == 1 and "is not an export" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in out.iterdir()} == first | {
        "my_plant.h": "/* a day's work */"
    }


def test_the_example_trains_a_network_in_c(tmp_path):
    command = re.search(r"rnngen (compile .*) -o out", (EXAMPLES / "train.c").read_text())[1]
    assert main([*command.split(), "-o", str(tmp_path)]) == 0
    gcc = find_toolchain("gcc")
    printed = gcc.run(
        gcc.link(tmp_path / "train", "-O1", f"-I{tmp_path}", EXAMPLES / "train.c", tmp_path / "net.c")
    )
    error, size = map(float, re.search(rb"RMSE (\S+), for an output of RMS (\S+)", printed).groups())
    assert error < 0.02 * size


def test_the_example_models_an_amplifier(tmp_path):
    u = np.random.default_rng(0).uniform(-0.5, 0.5, 4000)
    y = np.concatenate([np.zeros(4), 0.5 * np.tanh(6 * u)])[: len(u)]
    for name, samples in (("in.wav", u[30:]), ("out.wav", y[4:-26])):
        soundfile.write(tmp_path / name, samples, 8000)
    options = ["--spec", "grnn", "--units", "8", "--time-limit", "1.5"]
    command = [sys.executable, EXAMPLES / "guitar_amp.py", "in.wav", "out.wav", *options]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "latency is 30 samples" in printed and "real-time factor" in printed
    assert float(re.search(r"test audio: (\S+)", printed)[1]) < 0.5
