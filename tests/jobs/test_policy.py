"""What a project has been granted, and the user's secrets."""

import json
import logging

import pytest
import yaml
from django.core.exceptions import ValidationError

from accounts.models import Secret, User
from accounts.secrets import secret_set
from jobs.models import Attempt, Image, Job, ProjectPolicy, Volume
from jobs.validators import validate_image_pattern
from resources.models import DeviceType
from sandbox import Scripted
from tests.support.cluster_objects import NPU, node
from tests.support.lab import codes, job_body, stale_inventories

VALUE = "s3cr3t $(HOME) 密\n"


@pytest.fixture(autouse=True)
def gpus_and_npus(lab):
    lab.load(node("a"), node("n", pool="ascend", resource=NPU))


def invalid_fields(lab, **fields):
    reply = lab.post("/jobs", job_body(**fields))
    return [] if reply.status_code == 201 else [error["field"] for error in reply.json()["errors"]]


def grant_nfs(lab, name="home", **options):
    return Volume.objects.create(
        project=lab.project, name=name, kind="nfs", server="nas", path="/x", mount_path=f"/{name}", **options
    )


def save_secret(lab, name="TOKEN", user="owner"):
    return lab.client(user).put(f"/api/v1/secrets/{name}", {"value": VALUE})


@pytest.mark.parametrize(
    "fields",
    [
        {"volumes": ["someone-elses"]},
        {"tolerations": ["example.com/reserved"]},
        {"secrets": ["ABSENT"]},
        {"secrets": ["NVIDIA_VISIBLE_DEVICES"]},
        {"parameterServers": 2},
        {"gitRepository": "https://user:password@example.com/a.git"},
        {"gitRepository": "--upload-pack=touch x"},
        {"gitRepository": "file:///etc"},
        {"gitRevision": "--force"},
        {"nodeSelector": {"not a label": "x"}},
        {"topologyKey": "a b"},
        {"workingDirectory": "a\nb"},
        {"framework": "jax"},
        {"retries": -1},
    ],
    ids=str,
)
def test_what_is_not_granted_or_makes_no_sense_names_its_field(lab, fields):
    assert ([name.partition(".")[0] for name in invalid_fields(lab, **fields)], Job.objects.count()) == (
        list(fields),
        0,
    )


def test_shared_memory_cannot_exceed_memory(lab):
    assert invalid_fields(lab, memory="1Gi", sharedMemory="2Gi") == ["sharedMemory"]
    assert invalid_fields(lab, sharedMemory="64Gi") == ["sharedMemory"], "nor the default"


def test_a_job_without_a_writable_volume_is_warned(lab):
    grant_nfs(lab, "data", read_only=True)
    assert [note["code"] for note in lab.forecast(1)["notes"]] == ["no_output_folder"]
    grant_nfs(lab, "shared")
    grant_nfs(lab, "work", per_user=True)
    job_id = lab.start()
    assert (lab.forecast(1)["notes"], lab.job(job_id)["attempts"][0]["outputFolder"]) == (
        [],
        f"/work/berth-jobs/{job_id}",
    )


def test_a_queued_job_whose_volume_is_withdrawn_says_so_and_does_not_run(lab):
    volume = grant_nfs(lab)
    job_id = lab.enqueue(volumes=["home"])
    volume.delete()
    lab.step()
    assert lab.job(job_id)["reasons"][0]["message"] == "The project has no volume named home."
    assert Attempt.objects.count() == 0


def test_ids_that_an_administrator_has_set_cannot_be_changed(lab):
    assert invalid_fields(lab, runAsUser=0) == []
    ProjectPolicy.objects.create(project=lab.project, run_as_user=2000, run_as_group=200)
    User.objects.filter(username="owner").update(unix_user_id=1001)
    assert (invalid_fields(lab, runAsUser=2000), invalid_fields(lab, runAsGroup=0)) == (["runAsUser"], ["runAsGroup"])
    assert invalid_fields(lab, runAsUser=1001) == []
    options = lab.get("/projects/vision/options").json()
    assert (options["runAsUser"], options["runAsGroup"]) == (1001, 200)
    assert lab.get("/projects/vision/options", "outsider").status_code == 404


@pytest.mark.parametrize(
    ("image", "device_type", "listed_only", "accepted"),
    [
        ("pytorch/pytorch", "T4", True, True),
        ("docker.io/pytorch/pytorch:latest", "ascend", False, False),
        ("pytorch/pytorch:other", "ascend", False, True),
        ("pytorch/pytorch:other", "T4", True, False),
        ("hub.example.com/npu/train:1", "ascend", True, True),
        ("hub.example.com/npu/train:1", "T4", False, False),
        ("hub.example.com/tools:1", "T4", True, True),
        ("hub.example.com.other.org/tools:1", "T4", True, False),
    ],
)
def test_the_catalogue_ties_images_to_device_types(lab, image, device_type, listed_only, accepted):
    for reference, types in (
        ("pytorch/pytorch", ["T4"]),
        ("hub.example.com/npu/*", ["ascend"]),
        ("hub.example.com/*", []),
    ):
        Image.objects.create(reference=reference).device_types.set(DeviceType.objects.filter(name__in=types))
    ProjectPolicy.objects.create(project=lab.project, catalogue_only=listed_only)
    assert invalid_fields(lab, image=image, deviceType=device_type) == ([] if accepted else ["image"])


def test_a_secret_reaches_the_container_and_nowhere_else(lab, caplog):
    caplog.set_level(logging.DEBUG)
    launches = []
    lab.runtime.start = lambda launch: launches.append(launch) or Scripted(launch)
    replies = [save_secret(lab)]
    job_id = lab.start(secrets=["TOKEN"])
    assert launches[0].env["TOKEN"] == VALUE
    replies += [lab.get(path) for path in ("/secrets", f"/jobs/{job_id}", f"/jobs/{job_id}/manifest")]
    stored = [list(model.objects.values()) for model in (Secret, Job, Attempt)]
    everything = (
        f"{[reply.content for reply in replies]} {stored} {lab.volcano_jobs()} {lab.pods(job_id)} {caplog.text}"
    )
    assert "TOKEN" in everything
    assert "s3cr3t" not in everything

    lab.post(f"/jobs/{job_id}/cancel")
    lab.run_until(job_id, "cancelled")
    assert lab.api.list("/api/v1/secrets") == []


def test_secrets_are_each_users_own(lab):
    save_secret(lab)
    job_id = lab.submit(secrets=["TOKEN"])
    assert lab.get("/secrets", "teammate").json()["results"] == []
    assert lab.client("teammate").delete("/api/v1/secrets/TOKEN").status_code == 404
    assert lab.post(f"/jobs/{job_id}/clone", user="teammate").json()["errors"][0]["field"] == "secrets"


def test_secrets_open_with_an_old_key_only_while_it_is_listed(lab, settings):
    save_secret(lab)
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "another key"
    lab.start(secrets=["TOKEN"])
    settings.SECRET_KEY_FALLBACKS = []
    assert codes(lab.run_until(lab.submit(secrets=["TOKEN"]), "failed")) == ["secret_unavailable"]


def test_the_yaml_before_submission_is_what_is_then_sent(lab):
    body = job_body(2, command="echo no\nsleep 99", env={"A": "no", "B": "1e3", "C": "y"}, name="12:00:00")
    before = lab.post("/manifest", body).json()
    assert (before["exact"], Job.objects.count()) == (False, 0)
    assert '"1e3"' in before["yaml"]
    with stale_inventories():
        job_id = lab.post("/jobs", body).json()["id"]
    assert lab.get(f"/jobs/{job_id}/manifest").json()["exact"] is False
    lab.run_until(job_id, "running")
    after = lab.get(f"/jobs/{job_id}/manifest").json()
    assert (after["exact"], yaml.safe_load(after["yaml"])) == (True, Attempt.objects.get().manifest)

    def without_id(text, number):
        spelt = json.dumps(yaml.safe_load(text), sort_keys=True).replace(f"job-{number}-", "job-N-")
        return spelt.replace(f'job-id": "{number}"', "").replace(f'JOB_ID", "value": "{number}"', "")

    assert without_id(before["yaml"], 0) == without_id(after["yaml"], job_id)


def test_a_pattern_cannot_spill_into_a_neighbours_name():
    for pattern in ("nvcr.io/nvidia/*", "ubuntu:*", "ubuntu:24.*", "hub:5000/team/app:v1*"):
        validate_image_pattern(pattern)
    for pattern in ("nvcr.io/nvidia*", "hub:5000/team*", "nvcr.io*"):
        with pytest.raises(ValidationError, match="after a slash"):
            validate_image_pattern(pattern)


@pytest.mark.parametrize("scheme", ["https://", "docker://"])
def test_an_image_written_as_a_url_is_told_what_to_remove(lab, scheme):
    (error,) = lab.post("/jobs", job_body(image=f"{scheme}registry.example.com/lab/train:1")).json()["errors"]
    assert (error["field"], error["message"]) == ("image", f"An image name is not a URL. Remove {scheme} from it.")


def test_secrets_beyond_what_one_kubernetes_secret_holds_are_refused_at_submission(lab):
    names = [f"PART_{number}" for number in range(64)]
    for name in names:
        secret_set(user=lab.user(), name=name, value="x" * 16 * 1024)
    secret_set(user=lab.user(), name="TOKEN", value="x")
    assert lab.forecast(1, secrets=names)["verdict"] == "starts_now"
    assert invalid_fields(lab, secrets=[*names, "TOKEN"]) == ["secrets"]
    assert invalid_fields(lab, secrets=names, env={"HF_TOKEN": "private"}) == ["secrets"]
    assert invalid_fields(lab, secrets=names, gitRepository="https://example.com/x", gitSecret="TOKEN") == ["secrets"]
