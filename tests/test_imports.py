"""`make lint` forbids circles among siblings. The other kind leads through a package's `__init__`."""

import pytest


def test_no_module_imports_a_package_above_it_that_imports_it():
    graph = pytest.importorskip("grimp").build_graph("rnngen", cache_dir=None)
    circles = [
        (module, package)
        for module in graph.modules
        for package in graph.find_modules_directly_imported_by(module)
        if module.startswith(f"{package}.") and graph.chain_exists(package, module)
    ]
    assert not circles
