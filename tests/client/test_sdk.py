from itertools import islice

import pytest

from berth_client import Client, Invalid, NotFound, Unreachable, WaitTimeout
from tests.support.servers import HOST, unused_port

pytestmark = pytest.mark.client

JOB = {"project": "vision", "device_type": "T4", "devices_per_node": 1, "name": "sdk", "image": "python:3.12"}


def test_following_goes_through_every_attempt(sdk):
    job = sdk.submit(**JOB, command="echo try $BERTH_ATTEMPT $my_name; exit 2", retries=1, env={"my_name": "kept"})
    assert job.forecast.verdict == "starts_now"
    with pytest.raises(WaitTimeout):
        job.wait(0)
    assert "".join(job.logs(follow=True)) == "try 1 kept\ntry 2 kept\n"
    assert (job.wait().state, job.exit_code, job.finished_at > job.created_at) == ("failed", 2, True)
    assert "".join(job.logs(attempt=1, tail=5)) == "kept\n"


def test_secrets_are_set_listed_and_deleted(sdk):
    assert sdk.set_secret("FROM_SDK", "a value") in sdk.secrets()
    sdk.delete_secret("FROM_SDK")
    assert "FROM_SDK" not in [secret.name for secret in sdk.secrets()]
    with pytest.raises(Invalid, match="capital letters"):
        sdk.set_secret("a?b#c", "a value")


def test_jobs_are_fetched_by_the_page(sdk):
    in_one_page = [job.id for job in islice(sdk.jobs(order="oldest"), 7)]
    assert len(in_one_page) == 7
    assert [job.id for job in islice(sdk.jobs(order="oldest", page_size=2), 7)] == in_one_page


def test_exceptions_carry_the_apis_code(sdk):
    with pytest.raises(Invalid) as refused:
        sdk.submit(JOB, command=["true"], devices_per_node=99)
    assert (refused.value.code, refused.value.status) == ("over_quota", 400)
    with pytest.raises(NotFound, match="nothing here"):
        sdk.job(999_999)


def test_what_is_not_berth_is_named(site):
    for url, code in ((f"{site[0].address}/jobs", "not_berth"), (f"http://{HOST}:{unused_port()}", "unreachable")):
        with pytest.raises(Unreachable) as caught:
            Client(url, "token", retries=0).me()
        assert caught.value.code == code
