import pytest

from tests.support.cluster_objects import node
from tests.support.lab import codes, job_body


@pytest.fixture(autouse=True)
def one_node(lab):
    lab.load(node("a"))


def after(job, when="success"):
    return {"dependencies": [{"job": job, "after": when}]}


@pytest.mark.parametrize(
    ("command", "ending", "runs"),
    [("true", "succeeded", {"success", "any"}), ("exit 1", "failed", {"failure", "any"})],
)
def test_each_kind_runs_or_ends_with_its_reason(lab, command, ending, runs):
    first = lab.submit(command=command)
    waiting = {when: lab.submit(**after(first, when)) for when in ("success", "failure", "any")}
    lab.work("admit")
    assert {tuple(codes(lab.job(each))) for each in waiting.values()} == {("dependencies_pending",)}
    lab.run_until(first, ending)
    for when, job_id in waiting.items():
        job = lab.run_until(job_id, "running", "cancelled")
        assert (job["state"], codes(job)) == (
            ("running", []) if when in runs else ("cancelled", ["dependency_never_met"])
        )


def test_a_job_that_awaits_another_blocks_nobody_and_has_no_queue_position(lab):
    first = lab.start(4)
    forecast = lab.forecast(4, **after(first))
    assert (forecast["verdict"], forecast["alternatives"], forecast["estimatedStart"]) == ("will_queue", [], None)
    lab.submit(8, **after(first))
    lab.start(4)
    assert lab.get("/queue").json()["count"] == 0


def test_a_cancellation_runs_down_a_chain_even_through_a_held_job(lab):
    first = lab.start()
    second = lab.submit(**after(first))
    third, cleanup = lab.submit(**after(second)), lab.submit(**after(second, "failure"))
    lab.post(f"/jobs/{second}/hold")
    lab.post(f"/jobs/{first}/cancel")
    lab.run_until(cleanup, "running")
    assert lab.states(second, third) == ["cancelled", "cancelled"]


def test_all_must_be_met_and_an_arrays_id_means_all_its_jobs(lab):
    done = lab.submit(command="true")
    lab.run_until(done, "succeeded")
    assert lab.forecast(1, **after(done))["verdict"] == "starts_now"
    array = lab.start(arrayIndices="1-2")
    job_id = lab.submit(dependencies=[{"job": done}, {"job": array, "after": "any"}])
    lab.post(f"/jobs/{array}/cancel?alone=true")
    lab.run_until(array, "cancelled")
    lab.step(2)
    assert lab.job(job_id)["reasons"][0]["details"] == {"jobs": [array]}
    lab.post(f"/jobs/{array}/cancel")
    lab.run_until(job_id, "running")


def test_another_projects_job_cannot_be_named_or_told_from_one_that_does_not_exist(lab):
    lab.set_quota(8, project="speech")
    theirs = lab.submit(user="outsider", project="speech")
    for job_id in (theirs, 999):
        assert (
            f"There is no job {job_id} in your projects"
            in lab.post("/jobs", job_body(**after(job_id))).json()["detail"]
        )


@pytest.mark.parametrize("wrong", [[1], "1", [{"job": 1, "after": "ok"}], [{"id": 1}], [None], [{"job": 2**70}]])
def test_a_malformed_one_is_an_error_at_its_field(lab, wrong):
    assert lab.post("/jobs", job_body(dependencies=wrong)).json()["errors"][0]["field"].startswith("dependencies")


def test_it_joins_behind_a_job_that_was_told_its_start_meanwhile(lab):
    first = lab.start(8, timeLimitSeconds=600)
    dependent, told = lab.submit(8, **after(first, "any")), lab.submit(8, user="teammate")
    lab.post(f"/jobs/{first}/cancel")
    lab.run_until(told, "running")
    assert lab.states(dependent) == ["queued"]
