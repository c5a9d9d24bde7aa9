"""What stays true when an overflow cluster becomes unreachable, or a project leaves one."""

from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from django.utils import timezone

from jobs.overflow import jobs_move
from quotas.models import ProjectCluster
from quotas.services import cluster_links_save
from reservations.models import Reservation
from resources.models import Inventory
from tests.jobs.test_promises import causes
from tests.support.cluster_objects import node


def test_an_unreachable_cluster_makes_only_its_own_types_stale(lab, add_cluster):
    lab.load(node("a"))
    east = add_cluster("east", node("b", pool="A100"))
    Inventory.objects.filter(cluster=east.cluster).update(collected_at=timezone.now() - timedelta(hours=1))
    types = lab.get("/inventory", "admin").json()
    assert (types["T4"]["stale"], types["A100"]["stale"]) == (False, True)


def test_a_job_that_never_started_has_no_manifest_once_its_project_has_moved(lab, add_cluster):
    lab.load(node("a"))
    job_id = lab.enqueue()
    lab.post(f"/jobs/{job_id}/cancel")
    cluster_links_save(project=lab.project, wanted=[ProjectCluster(cluster=add_cluster("east", node("b")).cluster)])
    reply = lab.get(f"/jobs/{job_id}/manifest")
    assert (reply.status_code, "left the cluster" in reply.json()["errors"][0]["message"]) == (400, True)


def test_a_job_that_must_leave_its_cluster_is_told_that_its_promise_is_broken(lab, add_cluster):
    lab.load(node("a"))
    lab.start(8, timeLimitSeconds=3600)
    job_id = lab.submit(8)
    assert lab.job(job_id)["latestStart"]
    east = add_cluster("east", node("b")).cluster
    jobs_move(ids=[job_id], origin=lab.cluster, to=east, is_primary=False, must_leave=True)
    assert (lab.job(job_id)["latestStart"], causes(lab, job_id)) == (None, ["job_blocked"])


def test_a_project_cannot_leave_nodes_behind_that_are_reserved_for_it(lab, add_cluster):
    east = add_cluster("east", node("b"))
    kept = Reservation.objects.create(
        name="sprint", cluster=east.cluster, purpose="project", project=lab.project, nodes=["b"]
    )
    with pytest.raises(ValidationError, match="sprint"):
        cluster_links_save(project=lab.project, wanted=[ProjectCluster(cluster=lab.cluster)])
    kept.ends_at = timezone.now()
    kept.save()
    cluster_links_save(project=lab.project, wanted=[ProjectCluster(cluster=lab.cluster)])
    assert lab.project.cluster_links.get().cluster == lab.cluster
