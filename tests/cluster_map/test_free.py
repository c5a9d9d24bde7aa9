"""The overview, the form, the map and `GET /free` give the same figures, and the verdicts bear them out."""

import re
from datetime import timedelta
from html import unescape

import pytest
from django.utils import timezone

from accounts.models import Membership, Project
from jobs.models import ProjectPolicy
from planning.availability import IdleCounts
from tests.cluster_map.test_sums import add_east
from tests.support.cluster_objects import ascend_node, ascend_pod, node, pod, shared_node, shared_pod
from tests.support.lab import codes, later

WORDS = {"kept": "kept for waiting jobs", "reserved": "reserved", "stranded": "stranded", "unavailable": "unavailable"}


def reserve(lab, *nodes, project=None, hours=0, **fields):
    start = timezone.now() + timedelta(hours=hours)
    body = {"name": "deadline", "cluster": "main", "nodes": nodes, "startsAt": start.isoformat(), **fields}
    body |= {"purpose": "project", "project": project} if project else {"purpose": "maintenance"}
    reply = lab.post("/reservations", body, "admin")
    assert reply.status_code == 201, reply.json()


def text(reply):
    return " ".join(unescape(re.sub("<[^>]+>", " ", reply.text)).split())


def size(found):
    return found and (found["nodes"], found["devicesPerNode"])


@pytest.fixture
def agreed(lab, visit):
    """Returns the idle devices and the largest size that starts, once every page and route has given the same."""

    def compare(device_type="T4", user="owner"):
        (found,) = lab.get("/free", user, deviceType=device_type, detail=True).json()["results"]
        devices, largest = found["devices"], found["startsNow"]
        (on_map,) = (it for it in lab.get("/cluster-map/site", user).json()["deviceTypes"] if it["name"] == device_type)
        assert {state: on_map["devices"][state] for state in devices} == devices
        assert (on_map["startsNow"], on_map["devices"]["total"]) == (largest, found["capacity"])
        assert {state: sum(each["devices"][state] for each in found["detail"]) for state in devices} == devices

        words = [f"{devices['free']} of {found['capacity']} free"]
        words += [f"{devices[state]} {word}" for state, word in WORDS.items() if devices[state]]
        if largest:
            nodes = f"{largest['nodes']} nodes × " if largest["nodes"] > 1 else ""
            words.append(f"Starts now: up to {nodes}{largest['devicesPerNode']} ")
        for path in ("/", "/new", "/cluster"):
            page = text(visit(path, user))
            assert [each for each in words if each not in page] == [], path
            assert largest or "Starts now: up to" not in page

        choices = lab.get("/choices", user, project=found["project"], deviceType=device_type).json()
        totals = [each["devices"] for each in choices["regular"]["choices"] if each["verdict"] == "starts_now"]
        totals += [each["maxNodesNow"] * each["devicesPerNode"] for each in choices["distributed"]["sizes"]]
        assert max(totals, default=0) == (largest["nodes"] * largest["devicesPerNode"] if largest else 0)
        for offered in filter(None, (largest, found["startsNowIfShort"])):
            asked = {**offered, "project": found["project"], "deviceType": device_type}
            assert lab.post("/forecast", asked, user).json()["verdict"] == "starts_now"
        return {state: count for state, count in devices.items() if count}, size(largest)

    return compare


@pytest.fixture
def two(lab):
    lab.load(node("a"), node("b"), pod("p", "b", gpu=1))


def test_idle_devices_are_free_stranded_or_unavailable(lab, agreed):
    lab.load(node("a"), node("b"), node("c", cordoned=True, healthy=7), pod("p", "b", gpu=1, cpu=63))
    assert agreed() == ({"free": 10, "stranded": 5, "unavailable": 7}, (1, 8))


@pytest.mark.parametrize(
    ("reservation", "expected"),
    [
        pytest.param({}, ({"reserved": 15}, None), id="maintenance"),
        pytest.param({"project": "speech"}, ({"reserved": 15}, None), id="for others"),
        pytest.param({"project": "vision"}, ({"free": 15}, (1, 8)), id="for the viewer"),
        pytest.param({"project": "speech", "hours": 2}, ({"reserved": 15}, None), id="soon"),
    ],
)
def test_reserved_devices_are_not_free(lab, two, agreed, reservation, expected):
    reserve(lab, "a", "b", **reservation)
    assert agreed() == expected
    assert lab.get("/inventory").json()["T4"]["allocatable"] == 15


def test_a_future_window_leaves_devices_to_jobs_that_end_in_time(lab, two, agreed, visit):
    reserve(lab, "a", hours=2)
    assert agreed() == ({"free": 7, "reserved": 8}, (1, 7))
    assert "With a time limit of 1 h: up to 8 GPUs" in text(visit("/"))
    ProjectPolicy.objects.create(project=lab.project, default_time_limit_seconds=3600)
    assert agreed() == ({"free": 15}, (1, 8))


def test_a_reservation_by_count_takes_the_nodes_that_the_planner_chose(lab, two, agreed):
    reserve(lab, deviceType="T4", count=1)
    assert agreed() == ({"free": 7, "reserved": 8}, (1, 7))


def test_on_the_map_a_device_is_free_if_any_of_the_viewers_projects_could_get_it(lab, two):
    reserve(lab, "a", project="speech")
    lab.set_quota(8, project="speech")
    Membership.objects.create(project=Project.objects.get(name="speech"), user=lab.user())
    assert [each["devices"]["free"] for each in lab.get("/free").json()["results"]] == [15, 7]
    on_maps = [lab.get("/cluster-map/site", user).json()["deviceTypes"][0] for user in ("owner", "teammate", "admin")]
    assert [(each["devices"]["free"], size(each["startsNow"])) for each in on_maps] == [
        (15, (1, 8)),
        (7, (1, 7)),
        (7, None),
    ]


def test_an_admitted_job_counts_before_its_pods_exist(lab, two, agreed):
    lab.submit(8, user="teammate")
    lab.work("admit")
    assert agreed() == ({"free": 7}, (1, 7))


def test_devices_are_kept_for_a_waiting_job_as_far_as_it_needs_them(lab, agreed, visit):
    lab.load(node("a"))
    lab.start(3, timeLimitSeconds=7200)
    waiting = lab.submit(6, timeLimitSeconds=3600)
    assert agreed() == ({"free": 2, "kept": 3}, (1, 2))
    lab.post(f"/jobs/{waiting}/cancel")
    lab.submit(8, timeLimitSeconds=3600)
    assert agreed() == ({"kept": 5}, None)
    assert "With a time limit of 1 h: up to 5 GPUs" in text(visit("/cluster"))
    assert [each["name"] for each in lab.get("/cluster-map/main/types/T4/nodes", only="kept").json()["results"]] == [
        "a"
    ]
    ProjectPolicy.objects.create(project=lab.project, default_time_limit_seconds=600)
    assert agreed() == ({"free": 5}, (1, 5))


def test_devices_kept_for_a_job_whose_start_is_unknown_are_offered_to_short_jobs(lab, agreed, visit):
    lab.load(node("a"))
    lab.start(1)
    waiting = lab.submit(8)
    lab.work("admit", "foresee")
    assert agreed() == ({"kept": 7}, None)
    assert "With a time limit of 4 h: up to 7 GPUs" in text(visit("/"))
    assert [each["job"]["id"] for each in lab.get("/cluster-map/main/nodes/a").json()["keptFor"]] == [waiting]


def test_quota_limits_the_size_that_starts_but_not_what_is_free(lab, two, agreed, visit):
    lab.set_quota(4, user="owner")
    assert agreed() == ({"free": 15}, (1, 4))
    lab.start(4)
    assert agreed() == ({"free": 11}, None)
    (found,) = lab.get("/free").json()["results"]
    assert codes(found) == ["quota_in_use"]
    assert found["reasons"][0]["message"] in text(visit("/"))


def test_the_largest_size_may_be_distributed(lab, agreed):
    lab.load(*(node(name) for name in "abc"), *(pod(name, name, gpu=3) for name in "abc"), rule="flexible")
    assert agreed() == ({"free": 15}, (3, 4))


def test_chips_in_different_rings_are_free_but_make_no_larger_size(lab, agreed):
    lab.load(ascend_node("a", [0, 1, 4, 5]), ascend_pod("p", "a", [2, 3, 6, 7]))
    assert agreed("A") == ({"free": 4}, (1, 2))


@pytest.mark.parametrize("plugin", ["volcano-vgpu", "totals"])
def test_shared_cards_are_free_if_unused_and_room_for_a_share_follows_reservations(lab, agreed, plugin):
    def room():
        return lab.get("/free").json()["results"][0]["largestFreeMemoryMib"]

    name, share = f"S-{plugin}", {"cores": 50, "memory": "10Gi"}
    lab.load(shared_node("a", plugin, cards=1), shared_node("b", plugin), shared_pod("p", "a", plugin, [(0, 20, 4096)]))
    assert (agreed(name), room()) == (({"free": 2}, (1, 2)), 16384)
    reserve(lab, "b")
    assert (agreed(name), room()) == (({"reserved": 2}, None), 12288)
    lab.submit(1, deviceType=name, share=share)
    lab.work("admit")
    assert room() == 2048


def test_several_clusters_add_up_and_the_largest_size_is_that_of_one(lab, two, agreed):
    add_east(lab, 40)
    reserve(lab, "a", "b")
    devices, (nodes, per_node) = agreed()
    assert (devices["reserved"], per_node, nodes > 1, devices["free"] > nodes * 8) == (15, 8, True, True)


def test_a_stale_cluster_counts_as_last_seen_and_no_size_is_said_to_start(lab, two, agreed, visit):
    with later(120):
        assert agreed() == ({"free": 15}, None)
        assert lab.get("/free").json()["results"][0]["stale"]
        assert "Not known whether a job starts now" in text(visit("/"))


def test_a_node_says_for_whom_it_is_kept_and_reserved_within_what_the_viewer_may_see(lab, visit):
    lab.load(node("a"), node("b", cordoned=True))
    lab.set_quota(8, project="speech")
    lab.start(3, timeLimitSeconds=7200)
    waiting = lab.submit(8, user="outsider", project="speech", name="hush", timeLimitSeconds=60)
    reserve(lab, "a", project="speech", hours=48)
    lab.work("admit", "foresee")
    starts = {name: lab.job(waiting)[name] for name in ("estimatedStart", "latestStart")}
    for user, may_see in (("outsider", True), ("admin", True), ("owner", False)):
        found, page = lab.get("/cluster-map/main/nodes/a", user).json(), text(visit("/cluster/main/nodes/a", user))
        (kept,), (reserved,) = found["keptFor"], found["reservations"]
        assert (kept["devicesPerNode"], kept["position"], {name: kept[name] for name in starts}) == (8, 1, starts)
        assert (bool(kept["job"]), bool(reserved["project"]), "hush" in page, "speech" in page) == (may_see,) * 4
        assert all(words in page for words in ("Kept for waiting jobs", "at the latest", "deadline"))
    other = lab.get("/cluster-map/main/nodes/b").json()
    assert (other["keptFor"], other["reservations"]) == ([], [])


def test_the_route_lists_only_what_is_open_to_the_caller(lab, two):
    (found,) = lab.get("/free").json()["results"]
    assert (set(found["devices"]), found["detail"]) == (set(IdleCounts._fields), [])
    assert lab.get("/free", "outsider").json() == lab.get("/free", "admin").json() == {"results": []}
    assert lab.get("/free", "outsider", project="vision").status_code == 400
    assert lab.get("/free", deviceType="A100").json()["code"] == "device_type_not_allowed"
