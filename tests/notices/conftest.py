from contextlib import ExitStack

import pytest
from django.db import transaction
from django.utils import timezone

from accounts.models import User
from jobs.lifecycle.notifications import notify_started
from jobs.lifecycle.transitions import Ending, jobs_finish
from jobs.models import Job
from tests.notices.receivers import HOST, MailServer, Receiver
from tests.support.cluster_objects import node


@pytest.fixture
def lab(lab):
    lab.load(node("a", 8), rule="flexible")
    for user in User.objects.all():
        User.objects.filter(pk=user.pk).update(email=f"{user.username}@example.com")
    return lab


@pytest.fixture
def mail(settings):
    with MailServer() as server:
        settings.BERTH_EMAIL_ON = True
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = HOST, server.port
        settings.EMAIL_USE_TLS = settings.EMAIL_USE_SSL = False
        settings.EMAIL_HOST_USER = settings.EMAIL_HOST_PASSWORD = ""
        yield server


@pytest.fixture
def listen(lab):
    """Starts a receiver, and has the administrator add its webhook."""
    with ExitStack() as stack:

        def add(**fields):
            receiver = stack.enter_context(Receiver())
            reply = lab.post("/webhooks", {"name": "chat", "url": receiver.url, **fields}, "admin")
            assert reply.status_code == 201, reply.json()
            receiver.id, receiver.secret = reply.json()["id"], reply.json()["secret"]
            return receiver

        yield add


@pytest.fixture
def hook(listen):
    return listen()


@transaction.atomic
def end(job_id, state="succeeded", *reasons):
    job = Job.objects.select_for_update().get(pk=job_id)
    jobs_finish(endings=[Ending(job, state, [each.as_json() for each in reasons])])
    return job_id


@transaction.atomic
def begin(job_id):
    Job.objects.filter(pk=job_id).update(state="running", started_at=timezone.now(), reasons=[])
    notify_started(Job.objects.get(pk=job_id))


def patch(lab, path, user="owner", **body):
    return lab.client(user).patch(f"/api/v1{path}", body)


def deliveries(lab, **query):
    """Returns the deliveries, oldest first."""
    return lab.get("/deliveries", "admin", **query).json()["results"][::-1]
