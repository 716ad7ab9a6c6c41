"""The manual's links, its table of contents, and the pages that are generated."""

import ast
import importlib
import re

import pytest

import generate_c_reference
import generate_cpp_reference
import generate_op_table
import generate_python_reference
from manual.pages import PAGES, prose_of
from support import ROOT

GENERATORS = [generate_c_reference, generate_cpp_reference, generate_op_table, generate_python_reference]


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
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table]


@pytest.mark.parametrize("tool", GENERATORS, ids=lambda tool: tool.PAGE.stem)
def test_a_generated_page_is_current(tool):
    if tool.PAGE.read_text() != tool.render():
        pytest.fail(f"docs/{tool.PAGE.name} is stale: run `./dev run python tools/{tool.__name__}.py`")


def test_the_c_reference_has_a_heading_for_each_function():
    slots = re.findall(r"^\w+", (ROOT / "include/c_api/slots.txt").read_text(), re.MULTILINE)
    headings = " ".join(re.findall(r"^### .*", generate_c_reference.PAGE.read_text(), re.MULTILINE))
    assert {f"frl_{slot}" for slot in slots} <= set(re.findall(r"\w+", headings))


def test_each_cpp_class_has_a_comment():
    declarations = generate_cpp_reference.public_declarations()
    classes = [found for found in declarations if found.kind in ("CXXRecordDecl", "EnumDecl")]
    assert {"Graph", "OpBuilder", "DType", "lowering::Chain"} <= {found.name for found in classes}
    assert not [found.name for found in classes if not found.comment]


def test_the_cpp_reference_shows_what_a_class_inherits_from_detail_as_its_own():
    page = generate_cpp_reference.PAGE.read_text()
    assert "OpBuilder& doc(std::string text);" in page
    assert "static Graph adopt(frl_graph* raw);" in page
    assert "detail::" not in page


def test_each_python_class_and_function_has_a_docstring():
    definitions = generate_python_reference.public_definitions()
    described = ast.ClassDef | ast.FunctionDef
    assert not [name for name, found in definitions if isinstance(found.node, described) and not found.doc]


@pytest.mark.parametrize("module", ["ferrule", "ferrule.training", "ferrule.ort"])
def test_the_python_reference_has_each_member_that_a_class_has_at_run_time(module):
    """The reference reads the compiled classes from their stub, which could fall behind them."""
    listed = dict(generate_python_reference.public_definitions())
    missing = []
    for name in importlib.import_module(module).__all__:
        exported = getattr(importlib.import_module(module), name)
        for base in (base for base in getattr(exported, "__mro__", ()) if base.__module__.startswith("ferrule")):
            doc = exported.__doc__ or ""  # It may describe some members in their place.
            members = (member for member in vars(base) if member[0] != "_" and f"`{member}`" not in doc)
            missing += [member for member in members if f"{module}.{name}.{member}" not in listed]
    assert not missing
