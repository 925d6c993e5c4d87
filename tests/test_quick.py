"""`quick.txt` lists what `scripts/test --quick` runs: files that need no browser, server or torch."""

from tests.support import ROOT


def test_the_quick_tier_names_files_that_exist_in_every_package():
    listed = [ROOT / line for line in (ROOT / "tests" / "quick.txt").read_text().splitlines()]
    assert [path for path in listed if not path.exists()] == []
    packages = {path.parent.name for path in (ROOT / "tokstat").glob("*/__init__.py")}
    covered = {path.relative_to(ROOT / "tests").parts[0] for path in listed}
    assert {name for name in packages if (ROOT / "tests" / name).is_dir()} <= covered
