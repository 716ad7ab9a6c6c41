"""The manual's links, its table of contents, and the pages that are generated."""

import re

import pytest

import generate_c_reference
import generate_op_table
from manual.pages import PAGES, prose_of
from support import ROOT


def links_of(page):
    """Pairs of a file and an anchor, for the links into the checkout."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links_of(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert not broken


def test_the_readmes_table_has_each_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table]


@pytest.mark.parametrize("tool", [generate_c_reference, generate_op_table], ids=lambda tool: tool.PAGE.stem)
def test_a_generated_page_is_current(tool):
    if tool.PAGE.read_text() != tool.render():
        pytest.fail(f"docs/{tool.PAGE.name} is stale: run `./dev run python tools/{tool.__name__}.py`")


def test_the_c_reference_has_a_heading_for_each_function():
    slots = re.findall(r"^\w+", (ROOT / "include/c_api/slots.txt").read_text(), re.MULTILINE)
    headings = " ".join(re.findall(r"^### .*", generate_c_reference.PAGE.read_text(), re.MULTILINE))
    assert {f"frl_{slot}" for slot in slots} <= set(re.findall(r"\w+", headings))
