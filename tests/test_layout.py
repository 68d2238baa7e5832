"""Test files share code through tests/support, so each can move or go without breaking another."""

import ast
import re
from collections import Counter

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


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_text()) for path in (ROOT / "rnngen").rglob("*.py"))
    names = Counter(node.name for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []
