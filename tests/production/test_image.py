"""Checks the image's build context. The image is not built."""

import tomllib

from tests.support.processes import ROOT


def test_the_build_context_holds_every_package_of_the_wheel():
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    let_in = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert {package.partition("/")[0] for package in wheel["packages"]} <= let_in
