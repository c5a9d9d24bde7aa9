import re
from html import unescape

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.cluster_map.fleet import RACK, store_fleet
from tests.support.cluster_objects import node
from web.views.cluster import MAX_GROUPS, MAX_NODES

pytestmark = pytest.mark.slow

TYPE = "/cluster/main/types/T4"


def tiles(reply):
    return [unescape(address) for address in re.findall(r'<a class="tile" href="([^"]+)"', reply.text)]


def test_queries_grow_with_neither_nodes_nor_jobs(lab, visit):
    paths = ["", "/main/types/T4/groups", "/main/types/T4/nodes", "/main/nodes/node-0"]

    def queries():
        for _ in range(2):  # The first round signs in and reads the changed nodes.
            with CaptureQueriesContext(connection) as made:
                replies = [lab.get(f"/cluster-map{path}") for path in paths]
                replies += [visit(path) for path in ("/cluster", TYPE, "/cluster/main/nodes/node-0")]
        assert {reply.status_code for reply in replies} == {200}
        return len(made)

    lab.load(node("node-0"))
    lab.start(1)
    few = queries()
    for _ in range(4):
        lab.start(1)
    lab.load(*(node(f"node-{index}", labels={RACK: f"rack-{index % 5}"}) for index in range(1, 100)))
    assert queries() == few


def test_5000_nodes_are_reached_by_drilling_down_through_small_pages(lab, visit):
    store_fleet(lab.cluster, 5000)
    lab.set_quota(8)
    overview, zones = visit("/cluster"), visit(TYPE)
    assert "5,000 nodes" in overview.text
    assert (tiles(overview), len(tiles(zones))) == ([], 5)
    racks = zones.client.get(tiles(zones)[4])
    nodes = zones.client.get(tiles(racks)[-1])
    assert tiles(nodes) == [f"/cluster/main/nodes/node-{index}" for index in range(4980, 5000)]

    all_racks, all_nodes = visit(TYPE, label=RACK), visit(TYPE, label="", page=2)
    assert (len(tiles(all_racks)), len(tiles(all_nodes))) == (MAX_GROUPS, MAX_NODES)
    found = visit("/cluster", search="node-4321")
    assert tiles(found) == ["/cluster/main/nodes/node-4321"]

    replies = [lab.get(f"/cluster-map{path}") for path in ("", "/main/types/T4/groups", "/main/types/T4/nodes")]
    pages = [overview, zones, racks, nodes, all_racks, all_nodes, found]
    assert max(len(reply.content) for reply in replies + pages) < 100_000
