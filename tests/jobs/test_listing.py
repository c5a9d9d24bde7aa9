import pytest
from django.test import Client

from tests.support.cluster_objects import node


@pytest.fixture
def ids(lab):
    lab.load(node("a"))
    jobs = [("bert 100%", 2, "owner"), ("resnet", 8, "owner"), ("alexnet 训练", 2, "teammate")]
    return [lab.enqueue(devices, name=name, user=user) for name, devices, user in jobs]


def walk(lab, query):
    page, found = {"next": f"/api/v1/jobs?limit=1&{query}"}, []
    while page["next"]:
        page = lab.client().get(page["next"]).json()
        found += [job["id"] for job in page["results"]]
    return found


@pytest.mark.parametrize(
    ("query", "positions"),
    [
        ("order=oldest", [0, 1, 2]),
        ("order=name", [2, 0, 1]),
        ("order=size", [1, 2, 0]),
        ("search=NET", [2, 1]),
        ("search=net+teammate", [2]),
        ("search=%E8%AE%AD", [2]),
        ("search=%25", [0]),
    ],
)
def test_search_and_order_hold_across_pages(lab, ids, query, positions):
    assert walk(lab, query) == [ids[position] for position in positions]


def test_a_job_is_found_by_its_id(lab, ids):
    assert walk(lab, f"search=%23{ids[1]}") == [ids[1]]


def test_a_job_in_an_array_is_found_by_its_id(lab, ids, client):
    array = lab.submit(arrayIndices="0-3")
    assert walk(lab, f"foldArrays=true&search=%23{array + 2}") == [array + 2]
    client.force_login(lab.user())
    page = client.get("/jobs", {"search": f"#{array + 2}"}).text
    assert (f'href="/jobs/{array + 2}">test [2]' in page, "Array of" in page) == (True, False)
    assert "Array of 4" in client.get("/jobs", {"search": f"#{array}"}).text


def test_a_repeated_state_lists_the_jobs_in_any_of_them(lab, ids, client):
    lab.post(f"/jobs/{ids[0]}/cancel")
    lab.run_until(ids[1], "running")
    assert walk(lab, "state=queued&state=cancelled") == [ids[2], ids[0]]
    assert walk(lab, "state=") == ids[::-1]
    client.force_login(lab.user())
    assert [job.pk for job in client.get("/jobs?state=running&state=cancelled&order=x").context["page"]] == ids[1::-1]


def test_several_jobs_are_cancelled_together_or_not_at_all(lab, ids):
    assert (lab.post("/jobs/cancel", {"ids": ids}).status_code, lab.states(*ids)) == (403, ["queued"] * 3)
    results = lab.post("/jobs/cancel", {"ids": ids}, "manager").json()["results"]
    assert [job["state"] for job in results] == ["cancelled"] * 3


def test_the_page_searches_and_offers_only_what_may_be_cancelled(lab, ids):
    client = Client()
    client.force_login(lab.user())
    page = client.get("/jobs?owner=all&search=net&order=nonsense").text
    assert ("alexnet" in page, "bert 100" in page, page.count('name="ids"')) == (True, False, 1)
    assert client.post("/jobs/cancel?search=net", {"ids": ids[:2]}).url == "/jobs?search=net"
    assert lab.states(*ids) == ["cancelled", "cancelled", "queued"]
