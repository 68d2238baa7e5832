"""Checks that a name is safe for an export's files and C symbols."""

import re

from rnngen.errors import OptionError
from rnngen.spec.model import NAME_PATTERN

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
    if not isinstance(name, str) or not re.fullmatch(NAME_PATTERN, name):
        raise OptionError(f"the name must be a letter, then up to 63 letters, digits and _, not {name!r}")
    if name.lower() in _HEADERS.split():
        cause = f"{name}.h would hide the system's header of that name"
    elif name.lower().endswith(_SELFTEST):
        cause = f"{name}.c would be the self-test of {name[: -len(_SELFTEST)]}"
    else:
        return name
    raise OptionError(f"the name {name} cannot be used, because {cause}. Try {name}_model.")
