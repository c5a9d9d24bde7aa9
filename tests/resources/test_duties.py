from datetime import timedelta

import pytest
from django.utils import timezone

from resources.duties import duty_run, wake
from resources.models import Cluster, Duty

steps = []


def take_step(cluster):
    steps.pop(0)()


@pytest.fixture
def cluster(transactional_db, settings):
    settings.BERTH_DUTIES = {"chore": (f"{__name__}.take_step", 5)}
    steps.clear()
    return Cluster.objects.create(name="main")


def test_a_second_runner_leaves_the_work_to_the_first(cluster):
    steps.extend([lambda: duty_run("chore", cluster.pk), pytest.fail])
    duty_run("chore", cluster.pk)
    assert steps == [pytest.fail]


def test_a_wake_up_during_a_run_is_not_lost(cluster):
    steps.extend([lambda: wake("chore", cluster.pk), lambda: None])
    duty_run("chore", cluster.pk)
    assert (steps, Duty.objects.get().wanted) == ([], False)


def test_the_lease_of_a_dead_runner_runs_out(cluster):
    Duty.objects.create(
        cluster=cluster, name="chore", holder="dead", leased_until=timezone.now() - timedelta(seconds=1)
    )
    steps.append(lambda: None)
    duty_run("chore", cluster.pk)
    assert steps == []


def test_a_failed_run_lets_go_of_the_lease(cluster):
    steps.append(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        duty_run("chore", cluster.pk)
    assert Duty.objects.get().leased_until is None
