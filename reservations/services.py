"""An administrator's writes to reservations."""

from django.db import transaction

from reservations.checks import reservation_check
from reservations.models import Reservation
from reservations.validators import WEEKDAYS
from resources.duties.waking import wake
from resources.models import Inventory


@transaction.atomic
def reservation_save(*, reservation: Reservation) -> None:
    reservation.full_clean()
    reservation.nodes = sorted(set(reservation.nodes))
    reservation.weekdays = [day for day in WEEKDAYS if day in reservation.weekdays]
    # Or two that are saved at once could both take the same nodes.
    Inventory.objects.select_for_update().get_or_create(cluster=reservation.cluster)
    reservation_check(reservation)
    moved_from = set(Reservation.objects.filter(pk=reservation.pk).values_list("cluster_id", flat=True))
    reservation.save()
    for cluster_id in moved_from | {reservation.cluster_id}:
        wake("admit", cluster_id)


def reservation_delete(*, reservation: Reservation) -> None:
    reservation.delete()
    wake("admit", reservation.cluster_id)
