"""Atomic writing: a reader sees the old file or the whole new one."""

import errno
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rnngen.errors import FileError

PathLike = str | os.PathLike[str]


def checked_path(path: PathLike) -> Path:
    """With a leading ~ expanded."""
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"{path!r} is not the name of a file")
    return Path(os.path.expanduser(path))


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` if the block ends without an error."""
    path = checked_path(path)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".rnngen-{secrets.token_hex(8)}"
    try:
        if path.is_char_device() or path.is_fifo():
            with open(path, "wb") as stream:
                yield stream
            return
        # A rename would not respect a file that its owner has made read-only.
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("xb") as stream:
            if target.is_file():
                draft.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def write_together(texts: Mapping[Path, str]) -> None:
    """No file takes an old one's place until all are written."""
    with ExitStack() as drafts:
        for path, text in texts.items():
            stream = drafts.enter_context(replacing(path))
            stream.write(text.encode())
            stream.flush()


def spare_others(path: Path, mark: str, kind: str) -> None:
    """Refuses a path whose file does not open with `mark`: somebody may have written it by hand."""
    path = checked_path(path)
    try:
        if not path.exists():
            return
        with path.open("rb") as stream:
            opening = stream.read(200)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    if opening and mark.encode() not in opening:
        raise FileError(f"{path} exists, and is not {kind}. Move it, or choose another name or folder.")
