"""Berth in the test's own process, beside a cluster. Background work runs only when the test asks."""

import time
from contextlib import contextmanager, suppress
from datetime import timedelta

import time_machine
from django.utils import timezone
from rest_framework.test import APIClient

from accounts.models import Membership, Project, Role, User
from accounts.tokens import token_create
from jobs.manifests.names import HELPER_CONTAINER, USER_ID_CONTAINER
from jobs.models import Job
from quotas.models import MemberQuota, ProjectCluster, ProjectQuota
from resources.collector.poller import collect
from resources.models import Cluster, DeviceType, Inventory
from runner.registry import TASKS, periodic_tasks
from sandbox import ApiError, FakeRuntime, Sandbox, Scripted
from tests.support import chart

VOLCANO_JOBS = "/apis/batch.volcano.sh/v1alpha1/jobs"
QUEUES = "/apis/scheduling.volcano.sh/v1beta1/queues"


class SwitchableRuntime:
    """Pretends, until a test sets `start` to something else. Containers that prepare a pod always succeed at once."""

    def __init__(self):
        self.start = FakeRuntime().start

    @property
    def start(self):
        return lambda launch: Scripted(launch, seconds=0) if prepares_pod(launch) else self._start(launch)

    @start.setter
    def start(self, start):
        self._start = start


def prepares_pod(launch):
    return launch.container["name"] in (HELPER_CONTAINER, USER_ID_CONTAINER)


class Lab:
    """The cast: `owner` and `teammate` are members of the project `vision`, and `manager` manages it.

    `outsider` is in `speech`, and `admin` is an administrator in no project.
    """

    def __init__(self, kubeconfig, api, controllers, runtime):
        self.api, self.controllers, self.runtime = api, controllers, runtime
        self.cluster = Cluster.objects.create(name="main", kubeconfig=str(kubeconfig))
        self.project = self.add_project("vision", owner=Role.MEMBER, teammate=Role.MEMBER, manager=Role.MANAGER)
        self.add_project("speech", outsider=Role.MEMBER)
        User.objects.create_superuser("admin")
        self._tokens = {}

    @classmethod
    @contextmanager
    def on_sandbox(cls, folder):
        runtime = SwitchableRuntime()
        with Sandbox(folder / "sandbox", threads=False, runtime=runtime) as box:
            yield cls(box.kubeconfig, box.api, box.controllers, runtime)

    @classmethod
    @contextmanager
    def on_control_plane(cls, plane):
        """Berth has the chart's service account. `api` and the stand-ins may do anything."""
        runtime = SwitchableRuntime()
        try:
            with plane.fake_controllers(runtime=runtime, threads=False) as controllers:
                yield cls(chart.account_in(plane), plane.api, controllers, runtime)
        finally:
            for collection in (VOLCANO_JOBS, "/api/v1/pods", "/api/v1/resourcequotas"):
                for item in plane.api.list(collection):
                    with suppress(ApiError):
                        plane.api.delete(object_path(item), {"gracePeriodSeconds": 0})
            for item in plane.api.list(f"{QUEUES}?labelSelector=berth/installation"):  # With that test's limits.
                plane.api.delete(f"{QUEUES}/{item['metadata']['name']}")
            for item in plane.api.list("/api/v1/nodes"):
                plane.api.delete(f"/api/v1/nodes/{item['metadata']['name']}")

    def add_project(self, name, **members):
        project = Project.objects.create(name=name)
        ProjectCluster.objects.create(project=project, cluster=self.cluster)
        for username, role in members.items():
            Membership.objects.create(project=project, user=User.objects.get_or_create(username=username)[0], role=role)
        return project

    def load(self, *items, rule=None, limit=64):
        """Add nodes and pods, collect them, and open every device type to `vision`."""
        self.api.load(list(items))
        self.collect()
        if rule:
            DeviceType.objects.update(rule=rule)
        for device_type in DeviceType.objects.all():
            ProjectQuota.objects.get_or_create(
                project=self.project, device_type=device_type, defaults={"devices": limit}
            )

    def set_quota(self, devices, *, user=None, device_type="T4", project="vision"):
        named = DeviceType.objects.get(name=device_type)
        if user:
            member = Membership.objects.get(project__name=project, user__username=user)
            MemberQuota.objects.update_or_create(membership=member, device_type=named, defaults={"devices": devices})
        else:
            owner = Project.objects.get(name=project)
            ProjectQuota.objects.update_or_create(project=owner, device_type=named, defaults={"devices": devices})

    def set_cluster(self, **fields):
        Cluster.objects.filter(pk=self.cluster.pk).update(**fields)
        self.cluster.refresh_from_db()

    def user(self, name="owner"):
        return User.objects.get(username=name)

    def client(self, user="owner"):
        if user not in self._tokens:
            self._tokens[user] = token_create(user=self.user(user))[1]
        return APIClient(headers={"Authorization": f"Bearer {self._tokens[user]}"})

    def forget_tokens(self):
        """Clients get new ones."""
        self._tokens.clear()

    def get(self, path, user="owner", **query):
        return self.client(user).get(f"/api/v1{path}", query)

    def post(self, path, body=None, user="owner", **headers):
        return self.client(user).post(f"/api/v1{path}", body, headers=headers)

    def forecast(self, devices, nodes=1, *, user="owner", **fields):
        reply = self.post("/forecast", job_body(devices, nodes, **fields), user)
        assert reply.status_code == 200, reply.json()
        return reply.json()

    def submit(self, devices=1, nodes=1, *, user="owner", **fields):
        reply = self.post("/jobs", job_body(devices, nodes, **fields), user)
        assert reply.status_code == 201, reply.json()
        return reply.json()["id"]

    def job(self, job_id):
        return self.get(f"/jobs/{job_id}", "admin").json()

    def states(self, *job_ids):
        return [Job.objects.get(pk=job_id).state for job_id in job_ids]

    def volcano_jobs(self):
        return {int(job["metadata"]["labels"]["berth/job-id"]): job for job in self.api.list(VOLCANO_JOBS)}

    def pods(self, job_id):
        pods = self.api.list(f"/api/v1/pods?labelSelector=berth/job-id%3D{job_id}")
        return sorted(pods, key=lambda pod: pod["metadata"]["name"])

    def collect(self):
        collect(self.cluster)

    def work(self, *duties):
        """Berth's background work alone, by default all but the slow timers'; the cluster stands still."""
        for name in duties or [task for task in periodic_tasks() if TASKS[task].period < 30]:
            TASKS[name].function(self.cluster)

    def step(self, times=1):
        for _ in range(times):
            self.work()
            self.controllers.settle()

    def run_until(self, job_id, *states):
        deadline = time.monotonic() + 30
        while self.states(job_id)[0] not in states:
            assert time.monotonic() < deadline, f"not {states}: {self.job(job_id)}"
            self.step()
        return self.job(job_id)

    def start(self, devices=1, nodes=1, **fields):
        """Submit a job and see it running."""
        job_id = self.submit(devices, nodes, **fields)
        self.run_until(job_id, "running")
        return job_id


@contextmanager
def watched(lab):
    """As if watches followed the cluster. They stir nothing."""
    inventory = Inventory.objects.filter(cluster=lab.cluster)
    inventory.update(watched_until=timezone.now() + timedelta(days=1))
    yield
    inventory.update(watched_until=None)


def later(seconds):
    return time_machine.travel(timezone.now() + timedelta(seconds=seconds))


def job_body(devices=1, nodes=1, **fields):
    basics = {"project": "vision", "name": "test", "deviceType": "T4", "image": "busybox", "command": "sleep 86400"}
    return {**basics, "nodes": nodes, "devicesPerNode": devices, **fields}


def codes(reply):
    return [reason["code"] for reason in reply["reasons"]]


def object_path(item):
    """The API path of a pod, a ResourceQuota or a Volcano Job."""
    core = "/api/v1", "pods" if "containers" in item["spec"] else "resourcequotas"
    group, plural = ("/apis/batch.volcano.sh/v1alpha1", "jobs") if "tasks" in item["spec"] else core
    return f"{group}/namespaces/{item['metadata']['namespace']}/{plural}/{item['metadata']['name']}"
