from copy import copy

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from jobs.actions.policy import grant_save
from jobs.models import Attempt, Job, Publication, Volume
from jobs.overflow import jobs_move
from jobs.scheduler.cycle import ClusterScheduler
from jobs.scheduler.published import SUMMARY, read_cluster_versions
from quotas.models import Allocation, ProjectCluster
from resources.models import TaskState
from tests.clusters.helpers import plan, run_until, timeline
from tests.jobs.test_admission import at_once
from tests.support.cluster_objects import node, pod
from tests.support.lab import codes, later


@pytest.fixture
def east(lab, add_cluster):
    """Both clusters have one node, which someone else's pod fills."""
    lab.load(node("a"), pod("p", "a", gpu=8))
    return add_cluster("east", node("b"), pod("p", "b", gpu=8))


def vacate(*labs):
    for lab in labs:
        lab.api.delete("/api/v1/namespaces/others/pods/p", {"gracePeriodSeconds": 0})
        lab.collect()


def states_and_clusters(*job_ids):
    return [(job.state, job.cluster.name) for job in Job.objects.filter(pk__in=job_ids).order_by("pk")]


def let_speech_use_only(east):
    ProjectCluster.objects.filter(project__name="speech").update(cluster=east.cluster)
    east.set_quota(64, project="speech")


def test_waiting_jobs_go_in_their_order_when_room_comes_up(lab, east):
    lab.set_cluster(ordering="priority")
    jobs = [lab.submit(4), lab.submit(4), lab.submit(4, priority=5), lab.submit(4, priority=9)]
    lab.post(f"/jobs/{jobs[3]}/hold")
    plan(lab, east)
    vacate(east)
    plan(lab, east)
    assert states_and_clusters(*jobs) == [("scheduling", "east"), ("queued", "main")] * 2
    assert timeline(lab.job(jobs[0])) == ["submitted", "overflowed", "admitted"]


@pytest.mark.parametrize("other_jobs", [1, 1000])
def test_the_primary_cluster_comes_first_even_if_its_cycle_comes_last(lab, east, other_jobs):
    job_id = lab.submit(8)
    lab.submit(8, arrayIndices=f"1-{other_jobs}", user="teammate")
    plan(lab)
    vacate(lab, east)
    lab.work("overflow", "admit")
    assert states_and_clusters(job_id) == [("scheduling", "main")]


@pytest.mark.parametrize("ordering", ["fifo", "priority", "sjf"])
def test_an_overflow_job_does_not_overtake_the_other_clusters_own_jobs(lab, east, ordering):
    east.set_cluster(ordering=ordering)
    let_speech_use_only(east)
    overflowing = lab.submit(4, priority=9, timeLimitSeconds=600)
    theirs = lab.submit(8, user="outsider", project="speech")
    plan(lab, east)
    vacate(east)
    lab.work("overflow")
    east.work("admit")
    assert states_and_clusters(overflowing, theirs) == [("queued", "main"), ("scheduling", "east")]


def test_a_job_that_lost_the_room_it_was_sent_for_waits_in_the_primary_cluster(lab, east):
    vacate(east)
    job_id = lab.enqueue(8)
    jobs_move(ids=[job_id], origin=lab.cluster, to=east.cluster, is_primary=False)
    east.load(pod("q", "b", gpu=1))
    plan(lab, east)
    assert states_and_clusters(job_id) == [("queued", "main")]
    assert timeline(lab.job(job_id)) == ["submitted", "overflowed", "returned"]


def test_an_unreachable_primary_cluster_gives_up_the_jobs_that_it_was_never_sent(lab, east):
    vacate(lab, east)
    sent, unsent = lab.submit(4), lab.submit(4)
    lab.work("admit")
    Attempt.objects.filter(job=sent).update(create_sent_at=Job.objects.get(pk=sent).created_at)
    waiting = lab.submit(2, nodeSelector={"kubernetes.io/arch": "amd64"})
    with later(120):
        east.collect()
        assert (forecast := lab.forecast(1))["verdict"] == "starts_now"
        assert forecast["cluster"] == "east"
        for _ in range(2):
            plan(lab, east)
    assert states_and_clusters(sent, unsent, waiting) == [("scheduling", "main"), *[("scheduling", "east")] * 2]
    assert [attempt["cluster"] for attempt in lab.job(unsent)["attempts"]] == ["main", "east"]


def test_a_requeued_job_tries_the_primary_cluster_first(lab, east):
    vacate(east)
    job_id = lab.submit(8, retries=1, command="exit 3")
    run_until([east], job_id, "scheduling")
    assert run_until([east], job_id, "queued")["cluster"] == "main"
    vacate(lab)
    with later(15):
        east.collect()
        lab.work("overflow", "admit")
    assert [attempt["cluster"] for attempt in lab.job(job_id)["attempts"]] == ["east", "main"]


def test_an_arrays_cap_holds_over_all_clusters(lab, east):
    vacate(east)
    first = lab.submit(2, arrayIndices="0-5", arrayMaxRunning=3)
    for _ in range(2):
        plan(lab, east)
    vacate(lab)
    plan(lab, east)
    assert states_and_clusters(*range(first, first + 6)) == [("scheduling", "east")] * 3 + [("queued", "main")] * 3
    assert codes(lab.job(first + 3)) == ["array_cap"]
    lab.post(f"/jobs/{first}/cancel")
    assert set(lab.states(*range(first, first + 6))) == {"cancelled"}


def test_room_or_an_end_in_one_cluster_wakes_the_other(lab, east, django_capture_on_commit_callbacks):
    def woken_in_primary(action):
        for name in ("admit", "overflow"):
            TaskState.objects.update_or_create(cluster=lab.cluster, name=name, defaults={"run_requested": False})
        with django_capture_on_commit_callbacks(execute=True):
            action()
        return set(lab.cluster.task_states.filter(run_requested=True).values_list("name", flat=True))

    vacate(east)
    assert "overflow" in woken_in_primary(lambda: east.work("admit"))
    first = lab.submit(8)
    second = lab.submit(0, dependencies=[{"job": first, "after": "any"}])
    plan(lab, east)
    assert "admit" in woken_in_primary(lambda: lab.post(f"/jobs/{first}/cancel"))
    lab.work("admit")
    assert states_and_clusters(first, second) == [("cancelled", "east"), ("scheduling", "main")]


def test_a_job_that_waits_where_its_volume_no_longer_is_returns_to_the_primary_cluster(lab, east):
    east.load(node("large", 16), pod("q", "large", gpu=16))
    volume = Volume(project=lab.project, name="data", claim="data", mount_path="/data", also_in=[east.cluster.pk])
    grant_save(grant=volume)
    jobs = lab.submit(16), lab.submit(16, volumes=[])
    volume.also_in = []
    grant_save(grant=volume)
    assert states_and_clusters(*jobs) == [("queued", "main"), ("queued", "east")]


def test_a_plan_is_void_once_its_job_has_moved(lab, east):
    vacate(lab)
    job_id = lab.enqueue()
    scheduler = ClusterScheduler()
    result = scheduler.plan(lab.cluster, read_cluster_versions(lab.cluster))
    assert result.plan.decisions[0][1].placement
    jobs_move(ids=[job_id], origin=lab.cluster, to=east.cluster, is_primary=False)
    scheduler.commit(result)
    assert states_and_clusters(job_id) == [("queued", "east")]


def test_a_long_queue_that_cannot_overflow_costs_no_more_queries_and_no_write(lab, east):
    def statements():
        for _ in range(2):
            with CaptureQueriesContext(connection) as made:
                lab.work("overflow")
        return [query["sql"].split()[0] for query in made if TaskState._meta.db_table not in query["sql"]]

    first = Job.objects.get(pk=lab.submit())
    few = statements()
    first.pk = None
    Job.objects.bulk_create(copy(first) for _ in range(300))
    assert (statements(), set(few)) == (few, {"SELECT"})


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_clusters_that_race_spend_the_quota_once_and_start_no_job_twice(lab, east):
    lab.set_quota(10)
    for _ in range(14):
        lab.submit()
    at_east = Job.objects.order_by("pk").values_list("pk", flat=True)[10:]
    lab.work("admit")
    Job.objects.filter(pk__in=list(at_east)).update(cluster=east.cluster)
    vacate(east)
    lab.api.load([node("small", 4)])
    lab.collect()
    tasks = [(lab, "admit"), (east, "admit"), (lab, "overflow")] * 2
    at_once(*[lambda where=where, task=task: where.work(task) for where, task in tasks])
    assert Allocation.objects.count() <= 10
    for _ in range(2):
        plan(lab, east)
    attempts = Attempt.objects.select_related("job")
    assert (len(attempts), len({each.job_id for each in attempts})) == (10, 10)
    assert all(each.cluster_id == each.job.cluster_id for each in attempts)


def test_a_job_overflows_between_clusters_that_publish_their_plans(lab, east):
    east.load(node("c"))
    first = lab.submit(8)
    run_until([lab, east], first, "running")
    second = lab.submit(8)
    plan(lab, east)
    assert Publication.objects.filter(kind=SUMMARY).count() == 2

    vacate(east)
    run_until([lab, east], second, "running")
    assert states_and_clusters(first, second) == [("running", "east")] * 2


def test_an_overflow_cluster_publishes_again_so_that_its_node_is_not_offered_twice(
    lab, east, django_capture_on_commit_callbacks
):
    east.load(node("small", 1))
    lab.submit(1)
    overflowing = lab.submit(8)
    plan(lab, east)
    vacate(east)
    east.work("admit")
    TaskState.objects.update_or_create(cluster=east.cluster, name="admit", defaults={"run_requested": False})
    with django_capture_on_commit_callbacks(execute=True):
        lab.work("overflow")
    assert states_and_clusters(overflowing) == [("scheduling", "east")]
    assert east.cluster.task_states.get(name="admit").run_requested
    east.work("admit")
    assert lab.forecast(8)["verdict"] == "will_queue"


def test_a_job_stored_just_as_its_project_left_the_cluster_returns_and_delays_no_other(lab, east):
    let_speech_use_only(east)
    vacate(east)
    misplaced, theirs = lab.enqueue(4), lab.enqueue(4, user="outsider", project="speech")
    jobs_move(ids=[misplaced], origin=lab.cluster, to=east.cluster, is_primary=False)
    lab.project.cluster_links.filter(cluster=east.cluster).delete()
    east.work("admit")
    assert states_and_clusters(misplaced, theirs) == [("queued", "main"), ("scheduling", "east")]
    assert timeline(lab.job(misplaced))[-1] == "returned"


def test_a_short_job_in_another_cluster_does_not_break_a_promise_of_the_same_quota(lab, add_cluster):
    lab.load(node("a"))
    east = add_cluster("east", node("b", 4))
    lab.set_quota(8)
    lab.set_quota(8, project="speech")
    lab.start(8, timeLimitSeconds=7200, user="outsider", project="speech")
    waiting = lab.submit(8, timeLimitSeconds=600)
    promised = lab.job(waiting)["latestStart"]

    short = lab.submit(4, timeLimitSeconds=600, user="teammate")
    plan(lab, east)

    assert states_and_clusters(short) == [("scheduling", "east")]
    assert promised is not None
    assert (lab.job(waiting)["latestStart"], timeline(lab.job(waiting))) == (promised, ["submitted"])
