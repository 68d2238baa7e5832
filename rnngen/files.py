"""Reading with clear errors, and atomic writing: a reader sees the old file or the whole new one."""

import errno
import fcntl
import io
import os
import re
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast

from rnngen.errors import FileError

PathLike = str | os.PathLike[str]

_DRAFT = ".rnngen-"
_DRAFT_NAME = re.compile(re.escape(_DRAFT) + "[0-9a-f]{16}")
_OPEN_FILES = "/proc/self/fd"


def checked_path(path: PathLike) -> Path:
    """The path with a leading ~ expanded, or an error if it cannot name a file."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"{path!r} is not the name of a file")
    return Path(os.path.expanduser(path))


@contextmanager
def attempt_to(verb: str, path: PathLike) -> Iterator[None]:
    """Turns the system's errors into one that says what could not be done to which file."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {verb} {path}: {error.strerror or error}") from error


@contextmanager
def opened(path: PathLike) -> Iterator[io.BufferedReader]:
    """Opens a file for reading, with a buffer so large that a peek shows the encoding."""
    with attempt_to("read", path), open(checked_path(path), "rb", buffering=1 << 16) as stream:
        yield cast(io.BufferedReader, stream)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` if the block ends without an error."""
    path = checked_path(path)
    target = Path(os.path.realpath(path))
    with attempt_to("write", path):
        if path.is_char_device() or path.is_fifo():
            with open(path, "wb") as stream:
                yield stream
            return
        # A rename would not respect a file that its owner has made read-only.
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target.parent)
        with _draft(target.parent) as (stream, draft):
            if target.is_file():
                os.fchmod(stream.fileno(), stat.S_IMODE(target.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if not draft.exists():
                # Only with a folder's descriptor does Python follow the link. An absolute path ignores it.
                os.link(f"{_OPEN_FILES}/{stream.fileno()}", draft, src_dir_fd=stream.fileno())
            draft.replace(target)


@contextmanager
def _draft(folder: Path) -> Iterator[tuple[BinaryIO, Path]]:
    """A new file, locked while its writer lives, and a hidden name that it has or may be given."""
    while True:
        draft = folder / f"{_DRAFT}{secrets.token_hex(8)}"
        try:
            unnamed = _unnamed_file(folder)
            with unnamed or draft.open("xb") as stream:
                with suppress(OSError):  # Where there are no locks, no draft is taken for abandoned.
                    fcntl.flock(stream, fcntl.LOCK_EX)
                # Until it was locked, another writer may have removed it.
                if unnamed or draft.exists():
                    yield stream, draft
                    return
        finally:
            with suppress(OSError):
                draft.unlink()


def _unnamed_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes with its writer, if the system and the folder's file system have such."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_OPEN_FILES):
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _remove_abandoned(folder: Path) -> None:
    """Removes the drafts whose writers were killed, which are those that nobody has locked."""
    with suppress(OSError):
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(folder)):
            with suppress(OSError), open(folder / name, "rb", opener=_without_waiting) as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                (folder / name).unlink()


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def write_together(texts: Mapping[Path, str]) -> None:
    """Writes several files, none of which replaces an old one until all are written."""
    with ExitStack() as drafts:
        for path, text in texts.items():
            stream = drafts.enter_context(replacing(path))
            stream.write(text.encode())
            stream.flush()


def require_generated(path: Path, mark: str, kind: str) -> None:
    """Refuses a path whose file does not open with `mark`: somebody may have written it by hand."""
    path = checked_path(path)
    with attempt_to("write", path):
        if not path.exists():
            return
        with path.open("rb") as stream:
            opening = stream.read(200)
    if opening and mark.encode() not in opening:
        raise FileError(f"{path} exists, and is not {kind}. Move it, or choose another name or folder.")
