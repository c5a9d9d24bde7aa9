from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support.cluster_objects import node

NIGHTS = {"weekdays": ["mon", "tue", "wed"], "startTime": "20:00", "endTime": "08:00", "timeZone": "Asia/Shanghai"}


def in_hours(hours):
    return (timezone.now() + timedelta(hours=hours)).isoformat()


def body(**fields):
    """Reserves n1 for `vision`, unless told otherwise."""
    nodes = {} if "count" in fields else {"nodes": ["n1"]}
    purpose = {} if "purpose" in fields else {"purpose": "project", "project": "vision"}
    return {"name": "deadline", "cluster": "main", **purpose, **nodes, **fields}


def reserve(lab, **fields):
    reply = lab.post("/reservations", body(**fields), "admin")
    assert reply.status_code == 201, reply.json()
    return reply.json()


def change(lab, reservation, user="admin", **fields):
    return lab.client(user).patch(f"/api/v1/reservations/{reservation['id']}", fields)


@pytest.fixture
def site(lab):
    """T4 (n1, n2) is open to both projects, and A100 (big) to `vision` alone."""
    lab.load(node("n1"), node("n2"), node("big", pool="A100"))
    lab.set_quota(64, project="speech")
    return lab
