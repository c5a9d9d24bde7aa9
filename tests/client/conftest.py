import pytest

from berth_client import Client
from tests.support.processes import Shell, running_demo


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    with running_demo(tmp_path_factory.mktemp("demo")) as demo:
        yield demo, demo.token("researcher")


@pytest.fixture
def sdk(site):
    with Client(site[0].address, site[1]) as client:
        yield client


@pytest.fixture
def signed_out(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def shell(site, tmp_path):
    return Shell(tmp_path, BERTH_URL=site[0].address, BERTH_TOKEN=site[1], BERTH_IMAGE="python:3.12")
