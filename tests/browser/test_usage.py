import csv

import pytest
from playwright.sync_api import expect

from tests.browser.test_accessibility import serious_findings

pytestmark = pytest.mark.browser


def test_a_researcher_narrows_their_usage_reads_its_numbers_and_downloads_them(page):
    page.goto("/usage")
    expect(page.locator("#by-user").get_by_role("link")).to_have_text(["researcher"])
    page.get_by_label("Time zone").fill("Europe/Berlin")
    page.get_by_role("button", name="Show").click()
    page.get_by_role("link", name="7 days").click()
    page.locator("#by-deviceType").get_by_role("link", name="A100").click()
    expect(page.get_by_role("region", name="Load").get_by_text("Everyone's work on A100")).to_be_visible()
    expect(page.get_by_role("img", name="Utilisation")).to_be_visible()

    page.locator("#hours").get_by_text("Show the numbers").click()
    expect(page.locator("#hours").get_by_role("columnheader").first).to_have_text("Europe/Berlin")
    expect(page.locator("#hours").get_by_role("rowheader")).to_have_count(7)
    with page.expect_download() as download:
        page.get_by_role("link", name="Device-hours as CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert {(row["user"], row["deviceType"]) for row in rows} == {("researcher", "A100")}
    shown = float(page.locator("#totals dd").first.inner_text().replace(",", ""))
    assert sum(float(row["deviceHours"]) for row in rows) == pytest.approx(shown, abs=2)  # A job is running.

    assert serious_findings(page) == []
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
