import pytest

from tests.nodes.site import output

pytestmark = pytest.mark.nodes


def test_smoke(site):
    assert output(site.submit("echo hi")) == "hi\n"


def test_smoke2(site):
    job = site.submit("echo hi", nodes=2, volumes=["home"])
    assert output(job, 1) == "hi\n"
