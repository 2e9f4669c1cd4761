import json

import pytest

from harness_ext import mine
from support.browser import launch_chromium, open_page

pytestmark = pytest.mark.slow

POINT = "2. Why is <img src=x onerror=alert(1)> **so** for $n<p$ and {{ 3*4*5 }}?"
REVIEW = f"Weaknesses:\n1. The baseline in Table 2 is not tuned at all.\n{POINT}"
PAPER = {"paper": "A", "title": "Pruning </script>", "number": 7}
ROWS = [
    PAPER | {"reviewer": "xK3p", "review": REVIEW, "reply": "W1: Done."},
    {"paper": "B", "title": "Sorting", "number": 2, "reviewer": "9aQz", "review": "Q1: Why 7?", "mood": "glad"},
    PAPER | {"reviewer": "m2Lk", "review": REVIEW, "reply": "W1-W2: Done."},
]


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def page(write_files, tmp_path, browser):
    mine(*write_files({"a.json": json.dumps(ROWS)})).save(tmp_path)
    with open_page(tmp_path / "index.html", width=390, ready_selector=".point", browser=browser) as opened:
        yield opened


def test_every_review_is_shown_and_grouped_by_paper(page):
    assert [text.split()[0] for text in page.locator("h2").all_text_contents()] == ["A/xK3p", "A/m2Lk", "B/9aQz"]
    assert "mood: an unknown column" in page.text_content("section:last-child details")


def test_text_is_shown_as_written_with_unlinked_points_first(page):
    assert page.inner_text(".point p") == POINT
    assert page.locator("section:first-child .badge").all_inner_texts() == ["no link", "label"]
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_search(page):
    for query, expected_count in {"7": 2, "sorting": 1, "M2LK": 1, "absent": 0, "": 3}.items():
        page.fill("#search", query)
        assert page.locator("section:not([hidden])").count() == expected_count


def test_a_link_opens_the_full_text_at_its_sentence(page):
    page.press("text=reply sentence 0", "Enter")
    page.wait_for_selector("details[open] :target:has-text('W1: Done.')")
    assert page.locator(":target").is_visible()
