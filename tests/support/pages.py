"""Reads the manual. Takes a Markdown page; gives its snippets, its commands and its links."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_SETTINGS = r"(\w+=\S+ +)*"
_PROGRAMS = "rnngen|python3?|pip|pytest|make|git|cc|gcc|clang|cmake|ctest|dask|sudo|apt|apt-get|uv|pipx"
_COMMAND = re.compile(rf"{_SETTINGS}({_PROGRAMS}) +[^ =]")
# The lines that do not run in the page's own folder, by where they do run.
_PLACES = {
    "install": r"(python3? -m )?(pip|venv) |git clone |cd rnngen\b|(\.|source) \S+/activate|(sudo )?apt",
    "make": r"make\b",
    "checkout": r"python3? (-m )?(benchmarks|tests)[./]|(python3? -m )?pytest\b",
}


@dataclass(frozen=True)
class Snippet:
    language: str
    text: str
    line: int
    inline: bool = False
    save_as: str | None = None

    def lines(self, place):
        """The shell lines that run in a place: "page", or one of `_PLACES`."""
        lines = self.text.replace("\\\n", " ").splitlines()
        return [line for line in lines if _place(line) == place]


def _place(line):
    return next((key for key, start in _PLACES.items() if re.match(f"{_SETTINGS}({start})", line)), "page")


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def snippets(page):
    """Code blocks and inline commands, in order."""
    found, save_as, line = [], None, 0
    for token in _tokens(page):
        line = token.map[0] + 1 if token.map else line
        if token.type in ("fence", "code_block"):
            found.append(Snippet(token.info.strip(), token.content, line, save_as=save_as))
            save_as = None
        elif token.type == "inline":
            named = re.search(r"[Ss]ave\s+(?:this|it)\s+as\s+`([^`]+)`", token.content)
            save_as = named and named[1]
            codes = (child.content for child in token.children if child.type == "code_inline")
            found += [Snippet("sh", code, line, inline=True) for code in codes if _COMMAND.match(code)]
    return found


def commands(place, pages=PAGES):
    """The different shell lines that run in a place, in order and without their comments."""
    shell = (snippet for page in pages for snippet in snippets(page) if snippet.language == "sh")
    return list(dict.fromkeys(line.partition(" #")[0].strip() for one in shell for line in one.lines(place)))


def links(page):
    children = (child for token in _tokens(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in children)
    return [target for target in targets if target and not re.match("https?:", target)]


def anchors(page):
    """The names that GitHub gives to the headings."""
    tokens = _tokens(page)
    titles = (tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def copy_checkout(folder):
    """What a clone would hold if all work were committed."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder
