import re

import pytest

from accounts.models import User
from tests.cluster_map.fleet import RACK, ZONE
from tests.support.cluster_objects import node, pod
from tests.support.lab import later

MARKUP = "<img src=x onerror=alert(1)>"


def nodes_on(reply):
    return re.findall(r'href="/cluster/main/nodes/([^"]+)"', reply.text)


def test_a_small_cluster_shows_a_cell_for_each_device_at_once(lab, visit):
    lab.load(node("a", 4, healthy=3), pod("p", "a", gpu=1))
    page = visit("/cluster").text
    cells = re.search(r'<span class="cells">(.*?)</span>', page)[1]
    assert re.findall(r"cell (\w+)", cells) == ["others", "free", "free", "unhealthy"]
    assert "1 other people&#x27;s, 2 free, 1 unhealthy" in page
    assert " style=" not in page


def test_a_node_of_many_slices_gets_a_bar(lab, visit):
    lab.load(node("a", 640))
    page = visit("/cluster").text
    assert "640 free" in page
    assert 'class="cells"' not in page


@pytest.mark.parametrize(
    ("query", "shown", "absent"),
    [
        ({}, "Without zone", "rack-8"),
        ({"label": RACK}, "rack-8", "zone-a"),
        ({"label": ""}, "stray", "zone-a"),
        ({"label": "unknown"}, "zone-a", "rack-8"),
    ],
)
def test_the_viewer_picks_the_grouping(visit, racks, query, shown, absent):
    reply = visit("/cluster", **query)
    assert (shown in reply.text, absent in reply.text, len(nodes_on(reply))) == (True, False, 13)


def test_search_and_groups_narrow_the_nodes(visit, racks):
    assert nodes_on(visit("/cluster", search="n1")) == ["n1", "n10", "n11"]
    assert nodes_on(visit("/cluster/main/types/T4", search="n1", within=f"{ZONE}=zone-b")) == ["n10", "n11"]
    assert "No nodes match" in visit("/cluster", only="stranded").text


def test_the_wrong_parts_of_an_address_are_ignored(visit, racks):
    assert nodes_on(visit("/cluster/main/types/T4", only="pink", within="?", page="x", search="stray")) == ["stray"]


def test_a_job_is_linked_and_its_name_stays_text(lab, visit):
    lab.load(node("a"))
    job = lab.start(2, name=MARKUP)
    lab.collect()
    page = visit("/cluster/main/nodes/a").text
    assert f'<a href="/jobs/{job}">&lt;img src=x onerror=alert(1)&gt;</a>' in page
    assert MARKUP not in page


def test_markup_in_the_address_stays_text(visit, racks):
    page = visit("/cluster/main/types/T4", search=MARKUP, label=MARKUP, within=[f"a={MARKUP}", f"!{MARKUP[:4]}"]).text
    assert "&lt;img src=x" in page
    assert MARKUP not in page


def test_an_empty_map_says_why(lab, visit):
    assert "has not been read yet" in visit("/cluster").text
    lab.collect()
    assert "This cluster has no nodes" in visit("/cluster").text
    lab.load(node("a"))
    assert "No nodes are open to you" in visit("/cluster", "outsider").text
    User.objects.create(username="newcomer")
    assert "No cluster to show" in visit("/cluster", "newcomer").text


@pytest.mark.parametrize("path", ["/cluster", "/cluster/main/types/T4", "/cluster/main/nodes/a"])
def test_a_poll_gets_the_live_part_which_warns_of_stale_data(lab, visit, path):
    lab.load(node("a"))
    assert "No data from the cluster" not in visit(path, poll=True).text
    with later(120):
        part = visit(path, poll=True).text
    assert "No data from the cluster" in part
    assert "Read 2 min" in part
    assert "<h1" not in part


def test_a_node_that_leaves_while_it_is_watched_says_so(lab, visit):
    lab.load(node("a"))
    lab.api.delete("/api/v1/nodes/a")
    lab.collect()
    assert "no longer on the map" in visit("/cluster/main/nodes/a", poll=True).text
    assert visit("/cluster/main/nodes/a").status_code == 404


def test_the_map_needs_a_sign_in(lab, client):
    assert client.get("/cluster").url == "/sign-in?next=/cluster"
