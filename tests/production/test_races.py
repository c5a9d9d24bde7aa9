"""Twenty clients race through two web processes on MariaDB, while the scheduler runs."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from threading import Barrier

import pytest
import urllib3

from sandbox import Sandbox
from tests.support.cluster_objects import GPU, node, pod
from tests.support.lab import job_body
from tests.support.processes import COMPOSE, Service, run, site_environment, wait_until
from tests.support.servers import HOST

pytestmark = [pytest.mark.mariadb, pytest.mark.redis]

NODES, DEVICES, QUOTA = 4, 8, 20
PROJECTS = {f"user{number}": ("vision", "speech")[number // 10] for number in range(20)}


class Site:
    def __init__(self, ports, tokens, database):
        self._ports, self._tokens, self._database = ports, tokens, database

    def call(self, user, method, path, body=None):
        url = f"http://{HOST}:{self._ports[int(user[4:]) % 2]}/api/v1{path}"
        headers = {"Authorization": f"Bearer {self._tokens[user]}"}
        reply = urllib3.request(method, url, json=body, headers=headers, timeout=120, retries=False)
        assert reply.status < 300 or reply.json()["code"] == "would_queue", reply.data
        return reply.json()

    def read(self, job):
        return self.call(job["user"], "GET", f"/jobs/{job['id']}")

    def race(self, rng):
        """Returns the jobs that were accepted. A quarter of the clients decline to queue."""
        barrier = Barrier(len(PROJECTS))

        def submit(user, devices, hours, may_queue):
            body = job_body(devices, project=PROJECTS[user], timeLimitSeconds=hours * 3600)
            barrier.wait()
            job = self.call(user, "POST", f"/jobs?mayQueue={may_queue}", body)
            assert may_queue or job.get("state") != "queued"
            return job

        wishes = [(user, rng.choice([1, 2, 4, 8]), rng.randint(1, 4), rng.random() > 0.25) for user in PROJECTS]
        with ThreadPoolExecutor(len(wishes)) as pool:
            return [job for job in pool.map(submit, *zip(*wishes, strict=True)) if "id" in job]

    def bookings(self):
        return [json.loads(booking) for (booking,) in self._database.rows("SELECT booking FROM jobs_startpromise")]


@pytest.fixture
def site(tmp_path, mariadb_server, redis_server):
    environment = site_environment(tmp_path / "home", mariadb_server, redis_server)
    with ExitStack() as cleanup:
        box = cleanup.enter_context(Sandbox(tmp_path / "sandbox"))
        box.api.load([*(node(f"n{number}") for number in range(NODES)), node("v", pool="V100"), pod("p", "v", gpu=8)])
        run(COMPOSE["migrate"]["command"], environment)
        projects = [
            {
                "name": name,
                "cluster": "main",
                "quotas": {"T4": QUOTA, "V100": 8},
                "members": [{"user": user} for user, project in PROJECTS.items() if project == name],
            }
            for name in sorted(set(PROJECTS.values()))
        ]
        types = [
            {"name": name, "resource": GPU, "kind": "gpu", "nodeSelector": {"gpuType": name}} for name in ("T4", "V100")
        ]
        document = {
            "clusters": [{"name": "main", "kubeconfig": str(box.kubeconfig)}],
            "deviceTypes": types,
            "projects": projects,
        }
        run(["berth-admin", "apply", "-"], environment, json.dumps(document))
        tokens = dict(zip(PROJECTS, run(["berth-admin", "token", *PROJECTS], environment).split(), strict=True))
        commands = {"with-tasks": ["berth-admin", "serve", "--port=8000"], "web-only": None}
        webs = [cleanup.enter_context(Service("web", name, environment, tmp_path, it)) for name, it in commands.items()]
        for web in webs:
            web.await_health()
        yield Site([web.port for web in webs], tokens, mariadb_server)


def check_round(site, rng):
    def is_empty(user):
        return site.call(user, "POST", "/forecast", job_body(8, 2, project=PROJECTS[user]))["verdict"] == "starts_now"

    assert wait_until(lambda: all(map(is_empty, ["user0", "user11"])), 120)
    jobs = site.race(rng)
    starting = [job for job in jobs if job["forecast"]["verdict"] == "starts_now"]
    assert 0 < len(starting) < len(jobs)
    assert all(job["attempts"] for job in starting)
    assert wait_until(lambda: all(site.read(job)["state"] == "running" for job in starting), 120, pause=0.5)

    now = [site.read(job) for job in jobs]
    admitted = [job for job in now if job["state"] != "queued"]
    assert {len(job["attempts"]) for job in admitted} == {1}
    by_node, by_project = Counter(), Counter()
    for job in admitted:
        by_node[job["attempts"][0]["plannedNodes"][0]] += job["devicesPerNode"]
        by_project[job["project"]] += job["devicesPerNode"]
    assert max(by_node.values()) <= DEVICES
    assert max(by_project.values()) <= QUOTA

    for told, job in zip(jobs, now, strict=True):
        assert "promise_broken" not in [event["code"] for event in job["events"]]
        if job["state"] == "queued":
            assert job["latestStart"] <= told["latestStart"]
    check_bookings(site.bookings())

    for job in sorted(now, key=lambda job: job["state"] != "queued"):
        site.call(job["user"], "POST", f"/jobs/{job['id']}/cancel")
    assert wait_until(lambda: all(site.read(job)["state"] == "cancelled" for job in now), 120, pause=0.5)


def check_bookings(bookings):
    """No two promises are for the same devices or the same quota."""
    assert len(bookings) > 1
    for moment in {each["start"] for each in bookings}:
        by_node, by_project = Counter(), Counter()
        for each in bookings:
            for planned in each["placement"]["pods"] if each["start"] <= moment < each["end"] else ():
                by_node[planned["node"]] += planned["needs"][GPU]
                by_project[each["owner"][0]] += planned["needs"][GPU]
        assert max(by_node.values()) <= DEVICES
        assert max(by_project.values()) <= QUOTA


def test_no_verdict_is_false_and_no_room_is_promised_twice(site):
    check = partial(check_round, site, random.Random(1))
    check()
    check()
    # With so many jobs waiting for another type, the web processes answer from a plan that lags.
    site.call("user0", "POST", "/jobs", job_body(8, deviceType="V100", arrayIndices="1-500"))
    check()
    check()
