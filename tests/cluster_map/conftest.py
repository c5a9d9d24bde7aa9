import pytest
from django.test import Client

from tests.cluster_map.fleet import RACK, ZONE
from tests.support.cluster_objects import node


@pytest.fixture
def visit(lab):
    def get(path, user="owner", *, poll=False, **query):
        client = Client(headers={"HX-Request": "true"} if poll else {})
        client.force_login(lab.user(user))
        return client.get(path, query)

    return get


@pytest.fixture
def racks(lab):
    """Loads n0 to n11 in two zones of two racks, and `stray` in no zone."""
    places = [{ZONE: f"zone-{'ab'[index // 6]}", RACK: f"rack-{index // 3 + 8}"} for index in range(12)]
    lab.load(*(node(f"n{index}", labels=place) for index, place in enumerate(places)), node("stray"))
