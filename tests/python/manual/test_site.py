"""How `./dev docs` prepares the pages for the site's generator, which these tests do not need."""

import tomllib

import pytest

import build_site

INDEX = """\
# Title

| [Not in the index](docs/early.md) |

## Manual

### Running models

| Page | Topic |
|---|---|
| [Python](docs/python.md), [arrays](docs/arrays.md#dtypes) | See also [Python](docs/python.md) |

### Working on Ferrule

| [Contributing](CONTRIBUTING.md) | |

The [changelog](CHANGELOG.md) has what is new.
"""


@pytest.fixture
def staged(tmp_path):
    """Stages a checkout whose docs/page.md has the given text."""

    def stage(text):
        files = dict.fromkeys(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"], "# Title\n")
        files |= {"docs/page.md": text, "docs/plot.png": "\0", "src/op.hpp": "// ```\n", ".ci/run": "true\n"}
        for name, contents in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(contents)
        result = build_site.Stage(tmp_path, tmp_path / "staged")
        result.add_pages()
        return result

    return stage


def test_the_navigation_follows_the_readmes_index():
    assert tomllib.loads(f"nav = {build_site.as_toml(build_site.navigation(INDEX))}")["nav"] == [
        {"Home": "README.md"},
        {"Running models": ["docs/python.md", "docs/arrays.md"]},
        {"Working on Ferrule": ["CONTRIBUTING.md"]},
        "CHANGELOG.md",
    ]


@pytest.mark.parametrize(
    ("written", "converted"),
    [
        ("```cpp file=main.cpp\nf[0](x);\n```\n", "```cpp\nf[0](x);\n```\n"),
        ("`f[0](x)` [home](../README.md#title) ![plot](plot.png)", None),
        (
            "[`op.hpp`](../src/op.hpp) [CI](../.ci/run)",
            "[`op.hpp`](../source/src/op_hpp.md) [CI](../source/_ci/run.md)",
        ),
        ("| `a \\| b` |\n\n`a \\| b`", "| `a | b` |\n\n`a \\| b`"),
    ],
)
def test_a_page_is_converted(staged, written, converted):
    stage = staged(written)
    assert (stage.folder / "docs/page.md").read_text() == (converted or written)
    assert not stage.broken_links


def test_a_linked_folder_becomes_a_listing_of_pages(staged):
    folder = staged("[source](../src)").folder
    assert "- [`op.hpp`](src/op_hpp.md)" in (folder / "source/src.md").read_text()
    assert "``````cpp\n// ```\n``````" in (folder / "source/src/op_hpp.md").read_text()


@pytest.mark.parametrize("target", ["missing.md", "../src/missing.hpp", "../.."])
def test_a_link_that_leads_to_nothing_in_the_checkout_is_broken(staged, target):
    assert staged(f"[link]({target})").broken_links == [f"docs/page.md: the checkout has no {target}"]
