"""Takes the name that a user wants for the files and symbols; refuses one that would break a build."""

from __future__ import annotations

import re

from rnngen.errors import OptionError

# Those of C and POSIX, and those that the common C libraries include from them. NAME.h would hide one.
_HEADERS = """
    aio alloca assert byteswap complex corecrt cpio crtdefs ctype dirent dlfcn endian err errno error fcntl
    features fenv float fnmatch getopt glob grp iconv ieeefp immintrin intrin inttypes iso646 langinfo libgen
    libintl limits locale malloc math memory newlib picolibc poll pthread pwd reent regex sal sched search
    semaphore setjmp signal spawn stdalign stdarg stdatomic stdbit stdbool stdckdint stddef stdint stdio
    stdlib stdnoreturn string strings syscall syslog termios tgmath threads time uchar unistd utime vadefs
    vcruntime wchar wctype windows xlocale xmmintrin
"""
_SELFTEST = "_selftest"


def check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise OptionError(f"the name must be a letter, then up to 63 letters, digits and _, not {name!r}")
    if name.lower() in _HEADERS.split():
        raise _refusal(name, f"{name}.h would hide the system's header of that name")
    if name.lower().endswith(_SELFTEST):
        raise _refusal(name, f"{name}.c would be the self-test of {name[: -len(_SELFTEST)]}")
    return name


def check_symbols(name: str, stand_in: str, code: str) -> None:
    """`code` has `stand_in` for the name. No symbol made of the real one may be in it already."""
    words = set(re.findall(r"\b[A-Za-z_]\w*", re.sub(r"/\*.*?\*/", " ", code, flags=re.DOTALL)))
    for word in sorted(words):
        symbol = renamed(word, stand_in, name)
        if symbol != word and symbol in words:
            raise _refusal(name, f"the generated C uses {symbol} for itself")


def renamed(text: str, stand_in: str, name: str) -> str:
    return text.replace(stand_in, name).replace(stand_in.upper(), name.upper())


def _refusal(name: str, cause: str) -> OptionError:
    return OptionError(f"the name {name} cannot be used, because {cause}. Try {name}_model.")
