"""The build cache and the search for a compiler, each case in processes of its own."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import rnngen
from rnngen.errors import BuildError
from rnngen.spec import parse

SPEC = '[inputs]\nu = 1\n[outputs]\ny = 1\n[parameters]\na = []\n[equations]\ny = "a * u + y(k-1)"\n'
PROGRAM = f"""
import sys, rnngen, rnngen.spec
y = rnngen.compile(rnngen.spec.parse({SPEC!r})).simulate([2.0], [1.0, 2.0])
assert y.ravel().tolist() == [2, 6]
print("built" if {{"sympy", "jinja2"}} & set(sys.modules) else "cached")
"""


def start(cache, **variables):
    environment = {**os.environ, "RNNGEN_CACHE": str(cache), "OPENBLAS_NUM_THREADS": "1", **variables}
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, text=True
    )


def finish(process):
    out, _ = process.communicate(timeout=200)
    assert process.returncode == 0
    return out.strip()


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    cache = tmp_path_factory.mktemp("raced")
    return cache, [finish(process) for process in [start(cache) for _ in range(8)]]


@pytest.fixture
def filled(raced, tmp_path):
    """The entries' folder in a copy of a filled cache."""
    (folder,) = shutil.copytree(raced[0], tmp_path / "cache").iterdir()
    return folder


def test_eight_processes_build_one_spec_at_once(raced, filled):
    assert "built" in raced[1]
    assert len(list(filled.glob("*.json"))) == 1
    assert {path.suffix for path in filled.iterdir()} == {".json", ".so"}


def test_a_hit_imports_neither_sympy_nor_jinja_and_writes_nothing(filled):
    filled.chmod(0o500)
    before = filled.stat().st_mtime_ns
    assert finish(start(filled.parent)) == "cached"
    assert filled.stat().st_mtime_ns == before


@pytest.mark.parametrize("pattern", ["*.so", "*.json"])
def test_a_truncated_entry_is_rebuilt(filled, pattern):
    for path in filled.glob(pattern):
        os.truncate(path, path.stat().st_size // 2)
    assert [finish(start(filled.parent)) for _ in range(2)] == ["built", "cached"]


def test_code_is_not_loaded_from_a_folder_that_others_can_write_to(filled):
    filled.chmod(0o777)
    assert finish(start(filled.parent)) == "built"


def test_a_cache_that_cannot_be_written_only_costs_a_build(tmp_path):
    (tmp_path / "file").touch()
    assert finish(start(tmp_path / "file" / "cache")) == "built"


def test_a_killed_build_leaves_no_entry(tmp_path):
    # The first time, this compiler kills the build that called it, as its library is ready.
    once = tmp_path / "once"
    compiler = script(
        tmp_path / "dying", f'cc "$@" || exit 1\n[ -e "{once}" ] || {{ : > "{once}"; kill -9 $PPID; }}'
    )
    variables = {"CC": compiler, "TMPDIR": str(tmp_path)}
    with start(tmp_path / "cache", **variables) as process:
        assert process.wait(timeout=200) == -signal.SIGKILL
    assert finish(start(tmp_path / "cache", **variables)) == "built"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PATH", "", "needs a C compiler.*build-essential"),
        ("CC", "no-such-compiler", "no-such-compiler.*not found.*build-essential"),
        ("RNNGEN_CFLAGS", "-nostdinc", "headers seem to be missing.*build-essential"),
        ("RNNGEN_CFLAGS", "--no-such-flag", "compiler failed.*--no-such-flag"),
        ("RNNGEN_CFLAGS", "'unclosed", "RNNGEN_CFLAGS"),
    ],
)
def test_a_broken_toolchain_gets_advice(monkeypatch, tmp_path, variable, value, message):
    monkeypatch.setenv("RNNGEN_CACHE", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match=message):
        rnngen.compile(parse(SPEC)).simulate([2.0], [1.0])
