from datetime import timedelta

from django.utils import timezone

from planning.cluster_state import ClusterState
from reservations.selectors import find_reserved_nodes, load_reservations
from resources.snapshot import load_inventory, load_inventory_snapshot
from tests.reservations.conftest import NIGHTS, in_hours, reserve


def test_loading_reservations_takes_one_query(site, django_assert_num_queries):
    reserve(site, name="nights", deviceType="T4", count=1, recurrence=NIGHTS)
    reserve(site, name="a month of nights", recurrence=NIGHTS, endsAt=in_hours(24 * 30))
    reserve(site, name="next year", purpose="maintenance", startsAt=in_hours(24 * 365))
    reserve(site, name="over", startsAt=in_hours(-1), endsAt=in_hours(1))
    now = timezone.now() + timedelta(hours=2)
    with django_assert_num_queries(1):
        nights, month, far = load_reservations(site.cluster, now)
    assert (nights.project, nights.device_type, nights.count, nights.repeats) == (site.project.pk, "T4", 1, True)
    assert (month.repeats, far.project, far.nodes, len(far.windows)) == (False, None, {"n1"}, 1)


def test_reserved_nodes_are_those_whose_window_is_open(site):
    reserve(site)
    reserve(site, name="spare", purpose="spares", deviceType="T4", count=1)
    reserve(site, name="tomorrow", purpose="maintenance", nodes=["big"], startsAt=in_hours(24))
    state = ClusterState(load_inventory_snapshot(load_inventory(site.cluster)).snapshot, now=timezone.now().timestamp())
    assert find_reserved_nodes(site.cluster, state) == {"n1": "deadline", "n2": "spare"}
