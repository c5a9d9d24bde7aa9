import pytest
from django.db import connection, transaction
from django.utils import timezone

from accounts.models import Project, Secret, User
from accounts.tokens import token_create
from core import cache_versions
from jobs.models import Job
from resources.models import CacheVersion, Cluster
from tests.support.cluster_objects import node


def token(topic):
    return CacheVersion.objects.filter(topic=topic).values_list("token", flat=True).first()


def test_every_name_stands_for_a_table(db):
    tables = connection.introspection.table_names()
    assert [
        name
        for names in cache_versions._TABLES.values()
        for name in names
        if not any(it.startswith(name) for it in tables)
    ] == []


@pytest.mark.django_db(transaction=True)
def test_other_processes_learn_of_any_committed_write_and_of_no_other():
    user = User.objects.create(username="someone")
    writes = [
        lambda: Project.objects.bulk_create([Project(name="vision")]),
        lambda: Project.objects.update(name="speech"),
        lambda: Secret.objects.create(user=user, name="KEY"),
        lambda: Secret.objects.filter(user__username="someone").delete(),
    ]
    for write in writes:
        before = token("site")
        write()
        assert token("site") != before

    before = token("site")
    with transaction.atomic():
        Project.objects.update(name="undone")
        transaction.set_rollback(True)
    Cluster.objects.update(simulated=True)  # There is none.
    User.objects.update(last_login=timezone.now())
    token_create(user=user)
    assert token("site") == before


def test_neither_a_submission_nor_new_reasons_count_as_work(lab):
    lab.load(node("a"))
    before = cache_versions.local_write_count("work")
    job = lab.submit()
    Job.objects.filter(pk=job).update(reasons=[])
    assert cache_versions.local_write_count("work") == before

    lab.post(f"/jobs/{job}/hold")
    assert cache_versions.local_write_count("work") != before
