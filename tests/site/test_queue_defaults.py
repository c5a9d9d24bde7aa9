"""The queue's defaults in the site file, for new clusters and for those that were stored with other defaults."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from berth.site.schema import site_export
from berth.site.tables import column_defaults
from resources.models import DEFAULT_MAX_WAIT_SECONDS, Cluster
from tests.site.conftest import empty_the_database

DEFAULTS = ("fair-share", DEFAULT_MAX_WAIT_SECONDS)


def site(**keys):
    return {"clusters": [{"name": "main", **keys}]}


def stored():
    return Cluster.objects.values_list("ordering", "max_wait_seconds").get()


@contextmanager
def defaults_of_the_last_release():
    with patch.dict(column_defaults(Cluster), ordering="fifo", max_wait_seconds=None):
        yield


def test_zero_means_no_maximum_wait_and_survives_an_export(apply):
    apply(site())
    assert stored() == DEFAULTS
    apply(site(maxWaitSeconds=0))
    exported = site_export()
    empty_the_database()
    apply(exported)
    assert stored() == ("fair-share", None)
    apply(site())
    assert stored() == DEFAULTS


@pytest.mark.parametrize(
    ("keys", "after"),
    [
        ({}, DEFAULTS),
        ({"ordering": "fifo"}, ("fifo", DEFAULT_MAX_WAIT_SECONDS)),
        ({"maxWaitSeconds": 9}, ("fair-share", 9)),
    ],
)
def test_what_a_file_left_to_the_default_follows_the_default(apply, keys, after):
    with defaults_of_the_last_release():
        apply(site(**keys))
    assert stored() == ("fifo", keys.get("maxWaitSeconds"))
    apply(site(**keys))
    assert stored() == after


def test_an_ordering_that_was_chosen_in_the_admin_stays(apply):
    with defaults_of_the_last_release():
        apply(site())
    cluster = Cluster.objects.get()
    for cluster.ordering in ("sjf", "fifo"):
        cluster.save()
    apply(site())
    assert stored()[0] == "fifo"


def test_a_file_can_name_the_new_defaults_without_a_conflict(apply):
    with defaults_of_the_last_release():
        apply(site())
    apply(site(ordering="sjf", maxWaitSeconds=3600))
    assert stored() == ("sjf", 3600)
