"""Imports run one way: between the top folders, and between the modules of the package.

What both `tests/` and `scripts/` need is in `comparisons/`. These folders are not regular packages, so
`lint-imports` would mix them up with those of another checkout. Imports inside functions count too.
"""

import ast
from graphlib import TopologicalSorter

from tests.support import ROOT

FORBIDDEN = {
    "tests": {"scripts"},
    "scripts": {"tests"},
    "comparisons": {"scripts", "tests"},
    "tokstat": {"comparisons", "scripts", "tests"},
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_between_the_top_folders_run_one_way():
    found = [
        (path.relative_to(ROOT).as_posix(), module)
        for folder, forbidden in FORBIDDEN.items()
        for path in (ROOT / folder).rglob("*.py")
        for module in imports(path)
        if module.partition(".")[0] in forbidden
    ]
    assert found == []


def test_no_module_imports_itself_through_others():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "tokstat").rglob("*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        for module, path in paths.items()
    }
    TopologicalSorter(graph).prepare()  # Raises CycleError, which names the modules of a circle.
