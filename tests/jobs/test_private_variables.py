"""A credential reaches its job and its owner, and no one else."""

import json

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client

from core.database import migrate_if_needed
from jobs.models import Attempt, Job, JobTemplate
from sandbox import Scripted
from sandbox.runtime import Outcome
from tests.logs import helpers
from tests.support.cluster_objects import node
from tests.support.lab import codes, job_body

TOKEN = "hf_Zq3vN8kLw2Xy7RtB5mHc9JdF"
ENV = {"LR": "0.1", "HF_TOKEN": TOKEN, "MAX_TOKENS": "512"}
READABLE = {"LR": "0.1", "MAX_TOKENS": "512"}


@pytest.fixture
def lab(lab):
    lab.load(node("a"))
    return lab


def browser(lab, user):
    client = Client()
    client.force_login(lab.user(user))
    return client


def everything_about(lab, job_id, user):
    routes = ["/jobs", f"/jobs/{job_id}", f"/jobs/{job_id}/manifest", "/templates", "/queue"]
    pages = ["/", "/jobs?owner=all", f"/jobs/{job_id}", f"/jobs/{job_id}/yaml", f"/jobs/{job_id}/clone"]
    pages += [f"/templates/{pk}" for pk in JobTemplate.objects.values_list("pk", flat=True) if user != "admin"]
    pages += [f"/admin/jobs/job/{job_id}/change/"] * (user == "admin")
    replies = [*(lab.get(route, user) for route in routes), *map(browser(lab, user).get, pages)]
    assert {reply.status_code for reply in replies} <= {200, 286}
    return "".join(reply.text for reply in replies)


def environments(lab):
    """Records the environment of each container that starts from now on."""
    seen = []
    lab.runtime.start = lambda launch: seen.append(launch.env) or Scripted(launch, seconds=3600)
    return seen


def database_text(capsys):
    call_command("dumpdata", "jobs", "audit", "notices")
    return capsys.readouterr().out


def test_a_token_reaches_the_job_through_its_secret_and_is_stored_encrypted(lab, capsys):
    seen = environments(lab)
    job_id = lab.start(env=ENV)

    assert seen[0].items() >= ENV.items()
    assert TOKEN not in json.dumps([lab.volcano_jobs(), lab.pods(job_id)])
    assert TOKEN not in database_text(capsys)
    own = lab.get(f"/jobs/{job_id}").json()
    assert (own["env"], own["privateVariables"]) == (ENV, ["HF_TOKEN"])


@pytest.mark.parametrize("user", ["teammate", "manager", "admin"])
@pytest.mark.parametrize(
    "fields",
    [
        {"env": ENV},
        {"name": f"train --token {TOKEN}", "command": f"export HF_TOKEN={TOKEN}\nsleep 9999"},
        {"command": "#!/bin/sh\nsleep 9999", "batch": {"system": "slurm", "arguments": ["--password", TOKEN[3:]]}},
    ],
)
def test_no_one_else_reads_it(lab, fields, user):
    job_id = lab.submit(**fields)
    lab.post("/templates", {"name": "ours", "shared": True, "job": job_body(**fields)})
    assert TOKEN[3:] not in everything_about(lab, job_id, user)
    lab.run_until(job_id, "running")
    assert TOKEN[3:] not in everything_about(lab, job_id, user)
    assert TOKEN[3:] not in lab.post("/jobs/cancel", {"ids": [job_id]}, "manager").text


def test_a_name_that_is_cut_from_the_command_keeps_no_part_of_it(lab):
    command = "git clone https://ada:correct-horse-battery@example.com/code.git"
    job_id = lab.submit(name=command[:40], command=command)
    assert lab.job(job_id)["name"] == "git clone https://ada:[hidden credential]"
    assert "horse" not in everything_about(lab, job_id, "teammate")


def test_a_failures_cause_is_masked_like_the_log(lab):
    job_id, program = helpers.start(lab, env=ENV)
    program.ending = Outcome(1, message=f"401 for {TOKEN}")
    job = lab.run_until(job_id, "failed")
    assert job["reasons"][0]["details"]["cause"] == f"401 for {'*' * len(TOKEN)}"
    assert TOKEN not in everything_about(lab, job_id, "teammate")


def test_a_job_has_at_most_a_hundred(lab):
    reply = lab.post("/jobs", job_body(env={f"TOKEN_{number}": TOKEN for number in range(101)}))
    assert [error["field"] for error in reply.json()["errors"]] == ["env"]


def test_a_teammate_reads_the_other_variables(lab):
    job_id = lab.submit(env=ENV)
    assert lab.get(f"/jobs/{job_id}", "teammate").json()["env"] == {**ENV, "HF_TOKEN": "[hidden credential]"}
    assert "MAX_TOKENS=512" in browser(lab, "teammate").get(f"/jobs/{job_id}").text


def test_the_owners_clone_has_it_and_a_teammates_says_that_it_is_left_out(lab):
    job_id = lab.submit(env=ENV)
    own, theirs = (lab.post(f"/jobs/{job_id}/clone", {}, user).json() for user in ("owner", "teammate"))

    assert (own["env"], theirs["env"]) == (ENV, READABLE)
    notes = {note["code"]: note["message"] for note in theirs["forecast"]["notes"]}
    assert "left out: HF_TOKEN" in notes["variables_left_out"]
    assert "left out: HF_TOKEN" in browser(lab, "teammate").get(f"/jobs/{job_id}/clone").text
    assert TOKEN in browser(lab, "owner").get(f"/jobs/{job_id}/clone").text


def test_a_shared_template_has_it_only_for_its_author(lab, capsys):
    path = (
        f"/templates/{lab.post('/templates', {'name': 'ours', 'shared': True, 'job': job_body(env=ENV)}).json()['id']}"
    )
    own, theirs = lab.get(path).json(), lab.get(path, "teammate").json()

    assert (own["job"]["env"], own["leftOut"]) == (ENV, [])
    assert (theirs["job"]["env"], theirs["leftOut"]) == (READABLE, ["HF_TOKEN"])
    assert "left out: HF_TOKEN" in browser(lab, "teammate").get(path).text
    assert TOKEN not in database_text(capsys)


def test_a_copy_never_runs_with_the_placeholder(lab):
    job_id = lab.submit(env=ENV, command=f"hf auth login --token {TOKEN}")
    seen = lab.get(f"/jobs/{job_id}", "teammate").json()

    for reply, field in (
        (lab.post(f"/jobs/{job_id}/clone", {}, "teammate"), "command"),
        (lab.post("/jobs", job_body(env=seen["env"]), "teammate"), "env.HF_TOKEN"),
    ):
        assert [error["field"] for error in reply.json()["errors"]] == [field]
    assert lab.post(f"/jobs/{job_id}/clone", {"command": "true"}, "teammate").status_code == 201


def test_a_correction_of_an_array_is_encrypted_and_an_equal_one_changes_nothing(lab, capsys):
    first = lab.enqueue(arrayIndices="0-2")
    for _twice in range(2):
        lab.client().patch(f"/api/v1/jobs/{first}", {"env": ENV})

    last = lab.get(f"/jobs/{first + 2}").json()
    assert (last["env"], [event["code"] for event in last["events"]]) == (ENV, ["submitted", "corrected"])
    assert TOKEN not in database_text(capsys)


def test_a_proxys_password_reaches_git_and_a_git_secret_may_share_a_variables_name(lab):
    lab.client().put("/api/v1/secrets/GIT_TOKEN", {"value": "for the clone"})
    env, seen = {"https_proxy": "http://ada:hunter22@proxy:3128", "GIT_TOKEN": "for the job"}, []
    lab.runtime.start = lambda launch: seen.append(launch.env) or Scripted(launch, seconds=0)
    lab.run_until(lab.submit(env=env, gitRepository="https://example.com/a.git", gitSecret="GIT_TOKEN"), "succeeded")

    git, main = seen
    assert (git["https_proxy"], git["BERTH_GIT_SECRET"]) == (env["https_proxy"], "for the clone")
    assert main["GIT_TOKEN"] == "for the job"
    assert "hunter22" not in json.dumps(Attempt.objects.get().manifest)


def test_under_a_lost_key_the_job_fails_and_names_the_variable(lab, settings):
    job_id = lab.submit(env=ENV)
    settings.SECRET_KEY = "another key"
    job = lab.run_until(job_id, "failed")
    assert codes(job) == ["secret_unavailable"]
    assert "variable HF_TOKEN" in job["reasons"][0]["message"]


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_the_upgrade_makes_stored_credentials_private_and_their_jobs_go_on(lab, monkeypatch, capsys):
    lab.client().put("/api/v1/secrets/WANDB", {"value": "the first value"})
    with monkeypatch.context() as as_released:
        as_released.setattr("jobs.credentials.is_credential", lambda name, value: False)
        running, program = helpers.start(lab, env=ENV, secrets=["WANDB"])
        lab.load(node("b"))
        unsent = lab.submit(env=ENV)
        lab.work("admit")
        queued = lab.submit(env=ENV)
        lab.post("/templates", {"name": "ours", "shared": True, "job": job_body(env=ENV)})
    Job.objects.filter(pk=queued).update(name=f"train --token {TOKEN}")
    program.say(f"{TOKEN} and the first value".encode())
    assert TOKEN in everything_about(lab, queued, "teammate")

    try:
        MigrationExecutor(connection).migrate([("jobs", "0008_disk_and_failed_nodes")])
    finally:
        migrate_if_needed()

    assert TOKEN not in database_text(capsys)
    assert [lab.get(f"/jobs/{pk}").json()["env"] for pk in (running, unsent, queued)] == [ENV] * 3
    assert lab.get("/templates").json()["results"][0]["job"]["env"] == ENV
    lab.client().delete("/api/v1/secrets/WANDB")
    seen = environments(lab)
    lab.run_until(queued, "running")
    assert [each["HF_TOKEN"] for each in seen] == [TOKEN, TOKEN]
    assert helpers.page(lab, running)["text"] == f"{'*' * len(TOKEN)} and {'*' * 15}\n"
