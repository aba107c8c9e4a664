"""Watching a run in Chromium while it grows, ends, or is cut off."""

import shutil
import signal

import pytest
from playwright.sync_api import expect

from tests.support.browser import opened
from tests.support.router_run import TASKS, router_run

pytestmark = pytest.mark.heavy
expect.set_options(timeout=30_000)


@pytest.fixture
def watched(browser, viewing, tmp_path):
    """A run that has measured its start, the page that shows it, and the server."""
    with router_run(tmp_path / "run") as run:
        run.measure("c0")
        with viewing(tmp_path / "run") as (url, server), opened(browser, url, may_log="net::ERR_") as page:
            expect(page.locator("#failures")).to_contain_text("KeyError")
            yield run, page, server


def grow(run, page, parent):
    run.grow(parent)
    expect(page.locator(f"#node-{run.state.pick}")).to_be_attached()
    expect(page.locator("#failures")).to_contain_text(f"What {run.state.pick} mended")


def test_the_place_the_focus_a_menu_and_a_click_outlive_updates(watched):
    run, page, _ = watched
    heading = page.locator("#progress h2")
    for parent, go_there in (
        ("c0", lambda: heading.evaluate("heading => heading.scrollIntoView()")),
        ("c1", page.get_by_role("link", name="Progress").click),
    ):
        go_there()
        top = heading.bounding_box()["y"]
        grow(run, page, parent)
        assert heading.bounding_box()["y"] == pytest.approx(top, abs=2)

    page.locator(".tabs").get_by_role("button", name="Trials").click()
    menu = page.get_by_label("Filter the trials")
    menu.click()
    grow(run, page, "c2")
    expect(menu).to_be_focused()
    assert menu.evaluate("menu => menu.matches(':open')")
    page.keyboard.press("Escape")

    page.locator("#candidate").get_by_role("button", name=TASKS[118]).hover()
    page.mouse.down()
    grow(run, page, "c3")
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_contain_text(f"c2 on {TASKS[118]}")


def test_with_a_trace_open_it_announces_the_held_out_phase_and_the_end(watched):
    run, page, _ = watched
    grow(run, page, "c0")
    page.locator("#failures .link").first.click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Now give the label.")
    expect(dialog.get_by_role("status")).to_have_text("live")
    dialog.evaluate("dialog => dialog.scrollTop = 900")
    run.check()
    expect(dialog.get_by_role("status")).to_have_text("held-out check")
    expect(page.locator("h1")).to_contain_text("c1 meets the start on held-out tasks (40 of 40 trials)")
    assert "sealed-0" not in page.content()
    run.finish()
    expect(dialog.get_by_role("status")).to_have_text("ended")
    expect(page.locator("h1")).to_contain_text("Better")
    assert dialog.evaluate("dialog => dialog.scrollTop") == 900


def test_with_a_word_selected_it_says_that_the_server_hangs_the_run_paused_and_the_server_is_gone(watched):
    run, page, server = watched
    status = page.locator("header").get_by_role("status")
    page.locator("#failures h2").dblclick(position={"x": 10, "y": 10})
    server.send_signal(signal.SIGSTOP)
    expect(status).to_have_text("cut off")
    expect(page.locator("h1")).to_contain_text("Cut off")
    server.send_signal(signal.SIGCONT)
    expect(status).to_have_text("live")
    expect(page.locator("h1")).to_contain_text("Running")
    run.pause()
    expect(status).to_have_text("paused")
    server.send_signal(signal.SIGTERM)
    expect(status).to_have_text("cut off")
    assert page.evaluate("getSelection().toString()") == "Why"


def test_it_waits_for_a_run_and_follows_the_one_that_replaces_it(browser, viewing, runs, tmp_path):
    folder = tmp_path / "run"
    with viewing(folder) as (url, _), opened(browser, url) as page:
        expect(page.locator("h1")).to_have_text("Waiting for the run")
        shutil.copytree(runs("router"), tmp_path / "first")
        (tmp_path / "first").rename(folder)
        expect(page.locator("h1")).to_contain_text("Better")
        page.locator("#node-c1").click()
        expect(page.locator("#candidate")).to_contain_text("Tell refunds from billing")
        shutil.copytree(runs("wide"), tmp_path / "second")
        folder.rename(tmp_path / "first")
        (tmp_path / "second").rename(folder)
        expect(page.get_by_role("treeitem")).to_have_count(160)
        page.locator("#node-c1").click()
        expect(page.locator("#candidate .added").last).to_contain_text("limit=1")
        shutil.rmtree(folder)
        expect(page.locator("h1")).to_have_text("Waiting for the run")
        with router_run(folder, model="third-model"):
            expect(page.locator(".hero")).to_contain_text("third-model")
