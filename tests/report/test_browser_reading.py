"""Reading a finished run in Chromium: traces, failures, diffs and the address."""

import re

import pytest
from playwright.sync_api import expect

import siftloop
from siftloop.cli.main import main
from tests.support.browser import opened
from tests.support.project import make_project
from tests.support.router_run import CONCLUSION, LOST, REJECTION, SENTENCE, TASKS

pytestmark = pytest.mark.heavy
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def url(runs, tmp_path_factory):
    out = tmp_path_factory.mktemp("page") / "report.html"
    assert main(["report", str(runs("router")), "--out", str(out)]) == 0
    return out.as_uri()


@pytest.fixture
def page(browser, url):
    with opened(browser, url) as page:
        yield page


@pytest.fixture(params=["file", "live"])
def either_page(request, browser, url, runs, viewing):
    if request.param == "file":
        yield request.getfixturevalue("page")
    else:
        with viewing(runs("router")) as (live, _), opened(browser, live) as page:
            yield page


def tab(page, name):
    page.locator(".tabs").get_by_role("button", name=name).click()


def open_trial(page, candidate, task):
    page.locator(f"#node-{candidate}").click()
    tab(page, "Trials")
    page.locator("#candidate").get_by_role("button", name=task).first.click()
    return page.get_by_role("dialog")


@pytest.mark.parametrize("several", [False, True])
def test_a_trace_has_an_address_and_back_closes_it(browser, runs, report, url, several):
    with opened(browser, report(runs("other"), runs("router")).as_uri() if several else url) as page:
        if several:
            page.get_by_role("button", name="router").click()
        dialog, title = open_trial(page, "c2", TASKS[118]), f"c2 on {TASKS[118]}"
        with opened(browser, page.url) as colleague:
            page.reload()
            for each in (page, colleague):
                expect(each.get_by_role("dialog")).to_contain_text(title)
                each.go_back()
                expect(each.get_by_role("dialog")).to_be_hidden()
                expect(each.locator("#candidate h3")).to_have_text("c2")
                expect(each.locator(".tabs [aria-pressed=true]")).to_contain_text("Trials")
        page.go_forward()
        expect(dialog).to_contain_text(title)
        page.keyboard.press("Escape")
        page.wait_for_url(lambda address: "trace=" not in address)
        page.go_back()
        expect(page.locator("#candidate h3")).to_have_text("c5")
        expect(dialog).to_be_hidden()
        if several:
            page.go_back()
            expect(page.locator("h1")).to_have_text("2 runs side by side")


def test_an_address_that_names_nothing_shows_the_pick(browser, url):
    for choices in ("trace=99999&candidate=c99", "trace=length&tab=constructor&only=toString&run=7", "%&="):
        with opened(browser, f"{url}#{choices}") as page:
            expect(page.locator("#candidate h3")).to_have_text("c5")
            expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_link_to_a_section_opens_there(browser, page):
    page.get_by_role("link", name="Progress").click()
    with opened(browser, page.url) as colleague:
        expect(colleague.locator("#progress h2")).to_be_in_viewport()


def test_failures_are_grouped_with_what_was_mended(either_page):
    page = either_page
    own, mended = (page.locator("#failures .card").nth(n) for n in range(2))
    expect(own).to_contain_text("6 of 122 trials scored under 100.0%")
    expect(own.locator("tr", has_text="German").locator(".number")).to_have_text("2 of 40")
    for group, figures in {
        'answered "billing"': ["30", "0"],
        '"shipping"': ["5", "5"],
        "KeyError: N": ["30", "0"],
    }.items():
        expect(mended.locator("tr", has_text=group).locator(".number")).to_have_text(figures)
    mended.locator(".broken").get_by_role("button", name=LOST).click()
    expect(page.locator(".parting")).to_contain_text("The start scored 100.0%. c5 scored 0.0%.")
    page.keyboard.press("Escape")
    page.locator("#node-c0").click()
    tab(page, "Failures")
    page.locator("#candidate tr", has_text="KeyError").get_by_role("button").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("KeyError: 3")


def test_a_lost_task_opens_a_failing_trial_with_its_repeats_and_the_starts(page):
    page.get_by_text("c5 lost 1 task").click()
    page.locator("#tasks").get_by_role("button", name=LOST).click()
    dialog = page.get_by_role("dialog")
    expect(dialog.locator("h3")).to_have_text(f"c5 on {LOST}: 0.0%")
    repeats = dialog.get_by_role("group", name="3 trials of this task").get_by_role("button")
    expect(repeats).to_have_text(["100.0%", "0.0%", "100.0%"])
    dialog.get_by_role("button", name="Beside the start's trace").click()
    expect(dialog.get_by_role("group", name="The start's trials").get_by_role("button")).to_have_count(3)
    parting = dialog.locator(".parting")
    expect(parting).to_contain_text("They first part at Call 1, system.")
    expect(parting.locator("mark.added")).to_have_text("A request for money back is a refund.")
    parting.get_by_role("button", name="Call 14, assistant").click()
    marks = dialog.locator(".differs", has_text="Call 14, assistant").locator("mark")
    expect(marks).to_have_text(["shipping", "account"])
    expect(marks.last).to_be_in_viewport()
    repeats.first.click()
    expect(parting).not_to_contain_text("replies first differ")
    page.go_back()
    expect(dialog).to_be_hidden()


def test_trials_can_be_searched_and_filtered(either_page):
    page = either_page
    tab(page, "Trials")
    tasks = page.locator("#candidate tbody .link")
    page.get_by_label("Filter the trials").select_option("Lost against the start")
    expect(tasks).to_have_text([LOST] * 3)
    page.get_by_label("Filter the trials").select_option("Failed")
    expect(tasks).to_have_count(6)
    page.get_by_label("Search the trials").press_sequentially("ord110x")
    expect(tasks).to_have_text([TASKS[110]])
    expect(page.get_by_label("Search the trials")).to_be_focused()
    page.reload()
    expect(tasks).to_have_text([TASKS[110]])
    page.get_by_label("Search the trials").fill("ord109x")
    expect(page.locator("#candidate")).to_contain_text("0 of 142 trials")


def test_a_second_trace_opens_at_its_top_and_a_selection_leaves_it_open(page):
    dialog = open_trial(page, "c2", TASKS[118])
    box = dialog.locator("pre").first.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 15)
    page.mouse.down()
    page.mouse.move(5, box["y"] + 15, steps=4)
    page.mouse.up()
    expect(dialog).to_be_visible()
    assert page.evaluate("getSelection().toString()")
    assert dialog.evaluate("dialog => (dialog.scrollTop = 900, dialog.scrollTop)") == 900
    page.mouse.click(5, 400)
    expect(dialog).to_be_hidden()
    page.locator("#candidate").get_by_role("button", name=TASKS[114]).click()
    expect(dialog).to_contain_text(TASKS[114])
    assert dialog.evaluate("dialog => dialog.scrollTop") == 0


def test_a_start_check_says_how_it_went_and_a_rejection_shows_on_every_tab(page):
    page.get_by_role("button", name="The start check").click()
    expect(page.get_by_role("dialog")).to_contain_text("The check passed")
    expect(page.get_by_role("dialog")).not_to_contain_text("went wrong")
    page.get_by_role("button", name="Close").click()
    tab(page, "Votes")
    page.locator("#node-c4").click()
    expect(page.locator("#candidate").get_by_text(REJECTION)).to_be_visible()


def test_a_diff_names_and_shows_every_file(page):
    files = page.locator("#change .file")
    names = ["a_table.py", "main.py", "old name.txt → new name.txt", "résumé.md", 'z "quoted".bin']
    expect(files.locator(".name code")).to_have_text(names)
    expect(files).to_contain_text(
        ["ROW_1 =", "VERSION = 5", "content is unchanged", "Ça marche.", "not text"]
    )
    page.locator("#change").get_by_role("button", name="résumé.md").click()
    expect(files.nth(3)).to_be_in_viewport()
    files.first.get_by_role("button", name="Show more").click()
    expect(files.first.locator(".added")).to_have_count(450)


def test_a_rationale_has_a_useful_title_and_can_be_read_whole(page):
    step = page.locator(".steps li").nth(1)
    expect(step.locator(".reason")).to_have_text(re.compile(f"^{SENTENCE}, .* as soon as…$"))
    step.get_by_text("The whole rationale").click()
    expect(step.get_by_text("Step 29")).to_be_visible()


def test_the_tree_tells_close_scores_apart_and_shows_both_parents_of_a_merge(page):
    shades = {page.locator(f"#node-c{n}").get_attribute("class") for n in (0, 1, 2, 3, 5)}
    assert len(shades) == 5
    expect(page.locator("#tree .merge")).to_have_count(1)
    expect(page.locator("#candidate > .title .chip")).to_have_text(["c3", "c2"])
    expect(page.locator(".steps .chip")).to_have_text(["c0", "c1", "c2", "c3", "c5"])


def test_an_improvers_tries_are_listed_with_their_traces(page):
    page.locator("#node-c1").click()
    rows = page.locator("#candidate tbody tr")
    expect(rows).to_have_text([re.compile("a draft0.0%"), re.compile("the final copy100.0%")])
    rows.first.get_by_role("button").click()
    expect(page.get_by_role("dialog")).to_contain_text(f"A working copy of c0 on {TASKS[1]}")
    expect(page.get_by_role("dialog")).to_contain_text("Now give the label.")


def test_the_verdicts_slices_and_metrics_and_all_of_the_money_are_shown(page):
    expect(page.locator("#verdict tr", has_text="German").locator("td")).to_have_text(
        ["German", "57.1%", "100.0%"]
    )
    expect(page.locator("#verdict tr", has_text="politeness").locator("td").last).to_have_text("1")
    expect(page.locator(".details")).to_contain_text(CONCLUSION)
    expect(page.locator("#money")).to_contain_text(re.compile(r"saved \$1\.\d\d\. Another \$0\.2\d is held"))


def test_an_evaluation_has_a_page_with_its_failures_and_nothing_held_out(browser, report, tmp_path):
    result = siftloop.evaluate(make_project(tmp_path, rows=12), out=tmp_path / "run")
    failed = [task.id for task in result.tasks if not task.score and not task.held_out]
    with opened(browser, report(tmp_path / "run").as_uri()) as page:
        expect(page.locator("h1")).to_have_text("An evaluation, finished. Score 0.3333 on 12 of 12 tasks.")
        expect(page.locator("#failures")).to_contain_text(f"{len(failed)} of 6 trials")
        page.get_by_label("Filter the trials").select_option("Failed")
        expect(page.locator("#trials tbody .link")).to_have_text(sorted(failed))
        page.locator("#trials tbody .link").first.click()
        expect(page.get_by_role("dialog")).to_contain_text("no idea")
        assert not any(f'"{task.id}"' in page.content() for task in result.tasks if task.held_out)


def test_the_tree_leaves_alt_left_to_the_browser(page):
    press = """(tree, altKey) =>
      tree.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft", cancelable: true, altKey}))"""
    assert page.get_by_role("tree").evaluate(press, True)
    expect(page.locator("#candidate h3")).to_have_text("c5")
    assert not page.get_by_role("tree").evaluate(press, False)
    expect(page.locator("#candidate h3")).to_have_text("c3")


def test_the_theme_outlives_a_reload(page):
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 16, 21)")


CUT_OFF = """() => [...document.querySelectorAll("nav a, select, td, th, .strip i, dialog[open] *")]
  .filter((each) => each.checkVisibility())
  .filter((each) => each.getBoundingClientRect().right >
    (each.closest(".wide, nav") ?? document.body).getBoundingClientRect().right + 1)
  .map((each) => each.outerHTML.slice(0, 80))"""


def test_a_phone_reaches_everything_without_scrolling_sideways(browser, runs, report):
    address = report(runs("router"), runs("finished")).as_uri()
    with opened(browser, address, width=390, height=844, has_touch=True, is_mobile=True) as page:
        assert page.evaluate(CUT_OFF) == []
        page.get_by_role("button", name="router").tap()
        assert page.evaluate(CUT_OFF) == []
        page.locator("#node-c2").tap()
        expect(page.locator("#candidate h3")).to_have_text("c2")
        expect(page.locator("#candidate")).to_be_in_viewport(ratio=0.9)
        page.locator("#failures .broken .link").first.tap()
        expect(page.locator(".parting")).to_be_visible()
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 390
