"""What administrators do with a cluster's Prometheus."""

from resources.duties.waking import wake
from usage.models import Prometheus

EDITABLE = ["cluster", "url", "idle_percent", "idle_minutes"]


def prometheus_save(*, server: Prometheus) -> None:
    server.full_clean()
    server.read_at, server.fault, server.fault_detail = None, "", ""  # They may be of another address.
    server.save()
    wake("sample", server.cluster_id)


def prometheus_delete(*, server: Prometheus) -> None:
    server.delete()
