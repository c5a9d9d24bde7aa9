import re

import pytest
from playwright.sync_api import expect

from tests.browser.steps import MARKUP, describe, pick_type, submit

pytestmark = pytest.mark.browser

WRITE = """async (pages) => {
    const { Terminal } = await import("/static/web/js/terminal.js");
    const element = document.createElement("pre");
    const terminal = new Terminal(element);
    pages.forEach((text) => terminal.write(text));
    return element.textContent;
}"""


def test_the_log_shows_what_a_terminal_would_and_keeps_only_its_end(page):
    def shown(*pages):
        return page.evaluate(WRITE, list(pages))

    assert shown("10%\r50%", "\r100%\r\n\x1b[3", "1mred\x1b[0m\n\x1b]0;title\x07end\r") == "100%\nred\nend"
    nested_bars = "\repoch 1\n\rbatch 1\x1b[A", "\n\rbatch 2\x1b[A", "\repoch 2\n\ndone"
    assert shown(*nested_bars) == "epoch 2\nbatch 2\ndone"
    assert shown("a\nb\n\x1b[2A\x1b[2Kc\n\x1b[2K", "\x1b[9A") == "c\n\n"
    assert shown("\x1b]8;;https://example.org\x1b\\link\x1b]8;;\x1b", "\\\tand\x00 on") == "link\tand on"
    long = shown("a fairly long line of the log\n" * 40_000, "last\n")
    assert len(long) <= 400_000
    assert long.startswith("a fairly long line of the log\n")
    assert long.endswith("last\n")
    assert 300_000 < len(shown("x" * 1_000_000)) <= 400_000


def test_colours_are_drawn_and_a_search_steps_through_its_matches(page):
    filler = "step\n" * 200
    text = f"Loss 1\n{filler}\x1b[1;31mlo\x1b[38;5;21mss\x1b[0m 2 {MARKUP}\n{filler}"
    reply = {"attempt": 1, "worker": 0, "text": text, "complete": True, "offset": 0, "nextOffset": 9, "size": 9}
    page.route(re.compile(r"/logs\?"), lambda route: route.fulfill(json=reply))
    pick_type(page, "cpu-amd64")
    describe(page, "colours", "true")
    submit(page)
    expect(page.locator("#state")).to_have_text("Succeeded")
    page.reload()

    log = page.get_by_role("log")
    red, blue = log.get_by_text("lo", exact=True), log.get_by_text("ss", exact=True)
    expect(red).to_have_css("font-weight", "700")
    colours = {each.evaluate("part => getComputedStyle(part).color") for each in (log, red, blue)}
    assert len(colours) == 3
    expect(log.locator("img, b")).to_have_count(0)

    search, found = page.get_by_label("Find in the log"), page.locator("#log-found")
    search.fill("LOSS")
    expect(found).to_have_text("1 / 2")
    expect(log.get_by_text("Loss 1")).to_be_in_viewport()
    expect(page.get_by_label("Follow")).not_to_be_checked()
    search.press("Enter")
    expect(found).to_have_text("2 / 2")
    expect(red).to_be_in_viewport()
    search.fill("alert(1)")
    expect(found).to_have_text("1 / 1")
    search.fill(".*")
    expect(found).to_have_text("No matches")
