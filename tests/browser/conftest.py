from functools import partial

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.steps import sign_in
from tests.support.processes import running_demo
from tests.support.programs import chromium

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# What htmx logs when a newer request takes the place of one in flight, as the form means it to.
ABORTED = ("htmx:sendAbort", "htmx:afterRequest")


# Not for the whole session: it would take CPU from the tests that follow.
@pytest.fixture(scope="package")
def shared_demo(tmp_path_factory):
    with running_demo(tmp_path_factory.mktemp("demo")) as demo:
        token = demo.token("admin")
        yield demo, partial(demo.end_jobs, token, but=demo.unfinished_jobs(token))


@pytest.fixture(scope="module")
def demo(shared_demo):
    """Modules share one demo. Each finds the jobs of earlier ones ended, and all else as they left it."""
    demo, end_tests_jobs = shared_demo
    end_tests_jobs()
    return demo


# Not for the whole session: while Playwright's event loop runs, Django refuses database calls in this thread.
@pytest.fixture(scope="package")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=QUIET)


@pytest.fixture
def complaints():
    """Console errors, which include policy violations. A test that causes one on purpose takes it out."""
    return []


@pytest.fixture
def page(demo, browser, complaints):
    """Signed in as `researcher`, on the form."""
    requested = []
    with browser.new_context(base_url=demo.address, timezone_id="Asia/Shanghai", locale="en-US") as context:
        page = context.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.goto("/new")
        sign_in(page, demo, "researcher")
        yield page
        assert [each for each in complaints if not each.startswith(ABORTED)] == []
    assert [url for url in requested if not url.startswith(f"{demo.address}/")] == []
