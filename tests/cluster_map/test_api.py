import pytest

from accounts.models import Project
from quotas.models import ProjectCluster
from resources.models import Cluster
from tests.cluster_map.fleet import RACK, ZONE, store_fleet
from tests.support.cluster_objects import node, pod
from tests.support.lab import later

GROUPS, NODES = "/cluster-map/main/types/T4/groups", "/cluster-map/main/types/T4/nodes"


def overview(lab, user="owner", **query):
    return lab.get("/cluster-map", user, **query).json()["results"]


def names(items):
    return [each["name"] for each in items]


def test_the_overview_sums_each_type_and_lists_no_node(lab):
    lab.load(node("node-a"), node("node-b", cordoned=True), node("node-c", None), pod("p", "node-a", gpu=3))
    (cluster,) = overview(lab)
    t4, cpu = cluster["deviceTypes"]
    assert t4["devices"] == {
        **{"total": 16, "mine": 0, "others": 3, "free": 5},
        **{"kept": 0, "reserved": 0, "stranded": 0, "unhealthy": 0, "unavailable": 8},
    }
    assert (t4["nodes"], t4["unavailableNodes"]) == (2, [{"code": "cordoned", "nodes": 1}])
    assert t4["defaultShare"] == {"cpuMillis": 4000, "memoryBytes": 16 * 2**30}
    assert (cpu["name"], cpu["nodes"], cpu["devices"]["total"]) == ("cpu-amd64", 1, 0)
    assert "node-a" not in str(cluster)


def test_the_map_gives_its_age_and_shows_stale_data(lab):
    assert overview(lab)[0]["freshness"] == {"collectedAt": None, "ageSeconds": None, "stale": True, "error": None}
    lab.load(node("a"))
    assert overview(lab)[0]["freshness"]["stale"] is False
    with later(300):
        (cluster,) = overview(lab)
    assert cluster["freshness"]["stale"] is True
    assert cluster["freshness"]["ageSeconds"] >= 300
    assert names(cluster["deviceTypes"]) == ["T4"]


def test_each_cluster_is_counted_by_itself_and_only_for_its_projects(lab):
    lab.load(node("a"))
    other = Cluster.objects.create(name="other")
    store_fleet(other, 3)
    assert names(overview(lab)) == ["main"]
    assert lab.get("/cluster-map/other/nodes/node-0").status_code == 404
    assert [each["deviceTypes"][0]["nodes"] for each in overview(lab, "admin")] == [1, 3]
    ProjectCluster.objects.filter(project=Project.objects.get(name="vision")).update(cluster=other)
    assert names(overview(lab)) == ["other"]


def test_groups_lead_down_to_nodes(lab, racks):
    zones = lab.get(GROUPS).json()
    assert zones["label"] == ZONE
    assert [(each["value"], each["nodes"]) for each in zones["results"]] == [("zone-a", 6), ("zone-b", 6), (None, 1)]
    first, _, unlabelled = (each["within"] for each in zones["results"])
    inside = lab.get(GROUPS, within=first).json()
    assert (inside["label"], [each["value"] for each in inside["results"]]) == (RACK, ["rack-8", "rack-9"])
    assert names(lab.get(NODES, within=[first, inside["results"][1]["within"]]).json()["results"]) == ["n3", "n4", "n5"]
    assert names(lab.get(NODES, within=unlabelled).json()["results"]) == ["stray"]
    assert lab.get("/cluster-map/main/nodes/n3").json()["place"] == [
        {"key": ZONE, "value": "zone-a"},
        {"key": RACK, "value": "rack-9"},
    ]


def test_a_label_can_be_picked_and_numbers_sort_as_numbers(lab, racks):
    groups = lab.get(GROUPS, label=RACK).json()["results"]
    assert [each["value"] for each in groups] == ["rack-8", "rack-9", "rack-10", "rack-11", None]


def test_only_labels_that_divide_the_nodes_are_offered(lab):
    def labels(index):
        noise = {"feature.node.kubernetes.io/avx": str(index % 2), "nvidia.com/cuda.driver.major": str(index % 2)}
        return {"team": f"t{index % 2}", RACK: f"r{index % 3}", ZONE: "same", "serial": str(index), **noise}

    lab.load(*(node(f"n{index}", labels=labels(index)) for index in range(6)))
    (t4,) = overview(lab)[0]["deviceTypes"]
    assert (t4["labels"], t4["defaultLabel"]) == ([{"key": RACK, "groups": 3}, {"key": "team", "groups": 2}], RACK)


def test_nodes_without_a_location_have_no_groups(lab):
    lab.load(node("a"), node("b"))
    reply = lab.get(GROUPS).json()
    assert (reply["label"], reply["results"]) == ("", [])


def test_nodes_are_paged(lab, racks):
    page, seen = lab.get(NODES, limit=5).json(), []
    assert (page["count"], page["previous"]) == (13, None)
    while page["next"]:
        seen += names(page["results"])
        page = lab.client().get(page["next"]).json()
    assert seen + names(page["results"]) == [*(f"n{index}" for index in range(12)), "stray"]
    assert lab.get(NODES, page=9).json()["results"] == []


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"search": "GPU-B"}, ["gpu-bad", "gpu-busy"]),
        ({"only": "free"}, ["gpu-bad"]),
        ({"only": "stranded"}, ["starved"]),
        ({"only": "unhealthy"}, ["gpu-bad"]),
        ({"only": "unavailable"}, ["closed"]),
        ({"only": "mine"}, []),
        ({"only": "others", "search": "gpu"}, ["gpu-busy"]),
    ],
)
def test_search_and_filter_narrow_every_level(lab, query, expected):
    hosts = [node("gpu-bad", healthy=7), node("gpu-busy"), node("starved"), node("closed", cordoned=True)]
    lab.load(*hosts, pod("p", "gpu-busy", gpu=8), pod("q", "starved", cpu=72), pod("r", "closed", gpu=8))
    assert names(lab.get(NODES, **query).json()["results"]) == expected
    assert sum(each["nodes"] for each in overview(lab, **query)[0]["deviceTypes"]) == len(expected)


@pytest.mark.parametrize(
    "query", [{"only": "pink"}, {"within": "rack"}, {"page": 0}, {"limit": 501}, {"search": "a\0"}]
)
def test_a_bad_query_names_its_field(lab, racks, query):
    reply = lab.get(NODES, **query)
    assert (reply.status_code, reply.json()["code"]) == (400, "invalid")
    assert reply.json()["errors"][0]["field"].startswith(next(iter(query)))


def test_the_map_needs_a_sign_in(lab, client):
    assert client.get("/api/v1/cluster-map").status_code == 401
