import shutil
from functools import partial
from urllib.parse import urlencode

import pytest

from harness_ext import report
from support.browser import launch_chromium, open_page
from support.simulated_models import MARKUP_NAME, REFUSAL, UNPARSABLE_RESPONSE

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

POOR_AM, POOR_APE = (f"{MARKUP_NAME} sample_{problem}_indices 4-shot" for problem in ("am", "ape"))
CURRENT_TRIAL = ".trials [aria-current=true]"


@pytest.fixture(scope="module")
def browser(study):
    with launch_chromium() as launched:
        yield launched


@pytest.fixture
def open_report(study, browser):
    return partial(open_page, study / "report/index.html", browser=browser)


def make_fragment(**state):
    return f"#{urlencode(state)}"


def get_focus(page):
    return page.evaluate("document.activeElement.id || document.activeElement.textContent")


def test_the_page_names_the_best_model_and_has_a_glossary(open_report):
    with open_report() as page:
        expect(page.locator("#ranking_am .badge", has_text="not significantly different")).to_be_in_viewport()
        assert "good leads" in page.inner_text(".ranking:has(#ranking_ape)")
        assert MARKUP_NAME in page.inner_text("#ranking_am")
        assert "% unreadable" in page.inner_text("#ranking_am tr:has-text('=1+1')")
        assert "gives the gold answer" in page.inner_text("#ranking_am tr:has-text('baseline-oracle')")
        assert "copying the sentences" in page.inner_text("#grid")
        assert page.inner_text("body").count("copying the sentences") == 1
        assert "pilot sample_am_indices 4-shot has 2 of the 18 documents" in page.inner_text("#ranking")
        models = page.locator("#verdicts .cards h3").all_text_contents()
        assert models == [MARKUP_NAME, "good", "pilot (wording 2)", "twin (default temperature)"]
        priced = page.locator("#dollars [data-run]").evaluate_all("(all) => all.map((node) => node.dataset.run)")
        assert sorted(label.split()[0] for label in priced) == ["good"] * 5 + ["twin"]


def test_links_back_and_reload_keep_the_view(open_report):
    with open_report(fragment=make_fragment(run=POOR_APE, doc="test-3", trial=2, search="the")) as page:
        heading = page.locator("#detail h3")
        expect(heading).to_be_in_viewport()
        page.click("text=Trial 4")
        page.click("#list >> text=test-5")
        page.click("nav >> text=Findings")
        page.reload()
        expect(heading).to_have_text("test-5")
        for _ in range(2):
            page.go_back()
        expect(heading).to_have_text("test-3")
        expect(page.locator(CURRENT_TRIAL)).to_contain_text("Trial 4")
        page.go_back()
        expect(page.locator(CURRENT_TRIAL)).to_contain_text("Trial 2")
        assert (page.input_value("#run"), page.input_value("#search")) == (POOR_APE, "the")


@pytest.mark.parametrize(
    ("selector", "section"),
    [("nav >> text=Findings", "#verdicts"), ("#runs button:text-is('Score')", "#all"), ("text=Trial 2", "#documents")],
)
def test_a_copied_link_opens_at_the_view_that_it_names(open_report, selector, section):
    with open_report(fragment=make_fragment(run=POOR_AM, find="good")) as page:
        page.click(selector)
        fragment = page.evaluate("location.hash")
    with open_report(fragment=fragment) as page:
        expect(page.locator(f"{section} > h2")).to_be_in_viewport()


@pytest.mark.parametrize(("state", "section"), [({"sort": "-Score"}, "#all"), ({"search": "the"}, "#documents")])
def test_a_link_without_a_view_opens_where_its_keys_apply(open_report, state, section):
    with open_report(fragment=make_fragment(**state)) as page:
        expect(page.locator(f"{section} > h2")).to_be_in_viewport()


def test_a_link_to_a_missing_run_or_document_shows_a_message(open_report):
    with open_report(fragment=make_fragment(run="gone"), ready_selector="text=no responses of “gone”") as page:
        page.select_option("#run", POOR_AM)
        page.wait_for_selector("#detail .line")
        page.evaluate("location.hash += '&doc=test-99'")
        page.wait_for_selector("text=test-99 is not in the list")


def test_rows_and_points_open_their_runs(open_report):
    with open_report() as page:
        for selector, label in {
            "#ranking_ape tr:has-text('=1+1') td.number": POOR_APE,
            "#table1 tr:has-text('good, symbolic') td:nth-child(3)": "good sample_ape_indices 4-shot",
            "#table1 tr:has-text('good, concrete') a": "good sample_am_concrete 0-shot",
            "#figure4 use[data-run='good sample_ape_indices 0-shot']": "good sample_ape_indices 0-shot",
            "#runs tr:has-text('pilot')": "pilot sample_am_indices 4-shot",
        }.items():
            page.click(selector)
            expect(page.locator(".panel > h4")).to_contain_text(label)
            expect(page.locator(".panel > h4")).to_be_in_viewport()


def test_all_runs_sort_and_filter(open_report):
    with open_report() as page:
        page.fill("#find", "GOOD am_")
        page.click("#runs button:text-is('Score')")
        page.reload()
        scores = page.locator("#runs tbody tr:visible td:nth-child(5)")
        expect(scores).to_have_count(3)
        descending = [float(text.split()[0]) for text in scores.all_text_contents()]
        assert descending == sorted(descending, reverse=True)
        page.click("#runs button:text-is('Score')")
        assert [float(text.split()[0]) for text in scores.all_text_contents()] == descending[::-1]


def test_a_filter_opens_a_matching_trial(open_report):
    with open_report(fragment=make_fragment(run=POOR_AM, show="unreadable")) as page:
        warnings = {}
        for option in page.locator("#list li").all():
            option.click()
            expect(page.locator(CURRENT_TRIAL + " b")).to_be_visible()
            expect(page.locator(".response .warnings")).to_be_in_viewport()
            warnings[page.inner_text(".response pre")] = page.inner_text(".warnings")
        assert warnings.keys() == {REFUSAL, UNPARSABLE_RESPONSE}
        assert warnings[REFUSAL].startswith("The request was refused")
        assert warnings[UNPARSABLE_RESPONSE].startswith("No answer could be parsed")
        assert not any("was parsed" in text for text in warnings.values())

        page.click("#errors_am tr:has-text('=1+1') td:nth-last-child(3)")
        expect(page.locator("#show")).to_have_value("refused")
        expect(page.locator(".response pre")).to_have_text(REFUSAL)
        page.select_option("#show", "truncated")
        page.wait_for_selector("text=No document matches")


def test_two_runs_are_compared_lowest_score_first(open_report):
    with open_report(fragment=make_fragment(run="good sample_ape_indices 4-shot")) as page:
        page.select_option("#beside", POOR_APE)
        page.wait_for_selector(".panel:nth-child(2) path", state="attached")
        scores = [float(text) for text in page.locator("#list .detail").all_text_contents()]
        assert len(scores) == 9
        assert scores == sorted(scores)
        expect(page.locator("#list li", has_text="test-5")).to_contain_text("100.0")  # no links, and none predicted
        page.select_option("#run", POOR_AM)
        page.select_option("#beside", "baseline-trained sample_am_indices 0-shot")
        expect(page.locator(".panel:nth-child(2) > h4")).to_contain_text("sees paragraph breaks")


def test_the_keyboard_reaches_a_trial_and_keeps_the_focus(open_report):
    with open_report() as page:
        page.focus("#ranking_am a")
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".panel > h4")).to_have_text(POOR_AM)
        ids = page.locator("#list li").evaluate_all("(all) => all.map((node) => node.firstChild.data)")
        for key, index in {"End": -1, "ArrowUp": -2, "Home": 0, "ArrowDown": 1}.items():
            page.keyboard.press(key)
            expect(page.locator("#detail h3")).to_have_text(ids[index])
            assert get_focus(page) == "list"
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(CURRENT_TRIAL)).to_contain_text("Trial 2")
        assert get_focus(page).startswith("Trial 2")


def test_a_phone_in_dark_mode(open_report):
    with open_report(width=390, dark=True, fragment=make_fragment(run=POOR_APE)) as page:
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 27)"
        for table in ("#ranking_am", "#table1", "#runs"):
            row = page.locator(f"{table} tr:has-text('twin')")
            row.locator("td.number").first.scroll_into_view_if_needed()
            for cell in (row.locator("th"), row.locator("td.number").first):
                expect(cell).to_be_in_viewport(ratio=0.99)
        labels = page.locator(".plots text").evaluate_all("(all) => all.map((node) => node.getBoundingClientRect())")
        assert all(box["height"] >= 11 and box["left"] >= 0 and box["right"] <= 390 for box in labels)

        page.click("#list li:last-child")
        expect(page.locator(".response pre")).to_be_in_viewport()


def test_a_page_from_before_a_rebuild_shows_no_other_models_responses(study, browser, tmp_path):
    directory = shutil.copytree(study / "report", tmp_path / "report")
    with open_page(directory / "index.html", browser=browser, fragment=make_fragment(run=POOR_APE)) as page:
        report(study / "runs/twin", directory)
        page.select_option("#run", POOR_AM)
        page.wait_for_selector("text=If the report was rebuilt, reload")
        page.select_option("#run", "twin sample_am_indices 4-shot")
        expect(page.locator("#count")).to_contain_text("18 of 18")
