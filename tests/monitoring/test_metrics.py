import math
import re
import subprocess
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
import urllib3
import yaml
from django.conf import settings
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from core.tasks import Task
from jobs.models import Job
from jobs.restore.heartbeat import heartbeat_send
from runner.execution import run_task
from runner.registry import TASKS, periodic_tasks
from tests.support.cluster_objects import node, pod
from tests.support.lab import later
from tests.support.processes import ROOT, wait_until
from tests.support.query_cost import measure_cost
from tests.support.servers import Prometheus

EXAMPLES = ROOT / "deploy" / "prometheus"

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("metrics_token")]


def scrape():
    return Client().get("/metrics", headers={"Authorization": f"Bearer {settings.BERTH_METRICS_TOKEN}"}).text


def figures(name):
    """Returns a metric's values, keyed by its label other than `cluster`, if it has one."""
    samples = [each for family in text_string_to_metric_families(scrape()) for each in family.samples]
    return {
        next((value for label, value in each.labels.items() if label != "cluster"), ""): each.value
        for each in samples
        if each.name == f"berth_{name}"
    }


def test_the_queue_admissions_waits_and_ages(lab):
    assert figures("inventory_age_seconds") == {"": math.inf}
    lab.load(node("a"))
    first = lab.start(8)
    waiting, held = lab.submit(8), lab.submit(8)
    lab.submit(8, dependencies=[{"job": waiting, "after": "success"}])
    lab.post(f"/jobs/{held}/hold")
    with later(700):
        assert figures("queue_depth")["T4"] == 1
        assert figures("open_jobs") == {"queued": 3, "scheduling": 0, "starting": 0, "running": 1, "stopping": 0}
        assert figures("queue_oldest_wait_seconds")["T4"] >= 700
        assert figures("inventory_age_seconds")[""] >= 700
        lab.post(f"/jobs/{first}/cancel")
        lab.run_until(waiting, "running")
        assert figures("inventory_age_seconds")[""] < 700
    assert figures("admissions_total") == {"": 2}
    assert figures("jobs_finished_total") == {"succeeded": 0, "failed": 0, "cancelled": 1}
    buckets = figures("wait_seconds_bucket")
    assert (buckets["600.0"], buckets["1800.0"], buckets["+Inf"]) == (1, 2, 2)
    assert 700 <= figures("wait_seconds_sum")[""] < 1400
    assert figures("starts_now_forecasts_total") == {"right": 1, "waited": 0, "not_placed": 0}


def test_each_job_that_was_told_it_starts_now_is_judged_once(lab):
    lab.load(node("a"))
    late, abandoned, held, dropped = (lab.submit() for _ in range(4))
    lab.submit(arrayIndices="1-2")
    lab.post(f"/jobs/{held}/hold")
    lab.post(f"/jobs/{dropped}/cancel")
    with later(40):
        lab.post(f"/jobs/{abandoned}/cancel")
        lab.post(f"/jobs/{held}/release")
        lab.run_until(late, "running")
        assert figures("starts_now_forecasts_total") == {"right": 0, "waited": 3, "not_placed": 0}
        lab.post(f"/jobs/{lab.submit(8, arrayIndices='1-3')}/cancel")
        assert figures("jobs_finished_total")["cancelled"] == 5
        lab.work()
        unplaced = lab.submit(4)
        lab.work("admit")
        lab.api.load([pod("stranger", "a", gpu=1)])
        lab.step()
    with later(200):
        lab.run_until(unplaced, "queued")
        lab.post(f"/jobs/{unplaced}/cancel")
    assert figures("starts_now_forecasts_total") == {"right": 0, "waited": 3, "not_placed": 1}


def test_a_task_counts_as_run_only_if_it_did_not_fail(lab, monkeypatch):
    monkeypatch.setitem(TASKS, Task.TRACK, replace(TASKS[Task.TRACK], function=lambda cluster: 1 / 0))
    heartbeat_send(lab.cluster)
    run_task(Task.ADMIT, lab.cluster.pk)
    with pytest.raises(ZeroDivisionError):
        run_task(Task.TRACK, lab.cluster.pk)
    with later(400):
        ages = figures("duty_age_seconds")
    assert (ages.keys(), ages["track"]) == (set(periodic_tasks()), math.inf)
    assert 400 <= ages["admit"] < 800


def test_finished_jobs_add_no_work_and_no_series(lab):
    def finish(count):
        # They are stored as finished: jobs that were just queued stay in that index until InnoDB purges them.
        Job.objects.bulk_create(Job(**columns, state="succeeded") for _ in range(count))
        return measure_cost(scrape), scrape().count("\n")

    lab.load(node("a"))
    lab.submit()
    columns = Job.objects.values("project_id", "user_id", "cluster_id", "device_type_id", "kind").get()
    columns |= {"nodes": 1, "devices_per_node": 1}
    (few, lines), (many, lines_after) = finish(200), finish(300)
    assert (many.queries, lines_after) == (few.queries, lines)
    assert many.steps <= few.steps + 5


@pytest.mark.prometheus
def test_the_example_alerts_pass_their_tests_and_name_metrics_that_exist(lab):
    for arguments in (["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run(["promtool", *arguments], cwd=EXAMPLES, check=True)
    lab.load(node("a"))
    subprocess.run(["promtool", "check", "metrics"], input=scrape(), text=True, check=True)
    named = set(re.findall(r"berth_(\w+)", (EXAMPLES / "alerts.yml").read_text()))
    assert named
    assert [name for name in named if not figures(name)] == []


@pytest.mark.prometheus
def test_prometheus_scrapes_with_the_example_configuration(lab, live_server, metrics_token, tmp_path):
    lab.load(node("a"))
    lab.start()
    (tmp_path / "token").write_text(f"{metrics_token}\n")
    (config,) = yaml.safe_load((EXAMPLES / "scrape.yml").read_text())["scrape_configs"]
    config["authorization"]["credentials_file"] = str(tmp_path / "token")
    config |= {"scrape_interval": "2s", "static_configs": [{"targets": [urlsplit(live_server.url).netloc]}]}
    with Prometheus([config]) as server:

        def values(query):
            reply = urllib3.request("GET", f"{server.url}/api/v1/query", fields={"query": query})
            return [each["value"][1] for each in reply.json()["data"]["result"]]

        assert wait_until(lambda: values('up{job="berth"} == 1'), 60)
        assert values('berth_open_jobs{cluster="main", state="running"}') == ["1"]
        assert values("berth_wait_seconds_count") == values("berth_admissions_total") == ["1"]
        assert 0 < float(*values('berth_duty_age_seconds{duty="admit"}')) < 120
