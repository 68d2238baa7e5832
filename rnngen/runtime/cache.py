"""Loads a compiled library, and builds it only if the cache lacks it.

An entry is a library named by its content and a manifest named by the key. Both arrive by atomic rename, the
manifest last, so there are no lock files, and concurrent or killed builds leave nothing half made. Any file
may vanish at any time: a reader that misses one builds again, and a loaded library outlives its name.
"""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cffi
import platformdirs

from rnngen import files
from rnngen.codegen.variant import PACKAGE, TEMPLATES
from rnngen.errors import BuildError, FileError
from rnngen.locks import fork_safe_lock
from rnngen.runtime.toolchain import Toolchain, find_toolchain

if TYPE_CHECKING:
    from rnngen.codegen.variant import Source

# Each library is loaded privately, so all can use one prefix.
PREFIX = "net"
MOST_BYTES = 256 << 20
_WORKSHOP = "rnngen-build-"
_ABANDONED_SECONDS = 24 * 3600
_FENV_BYTES = 1024  # more than any system's fenv_t


@dataclass(frozen=True)
class Library:
    ffi: Any
    functions: Any


_loaded: dict[str, Library] = {}
# Threads that want one library wait for one build. Those that want several run their compilers side by side.
_building: dict[str, threading.Lock] = {}
os.register_at_fork(after_in_child=_building.clear)
# Neither the generator nor the parser of declarations is made for threads.
_generating = fork_safe_lock()


def load_library(description: str, make_source: Callable[[], Source]) -> Library:
    """`description` must say all that decides the source, apart from rnngen's own code."""
    toolchain = find_toolchain()
    key = _digest(repr((description, toolchain.identity, _own_code())).encode())
    with _building.setdefault(key, threading.Lock()):
        if key not in _loaded:
            folder = _trusted_folder()
            _loaded[key] = _open_entry(folder, key) or _build(make_source, toolchain, folder, key)
    return _loaded[key]


def _trusted_folder() -> Path | None:
    """Cached code gets run, so it comes only from a folder that nobody else can write to."""
    try:
        root = Path(os.environ.get("RNNGEN_CACHE") or platformdirs.user_cache_dir("rnngen"))
        folder = root.expanduser().absolute() / f"kernels-{os.getuid()}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):  # the latter for a user with no home
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def _open_entry(folder: Path | None, key: str) -> Library | None:
    if folder is None:
        return None
    try:
        manifest = json.loads((folder / f"{key}.json").read_bytes())
        path, declarations = folder / f"{manifest['digest']}.so", manifest["declarations"]
        # Loading a truncated library would kill the process.
        if _digest(path.read_bytes() + declarations.encode()) != manifest["digest"]:
            return None
        with suppress(OSError):
            # The time of the last use, by which entries are evicted.
            os.utime(path)
            os.utime(folder / f"{key}.json")
        return _open(path, declarations)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _build(make_source: Callable[[], Source], toolchain: Toolchain, folder: Path | None, key: str) -> Library:
    with _generating:
        source = make_source()
    try:
        with _workshop() as private:
            code, path = private / f"{PREFIX}.c", private / f"{key}.so"
            code.write_text(source.code, "utf-8")
            code.with_suffix(".h").write_text(source.header, "utf-8")
            toolchain.build(code, path)
            if folder:
                _publish(path.read_bytes(), source.declarations, folder, key)
                _evict(folder)
            return _open_entry(folder, key) or _open(path, source.declarations)
    except OSError as error:
        raise BuildError(
            f"cannot build and load the generated code: {error}. It is built in TMPDIR, which needs room."
        ) from error


@contextmanager
def _workshop() -> Iterator[Path]:
    """A private folder. Those that killed builds have left are removed on the way."""
    import tempfile

    # A TemporaryDirectory would also be removed by a child that was forked during the build.
    private = Path(tempfile.mkdtemp(prefix=_WORKSHOP)).absolute()
    try:
        for path, status in _listing(private.parent, f"{_WORKSHOP}*"):
            if status.st_uid == os.getuid() and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path, ignore_errors=True)
        yield private
    finally:
        shutil.rmtree(private, ignore_errors=True)


def _evict(folder: Path) -> None:
    """Keeps the files that were used last, up to MOST_BYTES."""
    total = 0
    for path, status in sorted(_listing(folder, "*"), key=lambda file: -file[1].st_mtime):
        if (total := total + status.st_size) > MOST_BYTES:
            with suppress(OSError):
                path.unlink()


def _listing(folder: Path, pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.glob(pattern):
        with suppress(OSError):  # Another process may have removed it.
            yield path, path.lstat()


def _publish(library: bytes, declarations: str, folder: Path, key: str) -> None:
    digest = _digest(library + declarations.encode())
    # A full or read-only cache only costs the next process a build.
    with suppress(FileError):
        with files.replacing(folder / f"{digest}.so") as stream:
            stream.write(library)
        files.write_text(folder / f"{key}.json", json.dumps({"digest": digest, "declarations": declarations}))


def _open(path: Path, declarations: str) -> Library:
    with _generating:
        ffi = _interface(declarations)
    # A library linked with -ffast-math makes the thread that loads it flush subnormal numbers to zero.
    system, modes = ctypes.CDLL(None), ctypes.create_string_buffer(_FENV_BYTES)
    system.fegetenv(modes)
    try:
        return Library(ffi, ffi.dlopen(str(path)))
    finally:
        system.fesetenv(modes)


@cache
def _interface(declarations: str) -> cffi.FFI:
    ffi = cffi.FFI()
    # Untyped pointers take bytes as they are, which is the cheapest way to pass a vector.
    ffi.cdef(f"typedef void {PREFIX}_real;\n{declarations}")
    return ffi


@cache
def _own_code() -> str:
    stages = [
        path for stage in ("spec", "ir", "derive", "codegen") for path in (PACKAGE / stage).rglob("*.py")
    ]
    return _digest(b"".join(path.read_bytes() for path in sorted([*stages, *TEMPLATES.rglob("*.j2")])))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
