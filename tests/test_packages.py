"""import-linter cannot tell that a top-level package is missing from its contracts, so these tests do."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
FOUND = {
    path.parent.name for folder in (".", "platform", "client/src") for path in ROOT.glob(f"{folder}/*/__init__.py")
}
PACKAGES = FOUND - {"tests", "benchmarks"}


def first_contract(kind):
    return next(each for each in TOOLS["importlinter"]["contracts"] if each["type"] == kind)


def test_every_package_is_in_a_layer_and_is_checked_for_cycles():
    assert {name for layer in first_contract("layers")["layers"] for name in layer.split(" | ")} == PACKAGES
    assert set(first_contract("acyclic_siblings")["ancestors"]) == PACKAGES


def test_every_package_is_type_checked_and_shipped():
    assert set(TOOLS["mypy"]["packages"]) == PACKAGES
    shipped = TOOLS["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {Path(each).name for each in shipped} == PACKAGES - {"berth_client"}
