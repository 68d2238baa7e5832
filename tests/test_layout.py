"""Test files share code through tests/support, so each can move or go without breaking another."""

import ast
import re

from tests.support.paths import ROOT


def test_no_test_file_is_imported():
    imports = [
        f"{path.relative_to(ROOT)}: {ast.unparse(node)}"
        for path in (ROOT / "tests").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert imports
    assert not [line for line in imports if re.search(r": .*\btest_", line)]
