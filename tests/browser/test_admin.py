import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def sign_in_as_administrator(page, demo, path):
    page.context.clear_cookies()
    page.goto(path)
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(demo.passwords["admin"])
    page.get_by_role("button", name="Sign in").click()
    page.wait_for_url(f"{demo.address}{path}")


def test_quotas_are_exported_edited_imported_and_found_in_the_history(page, demo, tmp_path):
    sign_in_as_administrator(page, demo, "/admin/quotas/projectquota/")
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


def test_a_double_click_acts_once_and_an_old_tab_undoes_nothing(page, demo):
    sign_in_as_administrator(page, demo, "/quotas?project=workshop")
    page.get_by_label("More devices").fill("1")
    page.get_by_label("Days until it ends").fill("1")
    page.get_by_label("Reason").fill("Clicked twice")
    page.locator("#increase-user").select_option("")
    held = []  # Berth gets the first click, but the page stays, as on a slow network.
    page.route("**/quotas?*", lambda route: held.append(route.fetch(max_redirects=0)) or route.fulfill(status=204))
    page.get_by_role("button", name="Increase the quota").click()
    while not held:
        page.wait_for_timeout(50)
    page.unroute_all(behavior="wait")
    page.get_by_role("button", name="Increase the quota").click()
    expect(page.get_by_text("This form was already sent")).to_be_visible()
    expect(page.get_by_text("Clicked twice")).to_have_count(1)
    page.get_by_role("row").filter(has_text="Clicked twice").get_by_role("button", name="End now").click()

    page.goto("/admin/accounts/project/")
    page.locator("#result_list").get_by_role("link", name="workshop").click()
    expect(page.locator("[name=memberships-0-user]")).to_be_disabled()
    other = page.context.new_page()
    other.goto(page.url)
    for tab, text in ((other, "Theirs"), (page, "Mine")):
        tab.get_by_label("Description").fill(text)
        tab.get_by_role("button", name="Save", exact=True).click()
        expect(other.get_by_text("was changed successfully")).to_be_visible()
    expect(page.get_by_text("This was changed to “Theirs”")).to_be_visible()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("row").filter(has_text="workshop")).to_contain_text("Mine")
