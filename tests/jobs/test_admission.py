import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from jobs.models import Attempt, Job
from quotas.models import Allocation
from tests.support.cluster_objects import GPU, node
from tests.support.lab import codes, job_body


def at_once(*actions):
    barrier = threading.Barrier(len(actions))

    def run(action):
        barrier.wait()
        try:
            return action()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


def most_that_starts(lab):
    choices = lab.get("/choices", project="vision", deviceType="T4").json()["regular"]["choices"]
    return max(choice["devices"] for choice in choices if choice["verdict"] == "starts_now")


def test_a_job_is_counted_exactly_once_at_every_step(lab):
    lab.load(node("a"))
    job_id = lab.submit(3)
    seen = [most_that_starts(lab)]
    for _ in range(4):
        for step in ("admit", "track", lab.controllers.step, "collect"):
            step() if callable(step) else lab.work(step)
            seen.append(most_that_starts(lab))
    lab.run_until(job_id, "running")
    assert (set(seen), most_that_starts(lab)) == ({5}, 5)


def test_first_come_first_served_with_short_jobs_passing(lab):
    lab.load(node("a"))
    first, large = lab.submit(4, timeLimitSeconds=600), lab.submit(8)
    small, later = lab.submit(3, timeLimitSeconds=60), lab.submit(1)
    lab.run_until(small, "running")
    assert lab.states(first, large, later) == ["running", "queued", "queued"]
    assert (codes(lab.job(large)), sorted(lab.volcano_jobs())) == (["devices_busy"], [first, small])


def test_external_waiting_pod_groups_are_jobs_ahead(lab):
    lab.load(node("a"), node("b"), node("c"))
    groups = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups"
    lab.api.post(groups, {"metadata": {"name": "big"}, "spec": {"minMember": 3, "minResources": {GPU: "24"}}})
    lab.api.patch(f"{groups}/big/status", {"status": {"phase": "Inqueue"}})
    lab.collect()
    assert (lab.forecast(4)["verdict"], codes(lab.forecast(6))) == ("starts_now", ["jobs_ahead"])


@pytest.mark.django_db(transaction=True)
def test_schedulers_that_race_never_exceed_the_quota(lab):
    lab.load(node("a"), node("b"), limit=5)
    for _ in range(12):
        lab.enqueue()
    at_once(*[lambda: lab.work("admit")] * 6)
    assert (Allocation.objects.count(), Job.objects.filter(state="scheduling").count()) == (5, 5)


@pytest.mark.django_db(transaction=True)
def test_reconcilers_that_race_create_one_volcano_job(lab):
    lab.load(node("a"))
    lab.start()
    job_id = lab.submit()
    lab.work("admit")
    at_once(*[lambda: lab.work("track")] * 6)
    lab.run_until(job_id, "running")
    assert (Attempt.objects.get(job=job_id).uid, len(lab.pods(job_id))) == (
        lab.volcano_jobs()[job_id]["metadata"]["uid"],
        1,
    )


@pytest.mark.django_db(transaction=True)
def test_one_key_sent_many_times_at_once_is_one_job(lab):
    lab.load(node("a"))
    lab.client()
    replies = at_once(*[lambda: lab.post("/jobs", job_body(), **{"Idempotency-Key": "twice"})] * 6)
    assert {(reply.status_code, reply.json()["id"]) for reply in replies} == {(201, Job.objects.get().pk)}
