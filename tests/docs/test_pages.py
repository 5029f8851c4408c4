"""What holds for every page: its links lead somewhere, and some test takes each of its blocks."""

import os

import pytest
from context import CONTEXTS
from manual import BLOCKS, GUIDES, PAGES, ROOT, Page, blocks

CHECKED_LANGUAGES = ("c", "cpp", "cmake", "text", "python", "sh", "csv")


def test_every_block_is_in_a_language_that_is_checked():
    assert [f"{block} ({block.language})" for block in BLOCKS if block.language not in CHECKED_LANGUAGES] == []


def test_blocks_are_found_however_they_are_written():
    page = Page("page", "# A\n\n```\n# a\n```\n- item\n\n  ~~~sh\n  b\n  ~~~\n\n    c\n")
    assert [(block.language, block.text.strip()) for block in page.blocks] == [
        ("", "# a"),
        ("sh", "b"),
        ("indented", "c"),
    ]


@pytest.mark.parametrize("language", CONTEXTS)
def test_every_context_has_its_block(language):
    assert set(CONTEXTS[language]) - {block.place for block in blocks(language)} == set()


def is_broken(page, link):
    if link.startswith("https://"):
        return False
    path, _, anchor = link.partition("#")
    target = os.path.normpath(os.path.join(os.path.dirname(page.name), path)) if path else page.name
    if anchor:
        return target not in PAGES or anchor not in PAGES[target].anchors
    return target.startswith("..") or not (ROOT / target).exists()


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    assert [link for link in page.links if is_broken(page, link)] == []


def linked_from(name):
    folder = os.path.dirname(name)
    return {os.path.normpath(os.path.join(folder, link.partition("#")[0])) for link in PAGES[name].links}


def test_an_index_links_to_every_page():
    linked = linked_from("README.md") | linked_from("docs/index.md") | linked_from("docs/design/index.md")
    assert {name for name in PAGES if name.startswith("docs/")} - linked == set()


def test_the_readme_links_to_every_guide():
    assert set(GUIDES) - linked_from("README.md") == set()
