"""A database from before the job list's indexes and the watches."""

from datetime import timedelta

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from core.database import migrate_if_needed
from jobs.models import ArrayRole, Attempt, Job
from jobs.reconciler.observation import due_attempts
from tests.support.cluster_objects import node


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_jobs_and_open_attempts_get_the_new_columns_and_go_on(lab):
    lab.load(node("a"))
    limited, unlimited, stopping = lab.start(timeLimitSeconds=3600), lab.start(), lab.start()
    lab.post(f"/jobs/{stopping}/cancel")
    unsent = lab.submit(2)
    lab.work("admit")
    array = lab.submit(4, 1, arrayIndices="0-2")

    try:
        MigrationExecutor(connection).migrate([(app, "0001_initial") for app in ("jobs", "quotas", "resources")])
    finally:
        migrate_if_needed()

    assert list(Job.objects.order_by("pk").values_list("array_role", "total_devices")) == [
        *[(ArrayRole.ALONE, 1)] * 3,
        (ArrayRole.ALONE, 2),
        (ArrayRole.FIRST, 4),
        *[(ArrayRole.LATER, 4)] * 2,
    ]
    attempts = {attempt.job_id: attempt for attempt in Attempt.objects.all()}
    assert attempts[limited].reconcile_at == attempts[limited].started_at + timedelta(hours=1)
    assert attempts[unlimited].reconcile_at is None
    assert {attempt.job_id for attempt in due_attempts(lab.cluster)} == {stopping, unsent}
    lab.run_until(array, "running")
    assert lab.states(stopping, unsent) == ["cancelled", "running"]
