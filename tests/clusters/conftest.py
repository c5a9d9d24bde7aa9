from contextlib import ExitStack

import pytest

from sandbox import Sandbox
from tests.clusters.helpers import Further


@pytest.fixture
def add_cluster(lab, tmp_path):
    """Adds an overflow cluster, on another sandbox, to the project `vision`."""
    with ExitStack() as boxes:

        def add(name, *items, **link):
            box = boxes.enter_context(Sandbox(tmp_path / name, threads=False, runtime=lab.runtime))
            further = Further(lab, name, box.kubeconfig, box.api, box.controllers, **link)
            further.load(*items)
            return further

        yield add
