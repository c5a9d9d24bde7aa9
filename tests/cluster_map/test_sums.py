import sys
from collections import Counter

import pytest

from quotas.models import ProjectCluster
from resources.models import Cluster, Inventory
from tests.cluster_map.fleet import RACK, ZONE, store_fleet
from tests.support.cluster_objects import node


def add_east(lab, nodes):
    east = Cluster.objects.create(name="east")
    ProjectCluster.objects.create(project=lab.project, cluster=east, position=1)
    store_fleet(east, nodes)
    return east


def summed(parts):
    return dict(sum((Counter(part["devices"]) for part in parts), Counter()))


def test_each_level_is_the_sum_of_the_one_below_and_holds_none_of_it(lab, racks, visit):
    lab.start(3)
    east = add_east(lab, 100)
    site = lab.get("/cluster-map/site")
    types = [lab.get(f"/cluster-map/{name}/types").json()["deviceTypes"][0] for name in ("main", "east")]
    (whole,) = site.json()["deviceTypes"]
    assert (summed([whole]), whole["nodes"], whole["clusters"]) == (summed(types), 113, 2)
    assert (whole["devices"]["mine"], "east" in site.text) == (3, False)
    for name, of_cluster in zip(("main", "east"), types, strict=True):
        groups = lab.get(f"/cluster-map/{name}/types/T4/groups", label=RACK).json()["results"]
        assert summed(groups) == summed([of_cluster])
        for group in groups:
            nodes = lab.get(f"/cluster-map/{name}/types/T4/nodes", within=group["within"]).json()["results"]
            assert summed(nodes) == summed([group])
    assert lab.get("/cluster-map/site", "teammate").json()["deviceTypes"][0]["devices"]["mine"] == 0

    assert "All clusters" in visit("/cluster").text
    assert f"{whole['devices']['free']} of 904 free" in visit("/").text  # Stranded cards are not free here either.
    assert whole["devices"]["stranded"]

    assert lab.get("/cluster-map/site", "outsider").json() == {"clusters": 1, "staleClusters": 0, "deviceTypes": []}
    assert lab.get("/cluster-map/east/types", "outsider").status_code == 404
    Inventory.objects.filter(cluster=east).update(collected_at=None)
    site = lab.get("/cluster-map/site").json()
    assert (site["staleClusters"], site["deviceTypes"][0]["stale"]) == (1, True)


def test_an_admitted_job_shows_before_the_inventory_changes(lab):
    def mine():
        return lab.get("/cluster-map/site").json()["deviceTypes"][0]["devices"]["mine"]

    lab.load(node("a"))
    job_id = lab.enqueue(3)
    assert mine() == 0
    lab.work("admit")
    assert mine() == 3
    lab.post(f"/jobs/{job_id}/cancel")
    assert mine() == 0


@pytest.mark.slow
def test_upper_levels_and_the_device_cards_do_no_work_for_each_node(lab, visit):
    def calls():
        made = Counter()
        for profile in (None, lambda frame, event, _: made.update([event])):  # The first round reads the nodes.
            sys.setprofile(profile)
            try:
                replies = [lab.get(f"/cluster-map{path}") for path in ("", "/site", "/main/types")]
                replies += [lab.get("/cluster-map/main/types/T4/groups", label=ZONE), visit("/"), visit("/cluster")]
            finally:
                sys.setprofile(None)
        assert {reply.status_code for reply in replies} == {200}
        return made["call"]

    store_fleet(lab.cluster, 200)
    lab.set_quota(8)
    few = calls()
    store_fleet(lab.cluster, 1000)
    assert calls() - few < 400  # That is half a call for each added node.
