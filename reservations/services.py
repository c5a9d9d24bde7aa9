"""An administrator's writes to reservations."""

from reservations.checks import reservation_check
from reservations.models import Reservation
from reservations.validators import WEEKDAYS
from resources.duties import wake


def reservation_save(*, reservation: Reservation) -> None:
    reservation.full_clean()
    reservation.nodes = sorted(set(reservation.nodes))
    reservation.weekdays = [day for day in WEEKDAYS if day in reservation.weekdays]
    reservation_check(reservation)
    moved_from = set(Reservation.objects.filter(pk=reservation.pk).values_list("cluster_id", flat=True))
    reservation.save()
    for cluster_id in moved_from | {reservation.cluster_id}:
        wake("admit", cluster_id)


def reservation_delete(*, reservation: Reservation) -> None:
    reservation.delete()
    wake("admit", reservation.cluster_id)
