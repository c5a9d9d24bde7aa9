import os

import pytest

from tests.support import programs
from tests.support.controlplane import ControlPlane
from tests.support.lab import Lab


def pytest_runtest_setup(item):
    for marker in item.iter_markers():
        if missing := programs.missing_for(marker.name):
            why = f"needs {', '.join(missing)}, which docs/development.md says how to install"
            if os.environ.get("CI"):
                pytest.fail(why, pytrace=False)
            pytest.skip(why)


@pytest.fixture
def lab(db, tmp_path):
    """Berth in this process, with an empty simulated cluster that moves only when the test says so."""
    with Lab.on_sandbox(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def real_lab(db, control_plane):
    """The same, with a real API server that tests share. It is emptied after each."""
    with Lab.on_control_plane(control_plane) as lab:
        yield lab
