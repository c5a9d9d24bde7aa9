"""Pages tell a share from whole cards, and say what is free for one."""

import pytest

from core import units
from quotas.models import ProjectQuota
from tests.support.cluster_objects import shared_node, shared_pod
from tests.support.lab import job_body

VGPU = "S-volcano-vgpu"


@pytest.fixture
def page(lab, client):
    taken = shared_pod("theirs", "a", "volcano-vgpu", [(0, 50, 10240), (1, 50, 12288)])
    lab.load(shared_node("a", "volcano-vgpu"), taken, limit=2)
    client.force_login(lab.user())
    return lambda path: client.get(path).content.decode()


def test_the_form_and_the_overview_say_what_is_free_for_a_share(lab, page):
    paths = ("/", f"/new?deviceType={VGPU}")
    assert all("up to 6 GiB free on a card" in page(path) for path in paths)
    lab.start(2, deviceType=VGPU, share={"cores": 50, "memory": "1Gi"})
    lab.collect()
    assert all("No card has room for a share" in page(path) for path in paths)
    assert "Card memory: 30 GiB of 32 GiB left" in page("/")


def test_a_quota_below_one_card_asks_for_a_share_and_does_not_pick_no_devices(lab, page, client):
    ProjectQuota.objects.update(cores=50)
    reply = client.get(f"/new?deviceType={VGPU}")
    assert (reply.context["picker"].size.devices, reply.context["forecast"]["verdict"]) == (1, "refused")
    assert "Give a share" in reply.content.decode()


def test_lists_do_not_show_a_share_as_whole_cards(lab, page):
    lab.submit(2, deviceType=VGPU, share={"cores": 20, "memory": "8Gi"})
    lab.step()
    assert [path for path in ("/", "/jobs", "/queue") if "2 GPUs (20 % · 8 GiB)" not in page(path)] == []
    assert lab.get("/queue").json()["results"][0]["share"] == {"cores": 20, "memory": "8Gi"}


def test_a_template_shows_its_share_as_it_was_saved(lab, page):
    lab.post("/templates", {"name": "quarter", "job": job_body(1, deviceType=VGPU, share={"memory": "25%"})})
    assert "1 device (memory 25%)" in page("/templates")


@pytest.mark.parametrize(
    ("share", "words"),
    [({"cores": 5}, "5 %"), ({"memory": "512Mi"}, "memory 512 MiB"), ({"cores": 5, "memory": "9%"}, "5 % · memory 9%")],
)
def test_a_share_may_lack_a_part(share, words):
    assert units.format_share(share) == words


def test_a_cards_maker_is_named_once(lab, client):
    node = shared_node("a", "volcano-vgpu")
    notes = node["metadata"]["annotations"]
    notes |= {key: text.replace("Tesla T4", "NVIDIA A10") for key, text in notes.items()}
    lab.load(node)
    client.force_login(lab.user())
    assert "<span>NVIDIA A10</span>" in client.get("/new").content.decode()
