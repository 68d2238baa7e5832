"""Follows a page as its reader would. Takes snippets; fails where one does. See test_docs.py."""

import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
import tomlkit

from rnngen import spec as specs
from rnngen.cli import main
from tests.support.toolchains import STRICT

CMAKE_HEAD = """cmake_minimum_required(VERSION 3.15)
project(firmware C)
enable_testing()
add_executable(firmware snippet.c)
"""


def shell(script, folder, programs=Path(sys.executable).parent, timeout=900, **variables):
    """Runs a script, which must succeed, and ends what it left in the background. Gives all its output."""
    environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"} | variables
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            process.wait(timeout)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        output = log.read()
    assert process.returncode == 0, f"{script}\nexited with {process.returncode}:\n{output[-4000:]}"
    return output


class Reader:
    """Works in the current folder. Each public method takes a snippet in the language of its name."""

    LANGUAGES = ("sh", "python", "toml", "c", "cmake", "text")

    def __init__(self, page, callers):
        self.page, self.callers = page, list(callers)
        self.namespace = {"__name__": "__main__"}
        self.whole_spec = tomllib.loads(specs.load("grnn").source)
        self.unbuilt = set()

    def text(self, snippet):
        """Output and formulas."""

    def sh(self, snippet):
        script = "\n".join(snippet.lines("page"))
        if snippet.inline and re.match(r"rnngen (?!list$)\w+($| -|.* [A-Z_]{2,}\b)", script):
            self._mention(*script.split()[1:])
        elif script:
            shell(script, ".")
            self.unbuilt -= set(script.split())

    def python(self, snippet):
        # The empty lines make a traceback point into the page.
        exec(compile("\n" * snippet.line + snippet.text, self.page, "exec"), self.namespace)

    def toml(self, snippet):
        tables = tomllib.loads(snippet.text)
        if {"outputs", "equations"} <= tables.keys():
            self.whole_spec = tables
            path = Path(snippet.save_as or f"{tables.get('name', 'unnamed')}.toml")
            path.write_text(snippet.text, encoding="utf-8")
            specs.load(path)
        else:
            whole = self.whole_spec
            merged = {k: whole.get(k, {}) | v if isinstance(v, dict) else v for k, v in tables.items()}
            specs.parse(tomlkit.dumps(whole | merged))

    def c(self, snippet):
        if snippet.save_as:
            Path(snippet.save_as).write_text(snippet.text, encoding="utf-8")
            self.unbuilt.add(snippet.save_as)
            return
        program = snippet.text
        if "main(" not in program:
            assert self.callers, "this C has no main: add one to CALLERS in the page's script"
            program += self.callers.pop(0)
        Path("snippet.c").write_text(program, encoding="utf-8")
        headers = [path for name in re.findall(r'#include "(.+)"', program) for path in Path().rglob(name)]
        sources = " ".join(f"-I{header.parent} {header.with_suffix('.c')}" for header in headers)
        shell(f"cc -std=c99 {' '.join(STRICT)} snippet.c {sources} -lm -o snippet\n./snippet", ".")

    def cmake(self, snippet):
        if not shutil.which("cmake"):
            pytest.skip("cmake is not installed")
        Path("CMakeLists.txt").write_text(CMAKE_HEAD + snippet.text, encoding="utf-8")
        shell("cmake -B build\ncmake --build build\ncd build\n./firmware\nctest --no-tests=error", ".")

    def _mention(self, command, *words):
        with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit) as stop:
            main([command, "--help"])
        assert stop.value.code == 0, f"rnngen has no command {command}"
        assert {word for word in words if word.startswith("-")} <= set(
            re.findall(r"-[\w-]+", text.getvalue())
        )
