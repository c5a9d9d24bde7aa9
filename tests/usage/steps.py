import csv
import io
from datetime import datetime

from django.test import Client

from accounts.models import Project
from quotas.models import Allocation
from resources.models import DeviceType
from tests.support.lab import later
from usage.sampling import sample


def at(text):
    return datetime.fromisoformat(f"{text}+00:00") if isinstance(text, str) else text


def held(lab, opened, closed, devices=1, *, user="owner", project="vision", **fields):
    return Allocation.objects.create(
        cluster=lab.cluster,
        project=Project.objects.get(name=project),
        user=lab.user(user),
        device_type=DeviceType.objects.get(name="T4"),
        milli_devices=round(devices * 1000),
        cpu_millis=4000,
        memory_bytes=2**30,
        opened_at=at(opened),
        closed_at=at(closed),
        **fields,
    )


def sample_at(lab, *minutes):
    """Runs the sample task that many minutes from now."""
    for each in minutes:
        with later(60 * each):
            lab.collect()
            sample(lab.cluster)


def results(lab, report, user="owner", **query):
    reply = lab.get(f"/usage/{report}", user, **query)
    assert reply.status_code == 200, reply.content
    return reply.json()["results"]


def csv_rows(reply):
    assert reply["Content-Type"] == "text/csv"
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"))))


def open_client(lab, user="owner"):
    client = Client()
    client.force_login(lab.user(user))
    return client
