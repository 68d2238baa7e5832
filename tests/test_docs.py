"""Every snippet and command of README.md and docs/ runs: page by page, in order, in a folder of its own.

    pytest tests/test_docs.py -m '' -k online      # one page, slow or not

What a code block's language means:

    sh      runs under `bash -e -o pipefail`. Jobs in the background end with the block.
    python  runs in the page's one namespace, which starts empty.
    toml    with outputs and equations, is loaded and saved as NAME.toml, or as the paragraph before it says
            ("Save this as `leaky.toml`"). Any other is laid over the page's last whole spec, or over grnn.
    c       after "Save this as `train.c`", is saved, and a later command must build it. Any other is built
            with the C of the headers that it includes, and run.
    cmake   is added to a project whose target `firmware` is the last such C; it is built and tested.
    text    is output or a formula, and alone is not run. Any other language, or none, fails.

Inline code that starts with a program's name (`rnngen show gru`) runs as sh. If it only names a command of
rnngen, as it does with no operand or one in capitals, the command and the options must be in `--help`.

Some lines run elsewhere. Those that install, and `make`, run in test_install.py. Benchmarks and pytest run
below, in a copy of the checkout: with the options in SMALLEST, or else as far as parsing their arguments.

The folder starts with `examples/`. If the page takes more for granted, `given/PAGE.py` runs there first. It
writes the reader's files (see support/page_data.py), puts programs in `bin/`, skips the page if an optional
package is absent, and may set:

    CALLERS  a `main` for each block of C that has none, in order
    REPLACE  {text: other text} for the snippets, where a port must be free or a run would take minutes
"""

import os
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.pages import PAGES, anchors, commands, copy_checkout, links, snippets
from tests.support.paths import ROOT
from tests.support.reader import Reader, shell

QUICK = {"README", "architecture", "data", "fitting", "language", "model-file", "python", "tutorial"}
SMALLEST = {
    "python -m benchmarks.embedded": "desktop --cases grnn:8",
    "python -m benchmarks.numerics": "--functions tanh",
    "python -m benchmarks.online": "--alone --units 2 --dtypes float64 --methods rtrl",
    "python -m benchmarks.plants": "--plants lags --conditions short --time-limit 1",
    "python -m benchmarks.tracking": "--seeds 1 --only step",
    "python tests/fuzz specs -max_total_time=60": "-runs=50",
    "python tests/sanitized.py 0 2000 --quick": "--help",  # test_sanitized.py runs it
    "pytest tests/codegen/test_simd.py": "--collect-only",  # the suite itself runs it
}
UP_TO_PARSING = """
import argparse, runpy, sys
parse = argparse.ArgumentParser.parse_args
argparse.ArgumentParser.parse_args = lambda *arguments: parse(*arguments) and sys.exit(0)
if sys.argv[1] == "-m":
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
else:
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def each_page(slow=lambda page: False):
    cases = [pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * slow(page)) for page in PAGES]
    return pytest.mark.parametrize("page", cases)


def follow(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(folder / "bin"), prepend=os.pathsep)
    (folder / "bin").mkdir()
    shutil.copytree(ROOT / "examples", "examples")
    script = Path(__file__).with_name("given") / f"{page.stem}.py"
    given = runpy.run_path(str(script)) if script.exists() else {}
    found = snippets(page)
    for old, new in given.get("REPLACE", {}).items():
        assert any(old in snippet.text for snippet in found), f"{page.name} no longer has {old!r}"
        found = [replace(snippet, text=snippet.text.replace(old, new)) for snippet in found]
    reader = Reader(page, given.get("CALLERS", ()))
    for snippet in found:
        try:
            assert snippet.language in Reader.LANGUAGES, f"no test can run a block of {snippet.language!r}"
            getattr(reader, snippet.language)(snippet)
        except Exception as error:
            error.add_note(f"in {page.name}, line {snippet.line}")
            raise
    assert not reader.unbuilt, f"no command builds {reader.unbuilt}"
    assert not reader.callers, "a caller is left over"


@each_page(slow=lambda page: page.stem not in QUICK)
def test_a_page_runs(page, tmp_path, monkeypatch):
    follow(page, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "text",
    [
        "```\nplain\n```",
        "```rust\nfn main() {}\n```",
        "    indented",
        "```sh\nfalse | true\ntrue\n```",
        "- In a list:\n\n  ```python\n  undefined\n  ```",
        "```toml\n[equations]\ny = 'undefined'\n```",
        "```c\nint main(void) { return 1; }\n```",
        "```c\nvoid never_called(void) {}\n```",
        "Save this as `a.c`.\n```c\nnever built\n```",
        "| a |\n|---|\n| `rnngen show nothing` |",
        "Use `rnngen train`.",
        "Use `rnngen fit --nothing`.",
    ],
)
def test_a_wrong_page_fails(text, tmp_path, monkeypatch):
    (tmp_path / "wrong.md").write_text(text)
    with pytest.raises(Exception, match=r"in wrong\.md, line|no command builds"):
        follow(tmp_path / "wrong.md", tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("command", commands("checkout"))
def test_a_command_runs_in_the_checkout(command, tmp_path):
    copy_checkout(tmp_path)
    if "fuzz" in command:
        pytest.importorskip("atheris")
    if command in SMALLEST:
        assert shell(f'pytest() {{ python -m pytest "$@"; }}\n{command} {SMALLEST[command]}', tmp_path)
    else:
        stubs = 'python() { command python -c "$STUB" "$@"; }; python3() { python "$@"; }'
        stubs += '; pytest() { command python -m pytest --collect-only "$@"; }'
        shell(f"{stubs}\n{command}", tmp_path, STUB=UP_TO_PARSING)


@each_page()
def test_links_lead_to_files_and_headings(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
