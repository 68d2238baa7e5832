"""The build cache and the search for a compiler, and writing files where that can fail."""

import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import rnngen
from rnngen import files
from rnngen.codegen.source import Source
from rnngen.errors import BuildError, FileError
from rnngen.runtime import cache as caching
from rnngen.runtime import toolchain
from rnngen.spec import parse

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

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
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def compiler_script(path, body, version=1):
    return script(path, f'[ "$1" = --version ] && exec echo {version}\n{body}')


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


def test_a_hit_imports_neither_sympy_nor_jinja_and_adds_no_file(filled):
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
    compiler = compiler_script(
        tmp_path / "dying", f'cc "$@" || exit 1\n[ -e "{once}" ] || {{ : > "{once}"; kill -9 $PPID; }}'
    )
    variables = {"CC": compiler, "TMPDIR": str(tmp_path)}
    with start(tmp_path / "cache", **variables) as process:
        assert process.wait(timeout=200) == -signal.SIGKILL
    (left,) = tmp_path.glob("rnngen-*")
    os.utime(left, (0, time.time() - 2 * 24 * 3600))
    assert finish(start(tmp_path / "cache", **variables)) == "built"
    assert not list(tmp_path.glob("rnngen-*"))


def number(n, made=None):
    """Builds or finds a tiny library, and gives what its function returns."""

    def source():
        if made is not None:
            made.append(n)
        return Source(f"int net_number(void) {{ return {n}; }}", "", "int net_number(void);")

    return caching.load_library(f"number {n}", source).functions.net_number()


@pytest.fixture
def fresh(monkeypatch):
    """A folder for the cache and for temporary files, with spaces in its name, that any user can enter."""
    with tempfile.TemporaryDirectory(prefix="a b ") as name:
        Path(name).chmod(0o1777)
        monkeypatch.setenv("RNNGEN_CACHE", f"{name}/cache")
        monkeypatch.setattr(tempfile, "tempdir", name)
        monkeypatch.setattr(caching, "_loaded", {})
        yield Path(name)


def in_child(work):
    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def as_another_user(work):
    if os.getuid():
        pytest.skip("only root can become another user")
    number(0)  # imports all that a build needs, which the other user may be unable to read

    def dropped():
        os.setgid(54321)
        os.setuid(54321)
        caching._loaded.clear()
        work()

    in_child(dropped)


def test_the_entries_used_longest_ago_are_evicted(fresh, monkeypatch):
    made = []
    assert [number(1), number(2)] == [1, 2]
    paths = [path for path in (fresh / "cache").rglob("*") if path.is_file()]
    monkeypatch.setattr(caching, "MOST_BYTES", sum(path.stat().st_size for path in paths))
    for path in paths:
        os.utime(path, (0, 0))
    evicted = caching._loaded.popitem()[1]
    caching._loaded.clear()
    assert [number(1, made), number(3, made)] == [1, 3] and made == [3]
    assert evicted.functions.net_number() == 2
    caching._loaded.clear()
    assert [number(n, made) for n in (1, 3, 2)] == [1, 3, 2] and made == [3, 2]


def test_an_entry_that_vanishes_as_it_is_opened_only_costs_a_build(fresh, monkeypatch):
    made = []
    in_child(lambda: number(1))
    monkeypatch.setattr(os, "utime", os.unlink)
    assert number(1, made) == 1 and made == [1]


def test_threads_build_each_library_once_and_several_side_by_side(fresh, monkeypatch):
    made, meeting, build = [], threading.Barrier(2, timeout=60), caching.Toolchain.build
    monkeypatch.setattr(caching.Toolchain, "build", lambda *arguments: (meeting.wait(), build(*arguments)))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(number, [1, 2] * 3, [made] * 6)) == [1, 2] * 3
    assert sorted(made) == [1, 2]


def test_a_child_can_build_what_a_thread_was_building_at_the_fork(fresh, monkeypatch):
    begun, forked, parent, build = threading.Event(), threading.Event(), os.getpid(), caching.Toolchain.build

    def slowly(*arguments):
        begun.set()
        assert os.getpid() != parent or forked.wait(100)
        build(*arguments)

    monkeypatch.setattr(caching.Toolchain, "build", slowly)
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(number, 1)
        assert begun.wait(60)
        try:
            in_child(lambda: sys.exit(number(1) != 1))
        finally:
            forked.set()
        assert building.result() == 1


def test_ctrl_c_in_a_build_leaves_nothing(fresh, monkeypatch, tmp_path):
    monkeypatch.setenv(
        "CC", compiler_script(tmp_path / "cc", ': > "$TMPDIR/part"; sleep 0.2; kill -INT $PPID; exec sleep 9')
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            number(1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [path.name for path in fresh.rglob("*")] == ["cache", f"kernels-{os.getuid()}"]


@pytest.mark.parametrize("mode", [0o1777, 0o755])
def test_users_of_one_cache_share_no_code(fresh, mode):
    def work():
        made = []
        assert number(0, made) == 0 and made == [0]

    (fresh / "cache").mkdir()
    (fresh / "cache").chmod(mode)
    as_another_user(work)
    assert len(list(fresh.glob("cache/*/*.so"))) == (2 if mode == 0o1777 else 1)


def test_a_user_with_no_home_and_an_unwritable_tmpdir_can_build(fresh, monkeypatch):
    def work():
        for name in ("RNNGEN_CACHE", "HOME", "XDG_CACHE_HOME"):
            os.environ.pop(name, None)
        os.environ["TMPDIR"], tempfile.tempdir = str(fresh / "cache"), None
        assert number(1) == 1

    monkeypatch.chdir(fresh)
    as_another_user(work)
    assert [path.name for path in fresh.iterdir()] == ["cache"]


def test_a_read_only_file_is_not_replaced(fresh):
    def work():
        files.write_text(path, "precious")
        path.chmod(0o444)
        with pytest.raises(FileError, match="Permission denied"):
            files.write_text(path, "other")

    path = fresh / "file"
    as_another_user(work)
    assert path.read_text() == "precious"


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    files.write_text("~/file", "text")
    assert (tmp_path / "file").read_text() == "text"


@pytest.mark.parametrize("room", [10, 3000])
def test_a_full_disk_gives_errors_and_loses_nothing(fresh, room):
    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        with pytest.raises(BuildError, match=r"(?i)file (too large|size)"):
            number(1)
        with pytest.raises(FileError, match="cannot write"):
            files.write_text(fresh / "file", "x" * 5000)

    (fresh / "file").write_text("precious")
    in_child(work)
    assert [path.read_text() for path in fresh.rglob("*") if path.is_file()] == ["precious"]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("PATH", "", "needs a C compiler.*build-essential"),
        ("CC", "no-such-compiler", "no-such-compiler.*not found.*build-essential"),
        ("RNNGEN_CFLAGS", "-nostdinc", "headers seem to be missing.*build-essential"),
        ("RNNGEN_CFLAGS", "--no-such-flag", "compiler failed.*--no-such-flag"),
        ("RNNGEN_CFLAGS", "'unclosed", "RNNGEN_CFLAGS"),
        ("RNNGEN_CFLAGS", "-Ofast", "need IEEE arithmetic.*RNNGEN_CFLAGS.* -Ofast$"),
        ("RNNGEN_CFLAGS", "-fsingle-precision-constant", "need IEEE arithmetic"),
        ("CC", "cc -funsafe-math-optimizations", "need IEEE arithmetic.*CC.* -funsafe-math-optimizations$"),
    ],
)
def test_a_broken_toolchain_gets_advice(monkeypatch, tmp_path, variable, value, message):
    monkeypatch.setenv("RNNGEN_CACHE", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv(variable, value)
    with pytest.raises(BuildError, match=message):
        rnngen.compile(parse(SPEC)).simulate([2.0], [1.0])


def test_a_library_linked_with_fast_math_leaves_subnormal_numbers_alone(fresh, monkeypatch):
    def work():
        assert number(1) == 1
        assert np.float64(sys.float_info.min) / 4 * 4 == sys.float_info.min

    monkeypatch.setenv("RNNGEN_CFLAGS", "-Ofast -fno-fast-math")
    in_child(work)


@pytest.mark.parametrize(
    ("wrapper", "body", "command", "version"),
    [
        ("launcher", 'exec "$@"', "launcher mycc", 1),
        ("mycc", 'PATH="${PATH#*:}" exec mycc "$@"', "mycc", 1),
        ("opaque", 'exec mycc "$@"', "opaque", 2),
    ],
    ids=["launcher", "masquerade", "script"],
)
def test_an_upgrade_behind_a_wrapper_builds_again(
    fresh, monkeypatch, tmp_path, wrapper, body, command, version
):
    def start_anew():
        caching._loaded.clear()
        toolchain._version.cache_clear()
        return number(1, made)

    made, build = [], f'exec {shutil.which("cc")} "$@"'
    script(tmp_path / "wrappers" / wrapper, body)
    compiler_script(tmp_path / "compilers" / "mycc", build)
    monkeypatch.setenv("PATH", f"{tmp_path}/wrappers:{tmp_path}/compilers", prepend=":")
    monkeypatch.setenv("CC", command)
    assert [start_anew(), start_anew()] == [1, 1] and made == [1]
    compiler_script(tmp_path / "compilers" / "mycc", f"{build} # upgraded", version)
    assert start_anew() == 1 and made == [1, 1]
