"""An Ascend job's ring rule, and its rank table's life in the cluster."""

import json

import pytest

from jobs.manifests import Manifest
from jobs.models import Attempt, Volume
from sandbox.chips import ASCEND_910, parse_chips
from sandbox.demo_data import make_ascend_pod
from tests.jobs.test_failures import answer_creates_with
from tests.manifests.ascend import CONFIG_MAPS, load_ascend, read_table
from tests.support.lab import codes

POLICY, FAMILY = "huawei.com/schedule_policy", "ring-controller.atlas"
SERVER, CHIP = "accelerator-type", "node.kubernetes.io/npu.chip.name"


def admitted(lab, devices=8, nodes=2, **fields) -> Manifest:
    job_id = lab.submit(devices, nodes, deviceType="NPU", **fields)
    lab.work("admit")
    return Attempt.objects.get(job=job_id).manifest


def variables(task):
    return {entry["name"]: entry.get("value") for entry in task["template"]["spec"]["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("chips", "labels", "policy", "family"),
    [
        (8, {}, "chip4-node8", "ascend-910"),
        (8, {CHIP: "910B"}, "chip4-node8", "ascend-910"),
        (4, {SERVER: "half"}, "chip4-node4", "ascend-910"),
        (8, {CHIP: "910B3"}, "chip8-node8", "ascend-910b"),
        (16, {CHIP: "910B2C"}, "chip8-node16", "ascend-910b"),
        (16, {SERVER: "module-910b-16"}, "chip8-node16", "ascend-910b"),
        (16, {SERVER: "module-a3-16"}, None, "ascend-910b"),
    ],
)
def test_the_job_names_its_servers_rule(lab, chips, labels, policy, family):
    load_ascend(lab, 3, chips, labels)
    several, single = admitted(lab, chips), admitted(lab, 2, 1)
    for manifest, label in ((single, None), (several, family)):
        pod = manifest["spec"]["tasks"][0]["template"]
        for holder in (manifest, pod):
            assert holder["metadata"].get("annotations", {}).get(POLICY) == policy
            assert holder["metadata"]["labels"].get(FAMILY) == label
        assert pod["spec"]["nodeSelector"].get(SERVER) == labels.get(SERVER)


def test_a_910b_starts_what_no_ring_of_a_910_holds(lab):
    load_ascend(lab, 1, 8, {CHIP: "910B3"})
    lab.load(make_ascend_pod("other", "busy", "npu-0", [0, 1, 6, 7]))
    (pod,) = lab.pods(lab.start(4, deviceType="NPU"))
    assert parse_chips(pod["metadata"]["annotations"][ASCEND_910]) == {2, 3, 4, 5}
    assert lab.api.list(CONFIG_MAPS) == []


@pytest.mark.parametrize(
    ("labels", "env", "value"),
    [
        ({"berth/rank-table": "off"}, {}, None),
        ({}, {"RANK_TABLE_FILE": ""}, None),
        ({}, {"RANK_TABLE_FILE": "/t"}, "/t"),
    ],
)
def test_a_site_or_a_job_can_do_without_the_table(lab, labels, env, value):
    load_ascend(lab, labels=labels)
    job_id = lab.start(8, 2, deviceType="NPU", env=env)
    (task,) = lab.volcano_jobs()[job_id]["spec"]["tasks"]
    assert variables(task).get("RANK_TABLE_FILE") == value
    assert "ASCEND_VISIBLE_DEVICES" not in variables(task)
    assert lab.api.list(CONFIG_MAPS) == []


def test_the_table_is_not_mounted_inside_a_granted_volume(lab):
    load_ascend(lab)
    Volume.objects.create(
        project=lab.project, name="u", kind="nfs", server="files.example.com", path="/u", mount_path="/user"
    )
    assert variables(admitted(lab)["spec"]["tasks"][0])["BERTH_RANK_TABLE_SOURCE"] == "/berth/rings/hccl.json"


def test_parameter_servers_are_left_out_of_the_table(lab):
    load_ascend(lab)
    job_id = lab.start(8, 2, deviceType="NPU", framework="tensorflow", parameterServers=1)
    manifest = lab.volcano_jobs()[job_id]
    assert ["RANK_TABLE_FILE" in variables(task) for task in manifest["spec"]["tasks"]] == [True, True, False]
    assert json.loads(read_table(lab.api, manifest)["data"]["hccl.json"])["server_count"] == "2"


@pytest.mark.parametrize(("status", "landing"), [(409, False), (500, False), (500, True)])
def test_a_table_whose_create_went_wrong_is_sent_until_it_exists(lab, monkeypatch, status, landing):
    load_ascend(lab)
    answer_creates_with(monkeypatch, status, "try again", landing=landing, plural="configmaps")
    job_id = lab.submit(8, 2, deviceType="NPU")
    lab.step(3)
    monkeypatch.undo()
    lab.run_until(job_id, "running")
    assert '"completed"' in read_table(lab.api, lab.volcano_jobs()[job_id])["data"]["hccl.json"]


def test_a_crash_before_the_secret_leaves_the_filled_table_alone(lab, monkeypatch):
    load_ascend(lab)
    lab.client().put("/api/v1/secrets/TOKEN", {"value": "x"})
    answer_creates_with(monkeypatch, 500, "try again", plural="secrets")
    job_id = lab.submit(8, 2, deviceType="NPU", secrets=["TOKEN"])
    lab.step(3)
    filled = read_table(lab.api, lab.volcano_jobs()[job_id])
    monkeypatch.undo()
    lab.run_until(job_id, "running")
    assert '"completed"' in filled["data"]["hccl.json"]
    assert read_table(lab.api, lab.volcano_jobs()[job_id]) == filled


def test_a_refused_table_fails_the_job_and_is_named(lab, monkeypatch):
    load_ascend(lab)
    answer_creates_with(monkeypatch, 403, "forbidden", plural="configmaps")
    job = lab.run_until(lab.submit(8, 2, deviceType="NPU"), "failed")
    assert codes(job) == ["rejected"]
    assert "ConfigMap rings-config-job-" in job["reasons"][0]["message"]


@pytest.mark.controlplane
def test_a_real_api_server_takes_the_table_and_its_pods(real_lab):
    load_ascend(real_lab)
    job_id = real_lab.start(8, 2, deviceType="NPU", framework="torch-npu")
    manifest = real_lab.volcano_jobs()[job_id]
    table = read_table(real_lab.api, manifest)
    assert table["metadata"]["labels"] == manifest["metadata"]["labels"]
    assert [owner["uid"] for owner in table["metadata"]["ownerReferences"]] == [manifest["metadata"]["uid"]]
    servers = json.loads(table["data"]["hccl.json"])["server_list"]
    assert [int(chip["rank_id"]) for server in servers for chip in server["device"]] == list(range(16))
