"""Selecting and cancelling in the job list."""

import pytest
from playwright.sync_api import expect

from berth_client import Client

pytestmark = pytest.mark.browser

JOB = {"project": "vision", "device_type": "T4", "image": "python:3.12", "command": "sleep 600", "devices_per_node": 1}


@pytest.fixture(scope="module")
def sdk(demo):
    with Client(demo.address, demo.token("researcher")) as client:
        yield client


def test_under_a_filter_only_the_jobs_that_it_shows_are_counted_and_cancelled(page, sdk):
    array = sdk.submit(JOB, name="filtered", array_indices="1-5", array_max_running=2)
    page.goto("/jobs?search=filtered")
    expect(page.locator(f"#job-{array.id} .badge")).to_have_text(["Queued 3", "Running 2"])
    page.get_by_label("Select filtered").check()
    page.get_by_role("button", name="Cancel selected 5").click()
    expect(page.locator("#cancel-counts > :visible")).to_have_text(["Queued 3", "Running 2"])

    page.goto("/jobs?search=filtered&state=queued")
    page.get_by_label("Select filtered").check()
    page.keyboard.press("Enter")  # Enter must not skip the confirmation.
    page.get_by_role("button", name="Cancel selected 3").click()
    expect(page.locator("#cancel-counts > :visible")).to_have_text(["Queued 3"])
    expect(page.locator("#cancel-many")).not_to_contain_text("workers are stopped")
    page.get_by_role("button", name="Yes, cancel them").click()

    expect(page.get_by_text("3 jobs were told to stop.")).to_be_visible()
    assert array.refresh().array.states == {"running": 2, "cancelled": 3}


def test_a_tick_stays_when_new_jobs_push_its_row_off_the_page(page, sdk):
    waiting = {**JOB, "dependencies": [{"job": sdk.submit(JOB, name="first").id}]}
    ticked = sdk.submit(waiting, name="ticked")
    page.goto("/jobs")
    page.get_by_label("Select ticked").check()
    newest = [sdk.submit(waiting, name="newer") for _ in range(25)][-1]
    expect(page.locator(f"#job-{newest.id}")).to_be_visible()

    expect(page.get_by_label("Select ticked")).to_be_checked(timeout=1000)
    page.get_by_role("button", name="Cancel selected 1").click()
    page.get_by_role("button", name="Yes, cancel them").click()
    expect(page.get_by_text("1 job was told to stop.")).to_be_visible()
    assert ticked.refresh().state == "cancelled"
