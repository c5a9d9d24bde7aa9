"""The manual's links, and the paths that it sends a developer to, lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_a_target(page):
    broken = []
    for path, anchor in re.findall(r"\]\(([^):#]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("name", ["architecture", "internals", "development"])
def test_every_source_path_exists(name):
    paths = re.findall(r"`((?:[\w.]+/)+\w+\.py)`", (ROOT / "docs" / f"{name}.md").read_text())
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
