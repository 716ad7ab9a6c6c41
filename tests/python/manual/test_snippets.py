"""Every code block of the manual is run, is checked against its source, or says why it cannot be."""

import contextlib
import re
import subprocess

import pytest

from languages.conftest import ENVIRONMENT
from manual import givens
from manual.pages import PAGES, Block, Reader, blocks_of, prose_of, shows
from support import ROOT

# What CI compiles and runs. The other tests and examples need PyTorch, MXNet or a download.
QUOTABLE = re.compile(
    r"\.ci/run$|(include|src|plugins|bindings|examples/extensions)/|examples/clients/run_model|tests/(?!large/|mxnet/)"
)
NEEDS = {"gpu", "download", "pytorch", "jax", "mxnet", "minutes"}
REFERENCES = {ROOT / "docs" / "cpp-reference.md", ROOT / "docs" / "python-reference.md"}

# Two ranks on any one machine, as any user, through shared memory.
MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def is_quoted(block):
    source = (ROOT / block.argument).read_text()
    if block.language != "sh":
        return shows(block.text, source)
    commands = (line.partition(" #")[0].strip() for line in block.text.splitlines())
    return all(re.search(rf"(?<!\S){re.escape(command)}$", source, re.MULTILINE) for command in commands)


def is_well_formed(block):
    if block.language == "python":
        compile(block.text, str(block), "exec")
    return block.language != "sh" or subprocess.run(["bash", "-n", "-c", block.text]).returncode == 0


def fault_of(block, before, after):
    """Why nothing would notice if the block were wrong."""
    match block.mark:
        case "from" if not QUOTABLE.match(block.argument) or block.argument.endswith(".md"):
            return f"CI does not run {block.argument}"
        case "from":
            return None if is_quoted(block) else f"{block.argument} does not have this text"
        case "file":
            return None if any(later.is_run for later in after) else "no block that is run follows this file"
        case "output":
            return None if before and before[-1].is_run else "the block before this output is not run"
        case "generated":  # Another test checks that these pages are current.
            return None if block.page in REFERENCES else "no tool generates this page"
        case "needs" if block.argument not in NEEDS:
            return f"`needs` takes one of {sorted(NEEDS)}"
        case "needs":
            return None if is_well_formed(block) else "its syntax is wrong"
    return None if block.is_run or block.language == "mermaid" else "it is not run, and has no known mark"


def faults_of(blocks):
    faults = ((block, fault_of(block, blocks[:i], blocks[i + 1 :])) for i, block in enumerate(blocks))
    return [f"{block}: {fault}" for block, fault in faults if fault]


@every_page
def test_each_block_is_accounted_for(page):
    assert not (faults := faults_of(blocks_of(page))), "\n".join([*faults, "See docs/testing.md#the-manual"])
    assert not re.search(r"```|~~~|<pre|\n\n {4}", prose_of(page)), "a block is not properly fenced"


@pytest.mark.parametrize("page", [p for p in PAGES if any(b.is_run for b in blocks_of(p))], ids=lambda page: page.stem)
def test_a_reader_can_follow_the_page(page, context, tmp_path, monkeypatch):
    for name, value in (ENVIRONMENT | MPI).items():
        monkeypatch.setenv(name, value)
    names = {}
    with context.as_default():
        with contextlib.chdir(tmp_path):
            if not page.stem.startswith("tutorial"):  # Those start from nothing.
                names |= givens.every_page()
            if own := getattr(givens, page.stem.replace("-", "_"), None):
                names |= own() or {}
        Reader(tmp_path, names).follow(blocks_of(page))


def block(language, mark="", argument="", text="true"):
    return Block(PAGES[0], 1, language, mark, argument, text)


@pytest.mark.parametrize(
    "unchecked",
    [
        block(""),
        block("cpp"),
        block("cpp", "generated"),
        block("sh", "skip"),
        block("sh", "needs", "luck"),
        block("sh", "needs", "gpu", "echo ("),
        block("cpp", "file", "unused.cpp"),
        block("text", "output"),
        block("c", "from", "examples/extensions/cube/cube.c", "int never_written;"),
        block("python", "from", "tests/large/test_torch.py", "import torch"),
        block("sh", "from", ".ci/run", "./dev test-pack"),
    ],
)
def test_a_block_that_nothing_checks_is_a_fault(unchecked):
    assert faults_of([unchecked])


@pytest.mark.parametrize(
    "wrong",
    [
        [block("sh", text="false && true\ntrue")],
        [block("sh", "fails")],
        [block("python", text="print(12)"), block("text", "output", text="13")],
    ],
)
def test_a_block_that_goes_wrong_stops_the_reader(wrong, tmp_path):
    with pytest.raises(AssertionError, match=r"README\.md:1"):
        Reader(tmp_path).follow(wrong)
