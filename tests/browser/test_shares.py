import pytest
from playwright.sync_api import expect

from tests.browser.steps import describe, pick, pick_type, submit

pytestmark = pytest.mark.browser


def test_a_share_is_offered_only_on_a_shared_type_and_runs(page):
    expect(page.get_by_label("Card memory")).to_have_count(0)
    pick_type(page, "A10-shared")
    page.get_by_label("Card memory").fill("25Gi")
    expect(page.locator("#verdict")).to_contain_text("a card has 24 GiB")
    page.get_by_label("Card memory").fill("25%")
    pick(page, "2 Starts now")
    expect(page.locator("#summary")).to_contain_text("25 % · 6 GiB")
    describe(page, "quarter", "echo shared")
    submit(page)
    expect(page.locator("#state")).to_have_text("Succeeded")
    expect(page.locator("#settings")).to_contain_text("25 % · 6 GiB")
