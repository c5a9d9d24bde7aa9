import pytest
from django.test import Client

from tests.support.cluster_objects import node, pod


@pytest.fixture
def two_nodes(lab):
    """The contract's example: nodes of 8 and 7 cards, with 5 and 3 free."""
    nodes = node("a", 8, disk="100Gi"), node("b", 7, disk="100Gi")
    lab.load(*nodes, pod("x", "a", gpu=3), pod("y", "b", gpu=4), rule="flexible", limit=16)


@pytest.fixture
def visit(lab):
    def signed_in(user="owner", **options):
        client = Client(**options)
        client.force_login(lab.user(user))
        return client

    return signed_in
