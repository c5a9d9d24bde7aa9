from datetime import timedelta

from django.utils import timezone
from rest_framework.test import APIClient

from accounts.models import Token
from core.idempotency.models import Receipt
from quotas.models import QuotaRaise
from tests.jobs.test_admission import at_once
from tests.support.cluster_objects import node
from tests.support.lab import later

KEY = {"Idempotency-Key": "k1"}


def test_a_key_grants_one_raise(transactional_db, lab):
    lab.load(node("a"))
    lab.client("admin")
    body = {"deviceType": "T4", "amount": 2, "endsAt": (timezone.now() + timedelta(days=1)).isoformat()}

    def post(**changes):
        return lab.post("/projects/vision/raises", body | changes, "admin", **KEY)

    assert post(amount=0).status_code == 400  # A refusal does not use the key up.
    first, second = at_once(post, post)
    assert (first.status_code, second.status_code, first.json()) == (201, 201, second.json())
    other = post(amount=3)
    assert (other.status_code, other.json()["code"]) == (422, "idempotency_key_reused")
    assert lab.post("/tokens", {}, "admin", **KEY).status_code == 422
    assert QuotaRaise.objects.count() == 1


def test_only_the_same_token_gets_a_secret_again(lab):
    secret = lab.post("/tokens", {}, **KEY).json()["token"]
    assert lab.post("/tokens", {}, **KEY).json()["token"] == secret
    assert Token.objects.count() == 2
    other = APIClient(headers={"Authorization": f"Bearer {secret}", **KEY})
    assert other.post("/api/v1/tokens", {}).json()["token"] != secret


def test_old_receipts_are_deleted(lab):
    lab.post("/tokens", {}, **KEY)
    with later(15 * 24 * 3600):
        lab.post("/tokens", {}, **{"Idempotency-Key": "k2"})
    assert Receipt.objects.count() == 1
