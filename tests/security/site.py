"""A site with a row of every kind, that reaches nothing outside the test's process."""

import io
import itertools
import socket
import tarfile
from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from accounts.models import FailedSignIn, Membership
from accounts.secrets import secret_set
from accounts.tokens import token_create
from filestore.entries import Entry
from filestore.models import TreeKind
from filestore.packs import digest_of
from filestore.snapshots import chunks_upload
from filestore.writing import TreeWriter
from jobs.models import Application, Image, Job, JobImpact, ProjectPolicy, Volume
from kube import client as kube_client
from kube.errors import Unavailable
from notices.models import Delivery
from quotas.models import MemberBudget, ProjectBudget
from resources.models import Cluster, Drain, FailingNode
from tests.cluster_limits.objects import queue
from tests.filestore.helpers import entries_for
from tests.support.cluster_objects import node
from tests.support.lab import job_body
from usage.models import Prometheus

PRIVATE = "only-for-vision"  # This text marks what nobody outside the project may see.
NOWHERE = "http://receiver.invalid/"
JOB = job_body(name=PRIVATE)
ARCHIVE = tarfile.TarInfo("train.py").tobuf() + bytes(1024)
RESERVATION = {"name": "repair", "cluster": "main", "purpose": "maintenance", "nodes": ["n2"]}
WEBHOOK = {"name": "chat", "url": NOWHERE}
RAISE = {"user": "owner", "deviceType": "T4", "amount": 1, "reason": PRIVATE}
RAISE["endsAt"] = (timezone.now() + timedelta(days=30)).isoformat()


class Site:
    """Personal rows belong to `owner`. The project `speech` has the same device type as `vision`."""

    def __init__(self, lab):
        self.lab = lab
        lab.load(node("n1"), node("n2"), queue("guaranteed", guarantee={"cpu": "1"}))
        lab.set_quota(8, project="speech")
        lab.set_quota(8, user="owner")
        running_job, self.stopping_job = lab.start(name=PRIVATE), lab.start(name=PRIVATE)
        lab.collect()
        lab.post(f"/jobs/{self.stopping_job}/cancel")
        self.queued_job = lab.submit(8, name=PRIVATE, timeLimitSeconds=7200)
        secret_set(user=lab.user(), name="KEY", value="value")
        FailedSignIn.objects.create(username="owner", ip_address="192.0.2.1", failures_since_start=1)
        ProjectPolicy.objects.create(project=lab.project)
        Volume.objects.create(project=lab.project, name="data", claim="data", mount_path="/data")
        Image.objects.create(reference="busybox")
        Application.objects.create(name="jupyter", image="busybox")
        counts = dict.fromkeys(("idle_devices", "waiting_jobs", "other_jobs", "unlimited_jobs", "starting_jobs"), 1)
        JobImpact.objects.create(job_id=running_job, device_type="T4", score=1, **counts)
        Prometheus.objects.create(cluster=lab.cluster, url=NOWHERE)
        member, budget = Membership.objects.get(user=lab.user()), {"hours": 10_000, "period": "year"}
        ProjectBudget.objects.create(project=lab.project, **budget)
        MemberBudget.objects.create(membership=member, **budget)
        Drain.objects.create(cluster=lab.cluster, node="n1", reason="Fans")
        FailingNode.objects.create(cluster=lab.cluster, node="gone")
        webhook = self._create("/webhooks", WEBHOOK, "admin")
        self._by_collection = {
            "jobs": self.queued_job,
            "tokens": token_create(user=lab.user(), name=PRIVATE)[0].pk,
            "templates": self._create("/templates", {"name": PRIVATE, "job": JOB, "shared": True}),
            "reservations": self._create("/reservations", RESERVATION, "admin"),
            "raises": self._create("/projects/vision/raises", RAISE, "manager"),
            "requests": self._create("/projects/vision/requests", {"hours": 1, "reason": PRIVATE}),
            "webhooks": webhook,
            "deliveries": Delivery.objects.create(webhook_id=webhook, event="job.failed", body="{}", state="failed").pk,
            "snapshots": _snapshot(lab),
            "volumes": "data",
            "secrets": "KEY",
            "types": "T4",
            "nodes": "n1",
            "site": "users",
        }

    def valid_input(self, method, route):
        """Returns a body, or for GET a query, that the route accepts from someone who may send it."""
        form = JOB | {"kind": "regular", "key": "k", "seenVerdict": "will_queue"}
        return {
            "PUT /api/v1/secrets/{name}": {"value": "new"},
            "POST /api/v1/quotas/import": {"file": _file("project,user,deviceType,limit\nvision,,T4,9\n")},
            "PUT /api/v1/site": {"users": [{"name": "newcomer"}]},
            "PATCH /api/v1/site/{section}/{name}": {"name": "renamed"},
            "PATCH /api/v1/projects/{project}/members/{user}": {"quotas": {"T4": 4}},
            "POST /api/v1/projects/{project}/members": {"user": "outsider"},
            "POST /api/v1/projects/{project}/member-import": {"file": _file("user\noutsider\n")},
            "PUT /api/v1/projects/{project}/budget": {"hours": 9000, "period": "year"},
            "PUT /api/v1/projects/{project}/members/{user}/budget": {"hours": 9000, "period": "year"},
            "POST /api/v1/projects/{project}/requests": {"hours": 1},
            "PUT /api/v1/nodes/{node}/drain": {"reason": "Cables"},
            "POST /api/v1/jobs/hold": {"ids": [self.queued_job]},
            "POST /api/v1/jobs/release": {"ids": [self.queued_job]},
            "POST /members": {"user": "outsider"},
            "POST /ask": {"hours": 1},
            "POST /cluster/{cluster}/nodes/{name}/drain": {"reason": "Cables"},
            "POST /api/v1/projects/{project}/raises": RAISE,
            "GET /api/v1/device-types/match": {"name": "unknown"},
            "GET /api/v1/choices": {"project": "vision", "deviceType": "T4"},
            "GET /api/v1/cluster-map/{cluster}/types/{type}/groups": {"label": "kubernetes.io/hostname"},
            "POST /api/v1/forecast": JOB,
            "POST /api/v1/manifest": JOB,
            "POST /api/v1/scripts/parse": {"script": "#SBATCH --gpus=1\ntrue"},
            "POST /api/v1/job-files/parse": {"file": _file("name: train")},
            "POST /api/v1/templates": {"name": "new", "job": JOB},
            "POST /api/v1/jobs": JOB,
            "POST /api/v1/jobs/cancel": {"ids": [self.queued_job]},
            "PATCH /api/v1/jobs/{id}": {"image": "alpine"},
            "POST /api/v1/jobs/{id}/priority": {"priority": 1},
            "POST /api/v1/jobs/{id}/time-limit": {"timeLimitSeconds": 3600},
            "POST /api/v1/jobs/{id}/extend": {"seconds": 60},
            "POST /api/v1/snapshots": {"project": "vision", "entries": entries_for({"a": PRIVATE.encode()})},
            "POST /api/v1/snapshots/missing": {"entries": entries_for({"a": PRIVATE.encode()})},
            "POST /api/v1/snapshots/archive": {"project": "vision", "chunks": [digest_of(ARCHIVE)]},
            "POST /api/v1/snapshots/selection": {"items": [{"path": "train.py"}]},
            "POST /api/v1/snapshots/chunks": {"chunk": b"\0\0\0\1x"},
            "GET /api/v1/snapshots/{id}/files/content": {"path": "train.py"},
            "GET /api/v1/snapshots/{id}/files/checksums": {"path": "train.py"},
            "POST /api/v1/snapshots/{id}/files/checksums": {"names": ["train.py"]},
            "POST /api/v1/snapshots/{id}/files/archive": {"names": ["train.py"]},
            "POST /api/v1/reservations": RESERVATION | {"name": "new", "nodes": ["n1"]},
            "POST /api/v1/webhooks": WEBHOOK | {"name": "new"},
            "PUT /api/v1/usage/prometheus/{cluster}": {"url": NOWHERE},
            "POST /new": form,
            "POST /new/preview": form,
            "POST /new/yaml": form,
            "POST /new/import": {"script": "#SBATCH --gpus=1\ntrue"},
            "POST /templates/save": form | {"templateName": "new"},
            "POST /jobs/cancel": {"ids": [self.queued_job]},
            "POST /jobs/{id}/priority": {"priority": 1},
            "POST /jobs/{id}/time-limit": {"timeLimit": "1h"},
            "POST /jobs/{id}/correct": {"image": "alpine", "command": "true"},
            "POST /quotas": {"user": "owner", "quotas.T4": 9},
            "POST /secrets": {"name": "NEW", "value": "new"},
            "POST /notices": {"email": "someone@example.com", "language": "en"},
        }.get(f"{method} {route}", {})

    def _create(self, path, body, user="owner"):
        reply = self.lab.post(path, body, user)
        assert reply.status_code == 201, reply.json()
        return reply.json()["id"]

    def parameters(self, route):
        """Returns an existing value for each `{name}` in a route."""
        by_name = {"project": "vision", "user": "owner", "cluster": "main", "name": "outsider", "port": 8888}
        parts = route.split("/")
        return {
            part[1:-1]: self._by_collection.get(before) or by_name.get(part[1:-1], "unknown")
            for before, part in itertools.pairwise(parts)
            if part.startswith("{")
        }


def _snapshot(lab):
    writer = TreeWriter(user=lab.user(), project=lab.project, kind=TreeKind.CODE)
    writer.add(Entry("train.py", size=len(PRIVATE)), io.BytesIO(PRIVATE.encode()))
    chunks_upload(user=lab.user(), chunks=[ARCHIVE])
    return writer.save(name=PRIVATE).pk


def _file(text):
    return SimpleUploadedFile("upload", text.encode())


@contextmanager
def no_network():
    """Blocks DNS look-ups, connections and the loading of kubeconfigs. Yields the kubeconfigs that were asked for."""
    wanted = []

    def unreachable(*arguments, **options):
        raise ConnectionRefusedError("The test allows no connection.")

    def unloadable(kubeconfig):
        wanted.append(kubeconfig)
        raise Unavailable("the test loads no kubeconfig")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", unreachable)
        patch.setattr(socket.socket, "connect", unreachable)
        patch.setattr(socket.socket, "connect_ex", unreachable)
        patch.setattr(kube_client, "credentials_version", unloadable)  # This is the first step of every `connect`.
        yield wanted


@contextmanager
def rolled_back():
    """Yields a list of the statements that write, and takes them back afterwards."""
    writes = []

    def note(execute, sql, params, many, context):
        if sql.startswith(("INSERT", "UPDATE", "DELETE")):
            writes.append(sql)
        return execute(sql, params, many, context)

    with transaction.atomic():
        with connection.execute_wrapper(note):
            yield writes
        transaction.set_rollback(True)
    if writes:  # The process's caches follow writes, not rollbacks.
        Cluster.objects.update(name=F("name"))
        Job.objects.update(name=F("name"))
