import os
import tempfile
from pathlib import Path

import pytest

from tests.manifests.bench import Bench
from tests.manifests.processes import LocalRuntime


@pytest.fixture
def bench(lab):
    """The pods run as real processes."""
    # Other user ids cannot enter tmp_path.
    with tempfile.TemporaryDirectory(prefix="berth-") as folder:
        Path(folder).chmod(0o755)
        runtime = LocalRuntime(Path(folder))
        try:
            yield Bench(lab, runtime)
        finally:
            runtime.close()


@pytest.fixture
def as_root():
    if os.getuid() != 0:
        pytest.skip("only root can run a process as another user")
