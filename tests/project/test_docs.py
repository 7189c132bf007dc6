"""The manual's Python runs, its TOML is a valid configuration, and its links resolve."""

import re

import pytest

import ipcrt
from ipcrt import _config as config
from support.paths import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(language):
    """Each block is padded, so that an error gives its line in the page."""
    for page in PAGES:
        text = page.read_text()
        for block in re.finditer(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, block.start(1))
            yield pytest.param(str(page), "\n" * line + block[1], id=f"{page.name}:{line}")


@pytest.fixture(scope="module")
def home():
    """One system for all the pages, as their reader would have."""
    with ipcrt.Runtime() as runtime:
        yield runtime.home


@pytest.mark.parametrize(("page", "source"), list(blocks("python")))
def test_python_runs(page, source, home, monkeypatch):
    monkeypatch.setenv("IPCRT_HOME", str(home))
    exec(compile(source, page, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize(("page", "source"), list(blocks("toml")))
def test_toml_is_accepted(page, source):
    config.parse(source.encode(), page)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def relative_links(page):
    """Each as the file that it leads to, and the anchor there or ""."""
    for link in re.findall(r"]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in relative_links(PAGES[0])}


def test_each_source_path_that_a_page_or_a_comment_names_exists():
    patterns = "csrc/**/*.[ch]", "ipcrt/**/*.py"
    files = [*PAGES, *(file for pattern in patterns for file in CHECKOUT.glob(pattern))]
    path = r"(?<![\w/.-])(?:csrc|tests|bench|ipcrt(?=/_))/[\w/]*(?:\.(?:py|c|h)\b|/)"
    named = {(file.name, found) for file in files for found in re.findall(path, file.read_text())}
    assert named and not {each for each in named if not (CHECKOUT / each[1]).exists()}
