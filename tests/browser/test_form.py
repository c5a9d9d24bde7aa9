"""The form submits what it shows, and loses nothing that was typed. The demo's GTX nodes have 5 and 3 cards free."""

import pytest
from playwright.sync_api import expect

from tests.browser.steps import cancel, describe, pick, pick_type, section, sign_in, submit

pytestmark = pytest.mark.browser


def fill_in(page):
    pick_type(page, "T4")
    describe(page, "half done", "python train.py --lr 3")
    section(page, "environment").click()
    page.get_by_label("Environment variables").fill("HF_TOKEN=hf_private")


def expect_filled_in(page):
    expect(page.locator("#input-name")).to_have_value("half done", timeout=5000)
    expect(page.locator("#input-env")).to_have_value("HF_TOKEN=hf_private")
    expect(page.locator("#summary")).to_contain_text("T4")


def end_session(page):
    page.context.clear_cookies(name="sessionid")


def test_an_alternative_is_submitted_even_before_the_form_is_refreshed(page):
    pick_type(page, "GTX2080TI")
    pick(page, "Regular")
    pick(page, "8 Will queue")
    describe(page, "quick", "sleep 600")
    alternative = page.get_by_role("button", name="5 GPUs")
    expect(alternative).to_be_visible()
    page.route("**/preview", lambda route: None)  # No refresh comes.
    alternative.click()
    submit(page, "Submit")
    expect(page.locator("main")).to_contain_text("5 GPUs", timeout=1000)
    cancel(page)


def test_enter_in_a_field_submits_nothing(page):
    posts = []
    page.on("request", lambda request: request.is_navigation_request() and posts.append(request.url))
    describe(page, "not yet", "sleep 1")
    for control in ("#input-name", "#types :checked"):
        with page.expect_response("**/preview"):
            page.locator(control).press("Enter")
    assert posts == []


def test_a_template_is_said_to_be_saved_only_when_it_is(page, console_errors):
    def save_as(name):
        page.get_by_label("Name of the template").fill(name)
        with page.expect_response("**/templates/save"):
            save.click()

    save, outcome = page.get_by_role("button", name="Save", exact=True), page.locator("#save-template [role=status]")
    page.get_by_role("button", name="Save as template").click()
    for name in ("A", "B"):
        save_as(name)
        expect(outcome).to_contain_text(f"The template {name} is saved.")

    page.route("**/templates/save", lambda route: route.fulfill(status=503))
    save.click()
    expect(outcome).to_contain_text("Berth did not confirm", timeout=3000)
    expect(outcome).not_to_contain_text("is saved")
    page.unroute("**/templates/save")
    console_errors[:] = [each for each in console_errors if "503" not in each]

    save_as("A")
    page.get_by_label("Replace it").check()
    save_as("B")
    expect(outcome).to_contain_text("There is a template named B already.", timeout=3000)
    expect(page.get_by_label("Replace it")).not_to_be_checked()


def test_a_language_switch_keeps_the_form(page):
    fill_in(page)
    page.get_by_role("button", name="简体中文").click()
    expect(page.locator("html")).to_have_attribute("lang", "zh-hans")
    expect_filled_in(page)


@pytest.mark.parametrize("noticed_by", ["the next refresh", "Submit"])
def test_an_ended_session_keeps_the_form_for_its_author_alone(page, demo, noticed_by):
    fill_in(page)
    if noticed_by == "Submit":
        page.route("**/preview", lambda route: None)
    end_session(page)
    if noticed_by == "Submit":
        page.locator("#submit-job").click()
    page.wait_for_url("**/sign-in?next=/new")
    page.unroute("**/preview")
    assert "hf_private" not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")

    sign_in(page, demo, "lead")
    expect(page.locator("#input-name")).not_to_have_value("half done")
    assert "hf_private" not in page.content()

    end_session(page)
    page.goto("/new")
    sign_in(page, demo, "researcher")
    expect_filled_in(page)


def test_import_warnings_outlast_a_failed_submit(page):
    page.get_by_role("button", name="Import a script").click()
    page.get_by_label("Paste the script").fill("#SBATCH --gres=gpu:t4:1\n#SBATCH -q x\nls")
    page.get_by_role("button", name="Fill in the form").click()
    expect(page.locator("#imported")).to_contain_text("Line 2: --qos=x")
    page.get_by_label("Name", exact=True).clear()
    page.locator("#submit-job").click()
    expect(page.get_by_role("alert")).to_contain_text("The job was not submitted.")
    expect(page.locator("#imported")).to_contain_text("Line 2: --qos=x", timeout=1000)


def test_an_error_in_a_folded_section_is_brought_into_view(page):
    page.set_viewport_size({"width": 1280, "height": 600})
    describe(page, "faulty", "sleep 1")
    section(page, "array").click()
    indices, error = page.get_by_label("Indices"), page.locator("#about-arrayIndices .error")
    indices.fill("9-1")
    expect(error).to_be_visible()
    section(page, "array").click()
    page.evaluate("scrollTo(0, 0)")
    page.locator("#submit-job").click()
    expect(page.get_by_role("alert")).to_contain_text("The job was not submitted.")
    expect(error).to_be_in_viewport(ratio=1, timeout=2000)
    expect(indices).to_be_focused()

    section(page, "array").click()
    page.evaluate("scrollTo(0, 0)")
    page.locator("#verdict").get_by_role("link", name="Indices").click(timeout=2000)
    expect(error).to_be_in_viewport(ratio=1)
    expect(indices).to_be_focused()


def test_an_error_at_a_group_of_boxes_is_brought_into_view(page):
    page.set_viewport_size({"width": 1280, "height": 600})
    describe(page, "faulty", "sleep 1")
    page.route("**/preview", lambda route: None)
    # This imitates a volume that is withdrawn while the form is open.
    page.locator("[name=volumes]").first.evaluate("box => { box.value = 'withdrawn'; }")
    page.locator("#submit-job").click()
    expect(page.get_by_role("alert")).to_contain_text("The job was not submitted.")
    expect(page.locator("#about-volumes .error")).to_be_in_viewport(ratio=1, timeout=2000)


def test_another_type_is_picked_in_place_of_a_closed_one(page):
    page.goto("/new?deviceType=H100")
    expect(page.locator("#verdict")).to_contain_text("H100 is not open to you", timeout=2000)
    with page.expect_response("**/preview"):
        describe(page, "moved", "sleep 1")
    expect(page.locator("#types :checked")).to_have_count(0)
    pick_type(page, "T4")
    expect(page.locator("#submit-job")).to_be_enabled()
