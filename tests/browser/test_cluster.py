"""These tests use the demo, where a100-07 is cordoned, and a100-08 has an unhealthy card and two stranded ones."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_from_the_overview_to_why_cards_are_stranded(page):
    page.goto("/cluster")
    expect(page.get_by_role("link", name="gtx-01 3 other people's, 5 free")).to_be_visible()
    expect(page.get_by_role("link", name="a100-07 Cordoned")).to_be_visible()
    page.get_by_role("group", name="Group by").get_by_role("link", name="rack").click()
    expect(page.get_by_role("list", name="rack-3").get_by_role("link")).to_have_count(3)

    page.get_by_role("link", name="Stranded", exact=True).click()
    expect(page.locator(".tile")).to_have_count(1)
    expect(page.locator(".tile .cell.stranded")).to_have_count(2)
    page.locator(".tile").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("a100-08")
    expect(page.get_by_role("main")).to_contain_text("The node has 13.5 CPUs left")
    expect(page.get_by_role("main")).not_to_contain_text("physics-sim")

    page.get_by_role("link", name="hall-b").click()
    page.get_by_label("Search nodes").fill("07")
    page.get_by_label("Search nodes").press("Enter")
    expect(page.locator(".tile strong")).to_have_text(["a100-07"])


def test_a_new_job_appears_without_moving_the_focus(page):
    page.goto("/cluster")
    tile = page.get_by_role("link", name="atlas02")
    tile.focus()
    expect(tile.locator(".cell.free")).to_have_count(6)

    token = next(cookie["value"] for cookie in page.context.cookies() if cookie["name"].endswith("csrftoken"))
    job = {"project": "vision", "name": "<b>On the map</b>", "deviceType": "huawei_npu_arm64", "devicesPerNode": 4}
    job |= {"image": "python:3.12", "command": "sleep 600"}
    assert page.request.post("/api/v1/jobs", data=job, headers={"X-CSRFToken": token}).status == 201
    expect(tile.locator(".cell.mine")).to_have_count(4)
    expect(tile).to_be_focused()

    page.keyboard.press("Enter")
    page.get_by_role("link", name="<b>On the map</b>").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("<b>On the map</b>")


def test_no_level_scrolls_sideways_on_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    for path in ("", "/sandbox/types/A100", "/sandbox/nodes/a100-08"):
        page.goto(f"/cluster{path}")
        expect(page.get_by_role("region", name="Legend")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
