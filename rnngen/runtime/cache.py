"""Takes a key and a way to make C source; gives the loaded library, built only if the cache lacks it.

An entry is a library named by its content and a manifest named by the key. Both arrive by atomic rename, the
manifest last, so there are no locks, and concurrent or killed builds leave nothing half made.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cffi
import platformdirs

from rnngen import files
from rnngen.codegen.variant import PACKAGE, TEMPLATES
from rnngen.errors import BuildError, FileError
from rnngen.runtime.toolchain import Toolchain, find_toolchain

if TYPE_CHECKING:
    from rnngen.codegen.source import Source

# Each library is loaded privately, so all can use one prefix.
PREFIX = "net"


@dataclass(frozen=True)
class Library:
    ffi: Any
    functions: Any


_loaded: dict[str, Library] = {}


def load_library(description: str, make_source: Callable[[], Source]) -> Library:
    """`description` must say all that decides the source, apart from rnngen's own code."""
    toolchain = find_toolchain()
    key = _digest(repr((description, toolchain.identity, _own_code())).encode())
    if key not in _loaded:
        folder = _trusted_folder()
        found = _open_entry(folder, key) if folder else None
        _loaded[key] = found or _build(make_source(), toolchain, folder, key)
    return _loaded[key]


def cache_folder() -> Path:
    return Path(os.environ.get("RNNGEN_CACHE") or platformdirs.user_cache_dir("rnngen")).absolute()


def _trusted_folder() -> Path | None:
    """Cached code gets run, so it comes only from a folder that nobody else can write to."""
    folder = cache_folder() / f"kernels-{os.getuid()}"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o022 else None


def _open_entry(folder: Path, key: str) -> Library | None:
    try:
        manifest = json.loads((folder / f"{key}.json").read_bytes())
        path, declarations = folder / f"{manifest['digest']}.so", manifest["declarations"]
        # Loading a truncated library would kill the process.
        intact = _digest(path.read_bytes() + declarations.encode()) == manifest["digest"]
        return _open(path, declarations) if intact else None
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _build(source: Source, toolchain: Toolchain, folder: Path | None, key: str) -> Library:
    import tempfile

    try:
        with tempfile.TemporaryDirectory(prefix="rnngen-") as private:
            code, path = Path(private, f"{PREFIX}.c"), Path(private, f"{key}.so")
            code.write_text(source.code)
            code.with_suffix(".h").write_text(source.header)
            toolchain.build(code, path)
            if folder:
                _publish(path.read_bytes(), source.declarations, folder, key)
            return (_open_entry(folder, key) if folder else None) or _open(path, source.declarations)
    except OSError as error:
        raise BuildError(f"cannot build and load the generated code: {error}") from error


def _publish(library: bytes, declarations: str, folder: Path, key: str) -> None:
    digest = _digest(library + declarations.encode())
    # A full or read-only cache only costs the next process a build.
    with suppress(FileError):
        with files.replacing(folder / f"{digest}.so") as stream:
            stream.write(library)
        files.write_text(folder / f"{key}.json", json.dumps({"digest": digest, "declarations": declarations}))


def _open(path: Path, declarations: str) -> Library:
    ffi = _interface(declarations)
    return Library(ffi, ffi.dlopen(str(path)))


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
