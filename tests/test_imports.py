"""`tests/` and `scripts/` do not import each other. What both need is in `comparisons/`.

These folders are not regular packages, so `lint-imports` would mix them up with those of another checkout.
"""

import ast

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
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_imports_between_the_top_folders_run_one_way():
    found = [
        (path.relative_to(ROOT).as_posix(), module)
        for folder, forbidden in FORBIDDEN.items()
        for path in (ROOT / folder).rglob("*.py")
        for module in imports(path)
        if module.partition(".")[0] in forbidden
    ]
    assert found == []
