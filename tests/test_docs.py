"""What holds for every page. Examples that run are tested beside their features."""

import json
import re

import pytest

from lurus_protocol import VERSION
from support.schema import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for path in re.findall(r"`((?:server|protocol|clients|tests|scripts|spec)/[\w./-]+)`", text):
        assert (ROOT / path).exists(), path


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [p.name for p in ROOT.glob("docs/*.md") if f"](docs/{p.name})" not in readme] == []


@pytest.mark.parametrize("name", ["configuration.md", "permissions.md", "sandbox.md"])
def test_the_example_settings_are_accepted(scratch, name):
    (block,) = re.findall(r"^```json\n(.*?)^```", (ROOT / "docs" / name).read_text(), re.M | re.S)
    scratch.settings(**json.loads(block))
    assert scratch.daemon().prompt("hello")[-1]["status"] == "success"


def test_the_changelog_has_this_version_and_no_release_twice():
    releases = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert VERSION in releases and len(set(releases)) == len(releases)
