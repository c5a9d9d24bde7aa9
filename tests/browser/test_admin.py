import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def test_quotas_are_exported_edited_imported_and_found_in_the_history(page, demo, tmp_path):
    page.context.clear_cookies()
    page.goto("/admin/quotas/projectquota/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(demo.passwords["admin"])
    page.get_by_role("button", name="Sign in").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    exported = download.value.path().read_text(encoding="utf-8-sig")

    def preview(limit):
        edited = exported.replace("vision,student,A100,2,", f"vision,student,A100,{limit},").replace(",", ";")
        (tmp_path / "quotas.csv").write_bytes(f"配额表\n{edited}".encode("gbk"))
        page.locator("input[type=file]").set_input_files(tmp_path / "quotas.csv")
        page.get_by_role("button", name="Preview").click()

    page.get_by_role("link", name="Import").click()
    preview("2.5")
    rows = exported.splitlines()
    row = 2 + next(number for number, text in enumerate(rows) if text.startswith("vision,student,A100,"))
    expect(page.get_by_role("alert")).to_contain_text(f"Row {row}, limit: 2.5 is not a whole number.")
    preview("6.0")
    expect(page.get_by_role("status")).to_contain_text(f"Rows that change a quota: 1. Unchanged: {len(rows) - 2}.")
    expect(page.get_by_role("row").filter(has_text="student")).to_contain_text("limit: 2 → 6")
    page.get_by_role("button", name="Apply these changes").click()
    expect(page.get_by_text("1 quota was changed.")).to_be_visible()

    page.goto("/admin/quotas/memberquota/?q=student+A100")
    expect(page.get_by_role("spinbutton", name="vision / student, A100: limit")).to_have_value("6")
    assert {each["name"]: each["value"] for each in page.context.cookies()}["berth_zone"] == "Asia/Shanghai"
    page.get_by_label("A100: limit").fill("7")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#result_list")).to_contain_text("0 of 7")

    page.goto("/admin/accounts/project/")
    page.locator("#result_list").get_by_role("link", name="vision").click()
    page.get_by_role("link", name="History").click()
    entries = page.locator("#result_list tbody tr")
    expect(entries.filter(has_text="Limit: 6 → 7")).to_contain_text("Admin pages")
    expect(entries.filter(has_text="Limit: 2 → 6")).to_contain_text("Quota import")
    expect(entries.last).to_contain_text("Site file")
