"""The demo's site on a dumped cluster. It has no jobs and no history, so every figure is the cluster's own."""

import json
from typing import Any

from django.conf import settings

from berth.demo.accounts import passwords_generate
from berth.demo.seed import CLUSTER
from berth.site.merging import Strategy
from berth.site.services import site_apply
from core.parsing.documents import read_document
from resources.models import Cluster, DeviceType
from resources.poller import collect
from resources.totals import inventory_totals


def dump_seed() -> None:
    """After a newer dump, the quotas follow it, except those that were edited. The passwords stay."""
    is_first = not Cluster.objects.exists()
    _apply(clusters=[{"name": CLUSTER, "kubeconfig": "sandbox/kubeconfig", "simulated": True}])
    cluster = Cluster.objects.get(name=CLUSTER)
    collect(cluster)
    totals = inventory_totals([cluster], DeviceType.objects.values_list("name", flat=True))

    def at_most(devices: float) -> dict[str, float]:
        return {name: min(devices, each.capacity) for name, each in totals.items() if each.nodes}

    staff: list[dict[str, Any]] = [{"user": "lead", "role": "manager"}, {"user": "admin"}]
    others = [{"user": "researcher"}, {"user": "student", "quotas": at_most(2)}]
    _apply(
        users=[{"name": "admin", "administrator": True}],
        projects=[
            {"name": "vision", "cluster": CLUSTER, "quotas": at_most(float("inf")), "members": [*others, *staff]},
            {"name": "workshop", "cluster": CLUSTER, "quotas": at_most(8), "members": staff},
        ],
    )
    if is_first:
        passwords_generate()


def _apply(**sections: Any) -> None:
    root = read_document(json.dumps(sections).encode(), folder=settings.BERTH_HOME)
    site_apply(root=root, strategy=Strategy.KEEP)
