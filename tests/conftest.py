import os

import pytest

from tests.support import programs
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
