"""Shares of cards under each sharing plugin, from the API to the cluster, including bugs of other platforms."""

import pytest
import yaml

from quotas.models import Allocation, ProjectQuota
from resources.models import DeviceType
from sharing.plugins import PLUGIN_NAMES
from tests.support.cluster_objects import ascend_node, ascend_pod, card_id, node, shared_node, shared_pod
from tests.support.lab import codes, job_body

VGPU = "S-volcano-vgpu"
every_plugin = pytest.mark.parametrize("plugin", PLUGIN_NAMES)


def share(cores=None, memory=None, plugin="volcano-vgpu"):
    given = {"cores": cores, "memory": memory}
    return {"deviceType": f"S-{plugin}", "share": {name: value for name, value in given.items() if value is not None}}


def template(lab, *size, **fields):
    manifest = yaml.safe_load(lab.post("/manifest", job_body(*size, **fields)).json()["yaml"])
    return manifest["spec"]["tasks"][0]["template"]


def asked_of_plugin(lab, *size, **fields):
    limits = template(lab, *size, **fields)["spec"]["containers"][0]["resources"]["limits"]
    return {name.partition("/")[2]: int(amount) for name, amount in limits.items() if name not in ("cpu", "memory")}


@pytest.mark.parametrize(
    ("plugin", "sent"),
    [
        ("volcano-vgpu", {"vgpu-number": 2, "vgpu-cores": 20, "vgpu-memory": 2048}),
        ("hami", {"gpu": 2, "gpucores": 20, "gpumem": 2048}),
        ("totals", {"vgpu": 2, "vcore": 40, "vmemory": 4096}),
        ("mgpu", {"mgpu-core": 40, "mgpu-memory": 4096}),
        ("cgpu", {"t4_16g_cgpu": 2, "t4_16g_cgpu_core": 40, "t4_16g_cgpu_memory": 4}),
    ],
)
def test_two_cards_at_20_percent_and_2048_mib_are_charged_40_and_4096(lab, plugin, sent):
    lab.load(shared_node("a", plugin), limit=1)
    assert asked_of_plugin(lab, 2, **share(20, "2Gi", plugin)) == sent
    job_id = lab.start(2, **share(20, "2Gi", plugin))
    assert lab.job(job_id)["share"] == {"cores": 20, "memory": "2Gi"}
    assert Allocation.objects.values_list("milli_devices", "card_memory_mib").get() == (400, 4096)
    assert [codes(lab.forecast(2, **share(cores, "1Gi", plugin))) for cores in (30, 35)] == [[], ["quota_in_use"]]


@every_plugin
def test_two_cards_advertised_as_twenty_do_not_give_three(lab, plugin):
    lab.load(shared_node("a", plugin))
    assert lab.get("/inventory").json()[f"S-{plugin}"]["capacity"] == 2
    assert lab.post("/jobs", job_body(3, **share(10, "1Gi", plugin))).json()["code"] == "size_not_offered"


@every_plugin
def test_running_shares_leave_no_card_for_one_that_the_sums_would_allow(lab, plugin):
    lab.load(shared_node("a", plugin))
    for _ in range(2):
        lab.start(1, **share(10, "10Gi", plugin))
    lab.collect()
    assert [codes(lab.forecast(1, **share(10, size, plugin))) for size in ("6Gi", "7Gi")] == [[], ["devices_busy"]]
    notes = [note["code"] for note in lab.forecast(1, **share(10, "6Gi", plugin))["notes"]]
    assert ("node_totals" in notes) == (plugin not in ("hami", "volcano-vgpu"))


def test_a_memory_figure_is_always_sent(lab):
    lab.load(shared_node("a", "volcano-vgpu"))
    sent = [
        asked_of_plugin(lab, 1, **fields)
        for fields in (share(1), share(50, "25%"), share(memory="4Gi"), {"deviceType": VGPU})
    ]
    assert [(each["vgpu-cores"], each["vgpu-memory"]) for each in sent] == [
        (1, 163),
        (50, 4096),
        (25, 4096),
        (100, 16384),
    ]


def test_memory_is_sent_in_units_of_the_factor_and_charged_as_sent(lab):
    lab.load(shared_node("a", "volcano-vgpu", memory_mib=16_000, factor=10))
    DeviceType.objects.filter(name=VGPU).update(memory_factor=10)
    lab.collect()
    assert asked_of_plugin(lab, 1, **share(10, "2041Mi"))["vgpu-memory"] == 205
    assert lab.forecast(1, **share(10, "2041Mi"))["share"]["memory"] == "2050Mi"


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        (share(101, "1Gi"), "size_not_offered", "from 1 to 100 %"),
        (share(0, "1Gi"), "size_not_offered", "from 1 to 100 %"),
        (share(10, "17Gi"), "never_fits", "a card has 16 GiB"),
        (share(10, "101%"), "never_fits", "a card has 16 GiB"),
        (share(10, "0%"), "size_not_offered", "at least 1 MiB"),
        (share(4, "1Gi", "cgpu"), "size_not_offered", "from 5 to 100 %"),
        (share(10, "512Mi", "cgpu"), "size_not_offered", "at least 1 GiB"),
        ({**share(10, "1Gi"), "deviceType": "T4"}, "size_not_offered", "cannot be shared"),
        (share(10, "lots"), "invalid", "share.memory"),
        (share(1.5), "invalid", "share.cores"),
        (share(), "invalid", "cores, the memory or both"),
        ({**share(), "share": [1]}, "invalid", "share"),
    ],
)
def test_what_cannot_be_is_refused_with_its_cause(lab, fields, code, words):
    lab.load(shared_node("a", "volcano-vgpu"), shared_node("b", "cgpu"), node("c"))
    reply = lab.post("/jobs", job_body(1, **fields))
    assert (reply.status_code, reply.json()["code"]) == (400, code)
    assert words in reply.json()["detail"]


def test_hami_pods_go_to_its_scheduler_with_their_cards_and_one_node_only(lab):
    lab.load(
        shared_node("a", "hami"),
        shared_node("b", "hami"),
        shared_pod("x", "a", "hami", [(1, 10, 1024)]),
        rule="flexible",
    )
    pod = template(lab, 1, **share(10, "1Gi", "hami"))
    assert pod["spec"]["schedulerName"] == "hami-scheduler"
    assert pod["metadata"]["annotations"]["nvidia.com/use-gpuuuid"] == card_id("a", 1)
    assert "one by one" in lab.forecast(1, 2, **share(10, "1Gi", "hami"))["reasons"][0]["message"]
    assert (
        lab.get("/choices", project="vision", deviceType="S-hami").json()["distributed"]["reason"]["code"] == "no_gangs"
    )


def test_choices_follow_the_share_and_the_long_form(lab):
    lab.load(shared_node("a", "volcano-vgpu", cards=4), limit=2)
    ProjectQuota.objects.filter(device_type__name=VGPU).update(cores=100, memory_mib=6144)

    def most(**query):
        return lab.get("/choices", project="vision", deviceType=VGPU, **query).json()["regular"]["choices"][-1][
            "devices"
        ]

    assert [most(), most(shareCores=50, shareMemory="1Gi"), most(shareCores=10, shareMemory="2Gi")] == [0, 2, 3]


def test_a_share_goes_through_the_form_only_where_the_type_has_them(lab, client):
    lab.load(shared_node("a", "volcano-vgpu"), node("b"))
    client.force_login(lab.user())
    typed = {**job_body(1), "kind": "regular", "share.cores": "20%", "share.memory": "25%"}
    assert "Share of each card" not in client.post("/new/preview", typed).text
    reply = client.post("/new", {**typed, "deviceType": VGPU}, follow=True)
    assert (reply.context["job"].share["cores"], "20 % · 4 GiB" in reply.text) == (20, True)
    assert client.get("/new").context["draft"].get("share.memory") == "4Gi"
    assert (
        "share.memory"
        in client.post("/new/preview", {**typed, "deviceType": VGPU, "share.memory": "x"}).context["draft"].errors
    )


def test_free_chips_2_to_5_start_two_but_not_four(lab):
    lab.load(ascend_node("a", {2, 3, 4, 5}), ascend_pod("x", "a", [0, 1, 6, 7]))
    assert [codes(lab.forecast(count, deviceType="A")) for count in (2, 4)] == [[], ["devices_busy"]]
    for _ in range(2):
        lab.start(2, deviceType="A")


def test_whole_cards_of_a_shared_type_are_an_alternative_but_whole_ones_are_none_for_a_share(lab):
    lab.load(shared_node("a", "volcano-vgpu", cards=1), node("b", 1))
    blocker = lab.submit(1)
    assert [each["deviceType"] for each in lab.forecast(1)["alternatives"]] == [VGPU]
    lab.post(f"/jobs/{blocker}/cancel")
    lab.submit(1, deviceType=VGPU)
    assert lab.forecast(1, **share(10, "1Gi"))["alternatives"] == []
