"""The C compilers that tests build with.

Takes a toolchain's name; gives a `Toolchain`, or skips the test with the reason if a program is absent.
"""

import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Werror", "-Wdouble-promotion")


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    packages: str
    emulator: tuple[str, ...] = ()
    startup: tuple[str, ...] = ()  # what a program needs besides its own files

    def compile(self, *arguments):
        """Run the compiler, which must succeed in silence. Gives its standard output."""
        done = subprocess.run([*self.compiler, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0 and not done.stderr, done.stderr
        return done.stdout

    def link(self, program, *arguments):
        self.compile(*arguments, *self.startup, "-lm", "-o", program)
        return program

    def run(self, program, *arguments, stdin=b""):
        """Run a program that this toolchain built, which must succeed. Gives its standard output."""
        command = [*self.emulator, str(program), *map(str, arguments)]
        done = subprocess.run(command, input=stdin, capture_output=True)
        assert done.returncode == 0, (done.returncode, done.stderr.decode(), done.stdout[-500:])
        return done.stdout


TOOLCHAINS = {
    "gcc": Toolchain(("gcc", "-std=c99", *STRICT), "gcc"),
    "clang": Toolchain(("clang", "-std=c99", *STRICT), "clang"),
    "clang++": Toolchain(("clang++", "-x", "c++", "-std=c++11", *STRICT), "clang"),
    "tcc": Toolchain(("tcc", "-Wall", "-Werror"), "tcc"),
    "neon": Toolchain(
        ("aarch64-linux-gnu-gcc", "-static", "-std=c99", *STRICT),
        "gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
        emulator=("qemu-aarch64",),
    ),
    "cortex-m4": Toolchain(
        (
            "arm-none-eabi-gcc",
            "-mcpu=cortex-m4",
            "-mfpu=fpv4-sp-d16",
            "-mfloat-abi=hard",
            "-std=c99",
            *STRICT,
        ),
        "gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm",
        # With icount, the board's clock advances by one nanosecond for each instruction.
        emulator=tuple(
            "qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic none"  # noqa: SIM905
            " -semihosting -icount shift=0 -kernel".split()
        ),
        startup=(
            str(Path(__file__).with_name("cortex_m4.c")),
            "--specs=rdimon.specs",
            "-Wl,--section-start=.vectors=0",
        ),
    ),
}


def find_toolchain(name):
    toolchain = TOOLCHAINS[name]
    for program in (toolchain.compiler[0], *toolchain.emulator[:1]):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed (on Debian: {toolchain.packages})")
    return toolchain


def on_x86():
    return platform.machine().lower() in ("x86_64", "amd64")


def native_flag():
    """The flag that turns on every instruction of this machine."""
    return "-march=native" if on_x86() else "-mcpu=native"
