"""Every relative link in the manual leads to a file, and to a heading in it if it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest

from tests.library.manual import PAGES, prose

# [text](target), a reference's definition, and HTML's attributes.
LINK = re.compile(r"""(?:\]\(|^\[[^]]+\]: +|\b(?:src|href)=")([^\s)"]+)""", re.MULTILINE)


def anchors(page):
    """As GitHub makes them: lower case, no punctuation, and a number on a repeated heading."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{turn}" if turn else slug for slug, count in counts.items() for turn in range(count)}


def broken_links(page):
    for link in LINK.findall(re.sub(r"`[^`\n]+`", "", prose(page))):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_s_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (tmp_path / "other.md").write_text("# moorage's `own.yaml`\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n[a](#top) [b](other.md#moorages-ownyaml) [c](https://example.com/x) `[d](code)`\n"
        "[e](#bottom) [f](other.md#comment) ![g](absent.svg)\n"
    )
    assert list(broken_links(page)) == ["#bottom", "other.md#comment", "absent.svg"]
