import re

from tests.paths import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SOURCES = [
    path for top in ("optimizer", "metrics", "server", "experiments") for path in (ROOT / top).rglob("*.py")
]


def exists(folder, link):
    file, _, anchor = link.partition("#")
    if not (folder / file).exists():
        return False
    return not anchor or anchor in anchors((folder / file).read_text())


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_manual_leads_somewhere():
    links = [
        (page, page.name + link if link.startswith("#") else link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ]
    assert links
    assert [(page.name, link) for page, link in links if not exists(page.parent, link)] == []


def test_every_page_that_the_code_names_exists():
    named = {
        link for path in SOURCES for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())
    }
    assert named
    assert [link for link in named if not exists(ROOT, link)] == []
