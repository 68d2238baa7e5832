"""Measures exported float32 models: nanoseconds per sample here, and flash and instructions on a Cortex-M4.

    python -m benchmarks.embedded [desktop | m4] [--cases lstm:16 gru:8]

The test suite's toolchains build and emulate the Cortex-M4.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import rnngen
from rnngen.codegen.source import generate
from rnngen.codegen.variant import Variant

HERE = Path(__file__).parent
GATES = {"grnn": 1, "gru": 3, "lstm": 4}
DESKTOP = [f"{cell}:{units}" for cell in GATES for units in (8, 16, 32, 64)]
M4 = ["statespace:8", "statespace:8:rtrl", "statespace:8:ekf", "gru:8", "lstm:8", "lstm:16", "lstm:32"]
PEAK = 16 * 3.25  # multiply-adds a nanosecond: two AVX2 units at 3.25 GHz
FLAGS = ("-O3", "-march=native")


def exported(case, folder):
    cell, units, *learn = case.split(":")
    net = rnngen.compile(cell, {"nh": int(units)}, "float32")
    parameters = net.unpack(net.init(0))
    if cell in GATES:
        # With no bias, silence takes the state down through the subnormal numbers.
        for name, values in parameters.items():
            if name.startswith("bias") or name == "B":
                values[(..., -1) if name == "B" else ...] = 0
    model = rnngen.Model(net, net.pack(parameters))
    return model, model.export(folder, "model", learn=next(iter(learn), None), drift_steps=0)


def build_desktop(case, folder):
    model, report = exported(case, folder)
    cell, units = case.split(":")
    kernel = generate(model.spec, Variant("float32", ("simulate",)), "kernel")
    (folder / "kernel.c").write_text(kernel.code)
    (folder / "kernel.h").write_text(kernel.header)
    values = ", ".join(map(str, model.w.astype(np.float64)))
    (folder / "weights.h").write_text(f"static const float weights[] = {{{values}}};\n")
    compiler = os.environ.get("CC", "cc")
    # The kernel gets the flags that rnngen builds it with.
    own = ["-std=c99", "-O2", "-march=native", "-ffp-contract=off"]
    subprocess.run([compiler, *own, "-c", "kernel.c"], cwd=folder, check=True)
    macros = [f"-D{cell.upper()}", f"-DGATES={GATES[cell]}", f"-DWIDTH={units}", "-DOFFSET=64", "-I."]
    files = [HERE / "embedded.c", "model.c", "kernel.o"]
    subprocess.run([compiler, *FLAGS, *macros, *files, "-lm", "-o", "timer"], cwd=folder, check=True)
    return report


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|")


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def desktop(cases, root):
    reports = {case: build_desktop(case, root / case) for case in cases}
    heading("model", "bound", "step", "on silence", "in a block", "step / whole sequence", "libm loop / step")
    for case, report in reports.items():
        *ours, whole, plain = map(float, subprocess.check_output([root / case / "timer"]).split())
        times = (f"{x:.1f}" for x in (report.operations["multiply-adds"] / PEAK, *ours))
        row(case.replace(":", " "), *times, f"{ours[0] / whole:.2f}", f"{plain / ours[0]:.1f}")


def m4(cases, root):
    from tests.support.toolchains import TOOLCHAINS

    toolchain = TOOLCHAINS["cortex-m4"]
    heading("model", "flash, bytes", "the export's estimate", "RAM", "largest frame", "instructions per step")
    for case in cases:
        folder = root / f"m4-{case}"
        _, report = exported(case, folder)
        toolchain.compile("-O2", "-fstack-usage", "-c", folder / "model.c", "-o", folder / "model.o")
        flash = subprocess.check_output(["arm-none-eabi-size", folder / "model.o"]).split()[6].decode()
        frame = max(map(int, re.findall(r"\t(\d+)\t", (folder / "model.su").read_text())))
        program = toolchain.link(
            folder / "counter", "-O2", f"-I{folder}", HERE / "embedded_m4.c", folder / "model.o"
        )
        count, ram = int(toolchain.run(program).split()[-1]), list(report.ram.values())[-1]
        row(case.replace(":", " "), *(f"{n:,}" for n in (int(flash), report.flash, ram, frame, count)))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("target", nargs="?", choices=("desktop", "m4"), help="default: both")
    parser.add_argument("--cases", nargs="+", metavar="CELL:UNITS")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        for measure, cases in ((desktop, DESKTOP), (m4, M4)):
            if arguments.target in (None, measure.__name__):
                measure(arguments.cases or cases, Path(root))


if __name__ == "__main__":
    main()
