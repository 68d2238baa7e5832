"""Removes the helpers that a C file does not use, so that templates can simply include them all.

A helper is a paragraph that defines private names: functions, macros, types or enum constants. It runs from
one empty line to the next, so it must hold its own #if and #endif. Any other paragraph stays.
"""

from __future__ import annotations

import re

_DEFINITION = re.compile(
    r"^(?:#define (\w+)|(?:NO)?INLINE [\w *]*?(\w+)\(|typedef [^\n]*?(\w+)(?:;| __attr))", re.MULTILINE
)
_ENUM = re.compile(r"^enum \{([\w, ]*)\};", re.MULTILINE)
# A public function, or what acts on the whole file.
_NEEDED = re.compile(
    r"^(?:(?!INLINE|NOINLINE|static|typedef|enum)\w.*\(|#include|#pragma \w+ diagnostic)", re.MULTILINE
)


def pruned(text: str) -> str:
    paragraphs = re.split(r"\n\n+(?=\S)", text.rstrip("\n"))
    codes = [*map(without_comments, paragraphs)]
    definers: dict[str, list[int]] = {}
    pending = []
    for number, code in enumerate(codes):
        names = ["".join(groups) for groups in _DEFINITION.findall(code)]
        names += re.findall(r"\w+", " ".join(_ENUM.findall(code)))
        for name in names:
            definers.setdefault(name, []).append(number)
        if not names or _NEEDED.search(code):
            pending.append(number)
    kept = set(pending)
    while pending:
        used = {n for word in set(re.findall(r"\w+", codes[pending.pop()])) for n in definers.get(word, ())}
        pending += used - kept
        kept |= used
    text = "".join(f"{paragraphs[number]}\n\n" for number in sorted(kept))
    # A heading with nothing under it goes too, and macros of one line close up.
    text = re.sub(r"^/\* ---- .* ---- \*/\n\n(?=/\* ---- )", "", text, flags=re.MULTILINE)
    return re.sub(r"(?<=\n\n)(#define .*\n\n)+", lambda run: run[0].replace("\n\n", "\n") + "\n", text)[:-1]


def without_comments(code: str) -> str:
    return re.sub(r"/\*.*?\*/", "", code, flags=re.DOTALL)
