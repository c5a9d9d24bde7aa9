import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.demo import running_demo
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


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """A first start takes several times as long as a later one, so each module begins from a copy."""
    folder = tmp_path_factory.mktemp("seeded")
    with running_demo(folder):
        pass
    return folder / "home"


@pytest.fixture(scope="module")
def demo(seeded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    shutil.copytree(seeded, folder / "home")
    with running_demo(folder) as demo:
        yield demo


# Not for the whole session: while Playwright's event loop runs, Django refuses database calls in this thread.
@pytest.fixture(scope="module")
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
        page.get_by_label("Username").fill("researcher")
        page.get_by_label("Password").fill(demo.passwords["researcher"])
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_url(f"{demo.address}/new")
        yield page
        assert [each for each in complaints if not each.startswith(ABORTED)] == []
    assert [url for url in requested if not url.startswith(f"{demo.address}/")] == []
