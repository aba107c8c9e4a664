"""Rules for the package as a whole, which no linter checks."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import siftloop

ROOT = Path(siftloop.__file__).parent
OTHER_PROGRAMS = ("starter", "demo/example", "demo/exercises", "sia/tasks")
"""Agents and tasks that ship as data."""


def test_no_imports_form_a_circle():
    graph = grimp.build_graph("siftloop", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_no_two_types_share_a_name():
    homes = defaultdict(list)
    for path in ROOT.rglob("*.py"):
        if not (name := path.relative_to(ROOT).as_posix()).startswith(OTHER_PROGRAMS):
            for node in ast.parse(path.read_bytes()).body:
                if defined := type_defined_by(node):
                    homes[defined.lstrip("_")].append(name)
    assert not [f"{name}: {files}" for name, files in homes.items() if len(files) > 1]


def type_defined_by(node):
    """A class, or an alias, which is known by its name in CapWords."""
    match node:
        case ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) if name.lstrip("_")[:1].isupper() and not name.isupper():
            return name
