"""The pages that need no outside data run as written: each one's snippets in order, in an empty folder."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These fetch and install the project, or take minutes.
NOT_RUN = ("git ", "make ", "pip ", "python3 -m venv")


def snippets(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run(folder, *command):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md", "docs/python.md", "docs/fitting.md"])
def test_a_page_runs(name, tmp_path):
    rows = (f"{(k // 7) % 5},{((k - 2) // 7) % 5 * 0.5 + k % 3 * 0.01}" for k in range(300))
    (tmp_path / "measured.csv").write_text("\n".join(["u,y", *rows]))
    blocks = snippets(ROOT / name)
    assert blocks
    for language, text in blocks:
        if language == "toml":
            (tmp_path / f"{tomllib.loads(text)['name']}.toml").write_text(text)
        elif language == "sh" and not text.startswith(NOT_RUN):
            run(tmp_path, "sh", "-ec", text)
    run(tmp_path, sys.executable, "-c", "\n".join(text for language, text in blocks if language == "python"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
