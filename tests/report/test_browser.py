import shutil

import pytest
from playwright.sync_api import expect

from siftloop.api.status import open_run
from siftloop.core.events import Halted, Ruled
from siftloop.engine.verdict import give_verdict
from siftloop.report.words import verdict_sentence
from siftloop.store.folder import RunFolder
from tests.support.browser import opened

pytestmark = pytest.mark.heavy
expect.set_options(timeout=30_000)


@pytest.mark.parametrize("kind", ["finished", "paused", "losses", "empty", "alone", "markup"])
def test_every_kind_of_run_fits_a_phone(browser, runs, report, kind):
    run = open_run(runs(kind))
    with opened(browser, report(runs(kind)).as_uri(), width=360, color_scheme="dark") as page:
        sentence = verdict_sentence(run.verdict, run.best) if run.verdict else run.state.capitalize()
        expect(page.locator("h1")).to_contain_text(sentence)
        expect(page.get_by_role("treeitem")).to_have_count(len(run.candidates))
        expect(page.locator(".chart:empty")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not any(word in page.inner_html("main") for word in ("NaN", "undefined", "Infinity", "null"))


def test_the_keyboard_reaches_a_candidate_its_votes_and_a_trace(browser, runs, report):
    state = RunFolder(runs("finished")).state()
    child = state.search.by_id[state.pick].lineage()[-2]
    with opened(browser, report(runs("finished")).as_uri()) as page:
        panel = page.locator("#candidate")
        page.get_by_role("tree").focus()
        for key in ("Home", "ArrowRight"):
            page.keyboard.press(key)
        expect(panel.locator("h3")).to_have_text(child.id)
        expect(panel).to_contain_text(child.rationale)
        expect(panel.locator(".added").last).to_contain_text(f"limit={child.number}")
        panel.get_by_role("button", name="Votes").press("Enter")
        vote = next(vote for vote in state.search.votes if child.id in (vote.first, vote.second))
        expect(panel).to_contain_text(state.jobs[vote.job].end.result.reasoning)
        for key in ("Tab", "Enter", *["Tab"] * 5, "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("dialog")).to_contain_text("[assistant]")
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_start_that_was_rewritten_gives_its_place_to_the_first_generation(browser, runs, report, tmp_path):
    run = RunFolder(shutil.copytree(runs("paused"), tmp_path / "run"))
    with run.writing() as journal:
        journal.append(Ruled(run.state().seconds, "c0", "It was only the reference."))
        journal.commit()
    assert run.state().baseline != "c0"
    with opened(browser, report(run.path).as_uri()) as page:
        expect(page.locator("#tasks .chip").first).to_have_text(run.state().baseline)
        expect(page.locator("#node-c0")).to_have_attribute("aria-level", "1")


def test_written_text_stays_text(browser, runs, report):
    shown = runs.markup.replace("\x1b", r"\u001b").replace("\u202e", r"\u202e")
    with opened(browser, report(runs("markup")).as_uri()) as page:
        for place in ("#verdict .notice", ".steps", "#change .diff", "#rejected", "#candidate"):
            expect(page.locator(place)).to_contain_text(shown)
        cell = page.locator(".strip i[class]").first
        cell.hover()
        expect(page.locator("#tooltip")).to_contain_text(shown)
        cell.click()
        expect(page.get_by_role("dialog")).to_contain_text(f"answer{shown}")
        assert page.locator("img").count() == 0


def test_lower_scores_win_where_lower_is_better(browser, runs, report):
    state = RunFolder(runs("losses")).state()
    lower = 0
    for task in state.plan.held_out:
        before, after = (
            state.held_out[side, task][0].end.result.items.get(task, 99) for side in ("c0", state.pick)
        )
        lower += after < before
    with opened(browser, report(runs("losses")).as_uri()) as page:
        expect(page.locator("#tasks summary").first).to_have_text(f"{state.pick} won {lower} tasks")
        expect(page.locator(f"#node-{state.pick}")).to_have_class("node shade4")
        expect(page.locator(".tile").first).to_contain_text("lower is better")


def test_a_large_run_says_what_was_left_out(browser, runs, report):
    with opened(browser, report(runs("wide")).as_uri()) as page:
        expect(page.locator("footer")).to_contain_text("traces")
        page.get_by_label("Go to a candidate").fill("c150")
        expect(page.locator("#candidate h3")).to_have_text("c150")
        places = page.locator(".node rect").evaluate_all(
            "all => all.map(r => `${r.x.baseVal.value} ${r.y.baseVal.value}`)"
        )
        assert len(set(places)) == 160


def test_runs_lie_side_by_side_in_light_and_dark(browser, runs, report):
    with opened(browser, report(runs("finished"), runs("other")).as_uri(), color_scheme="light") as page:
        expect(page.locator("tbody tr")).to_have_count(2)
        expect(page.locator("#progress .line")).to_have_count(4)
        expect(page.locator(".notice")).to_have_count(0)
        page.get_by_role("button", name="other").click()
        expect(page.locator(".hero")).to_contain_text("best-of-n")
        expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
        page.get_by_label("Switch between light and dark").click()
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 21)")


def test_the_live_page_follows_the_run_and_keeps_the_readers_place(browser, runs, viewing, tmp_path):
    folder = RunFolder(shutil.copytree(runs("paused"), tmp_path / "run"))
    with viewing(folder.path) as (url, _), opened(browser, url) as page:
        expect(page.locator("h1")).to_contain_text("Paused")
        expect(page.get_by_text("Held-out tasks", exact=True)).to_have_count(0)
        page.locator("#node-c1").click()
        expect(page.locator("#candidate .added").last).to_contain_text("limit=1")
        with folder.writing() as journal:
            journal.append(Halted(folder.state().seconds, "finished", verdict=give_verdict(folder.state())))
            journal.commit()
        expect(page.locator("h1")).to_contain_text("held-out tasks")
        expect(page.locator("#candidate h3")).to_have_text("c1")
        expect(page.get_by_role("tree")).to_be_focused()
        page.locator(".strip i[class]").first.click()
        expect(page.get_by_role("dialog")).to_contain_text("held-out answer")
