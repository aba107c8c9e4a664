"""Rules for the package as a whole, which no linter checks."""

from graphlib import TopologicalSorter

import grimp


def test_no_imports_form_a_circle():
    graph = grimp.build_graph("siftloop", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100
