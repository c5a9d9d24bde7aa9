"""What members have used, fading with the cluster's half-life. It is kept under every ordering, ready for a switch."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from planning.fair_share import Use
from planning.quota import Charge, Owner
from quotas.models import Allocation, DecayedUse
from resources.models import Cluster


def use_record(*, allocations: Sequence[Allocation], closed_at: datetime) -> None:
    """They are of one member, cluster and device type."""
    whose = {name: getattr(allocations[0], name) for name in ("cluster_id", "project_id", "user_id", "device_type_id")}
    DecayedUse.objects.get_or_create(**whose)
    row, half_life = DecayedUse.objects.select_for_update().get(**whose), allocations[0].cluster.half_life_seconds
    use = _as_of(row, closed_at, half_life)
    for each in allocations:
        charge = Charge(each.milli_devices, each.cpu_millis, each.memory_bytes)
        use = use.plus(Use.of_run(charge, (closed_at - each.opened_at).total_seconds(), half_life))
    row.milli_devices, row.cpu_millis, row.memory_bytes = use
    row.as_of = closed_at
    row.save()


def recorded_use(cluster: Cluster, now: datetime) -> Iterator[tuple[Owner, str, Use]]:
    for row in DecayedUse.objects.filter(cluster=cluster).select_related("device_type"):
        yield Owner(row.project_id, row.user_id), row.device_type.name, _as_of(row, now, cluster.half_life_seconds)


def _as_of(row: DecayedUse, moment: datetime, half_life: int) -> Use:
    return Use(row.milli_devices, row.cpu_millis, row.memory_bytes).aged(
        (moment - row.as_of).total_seconds(), half_life
    )
