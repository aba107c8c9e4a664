import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from siftloop.api.status import open_run
from siftloop.store.folder import RunFolder
from tests.support.project import cli, make_project
from tests.support.router_run import LOST, TASKS


def test_show_gives_the_rationale_diff_votes_and_trials(runs, command):
    folder = RunFolder(runs("finished"))
    state = folder.state()
    best = state.search.by_id[state.pick]
    status, text, _ = command("show", folder.path, "best")
    assert status == 0 and text.startswith(f"{best.id}: child of {best.parent.id}")
    assert best.rationale in text and folder.archive.patch(best.parent.commit, best.commit).decode() in text
    assert text.count("(judge, shown") == sum(best.id in (v.first, v.second) for v in state.search.votes) > 0
    assert text.partition("== Search trials")[2].count("/task-") == len(best.trials) + len(
        state.plan.held_out
    )
    assert "held-out answer" in command("show", folder.path, best.id, "--task", state.plan.held_out[0])[1]


def test_show_groups_failures_and_says_which_were_mended(runs, command):
    text = command("show", runs("router"), "best")[1]
    assert text.startswith("c5: a merge of c3 and c2")
    for line in (
        "6 of 122 trials failed.",
        "- German: 2 of 40 (tickets/",
        '- expected "refund", answered "billing": 30 mended, 0 still failing',
        '- expected "shipping", answered "account": 5 mended, 5 still failing',
        f"It fails 1 task that the start passed: {LOST}",
        "== The start's failures on held-out tasks",
    ):
        assert line in text
    text = command("show", runs("router"), "c1")[1]
    assert "b/résumé.md" in text and text.count("  try\n") == 1


def test_status_says_what_reuse_saved(runs, command):
    assert "from the record saved $1." in command("status", runs("router"))[1]


def test_show_filters_and_searches_trials(runs, command):
    def tasks(*options):
        return re.findall(r"(?m)^tickets/\S+", command("show", runs("router"), "best", *options)[1])

    assert len(tasks("--failed")) == 6
    assert tasks("--find", "ord109x") == [TASKS[109]] and tasks("--find", "ord109x", "--failed") == []
    assert command("show", runs("router"), "best", "--task", LOST, "--failed")[1].count("== Calls ==") == 1


def test_show_keeps_to_the_tasks_own_scale(runs, command):
    start = open_run(runs("losses")).candidates[0]
    assert start.score > 1
    assert (
        f"Mean score {start.score:.4g} in {start.trials} search trials (lower"
        in command("show", runs("losses"), "c0")[1]
    )


def test_show_keeps_the_seal(runs, command):
    state = RunFolder(runs("paused")).state()
    for options in ([], ["--failed"], ["--find", "held-out answer"]):
        text = command("show", runs("paused"), "c0", *options)[1]
        assert "held-out" not in text.lower() and not set(state.plan.held_out) & set(
            re.findall(r"\w+/task-\d+", text)
        )
    status, text, error = command("show", runs("paused"), "c0", "--task", state.plan.held_out[0])
    assert (status, text) == (2, "") and "sealed until the verdict" in error
    text = command("show", runs("paused"), "c0", "--task", state.search.start.trials[0].task)[1]
    assert "search answer" in text and "evaluator log" not in text


@pytest.mark.parametrize(
    ("words", "advice"), [(["C1"], "Did you mean 'c1'?"), (["c0", "--task", "?"], "Choose from")]
)
def test_show_suggests_what_was_meant(runs, command, words, advice):
    status, _, error = command("show", runs("finished"), *words)
    assert status == 2 and advice in error


def test_what_a_model_wrote_cannot_steer_the_terminal(runs):
    text = on_terminal("show", runs("markup"), "c1")
    assert r"[bold]\x1b[2J\u202e" in text and "\x1b[2J" not in text and "\u202e" not in text
    assert "\x1b[32m+" in text


def test_sentences_break_between_words_and_commands_stay_whole(runs, command):
    piped = command("status", runs("finished"))[1]
    lines = on_terminal("status", runs("finished"), columns=30).splitlines()
    assert " ".join(lines).split() == piped.split()
    assert [line for line in lines if len(line) > 30] == piped.partition("Next:\n")[2].splitlines()


def test_progress_is_plain_lines_off_a_terminal(tmp_path):
    done = cli("run", make_project(tmp_path, rows=8), "--out", tmp_path / "run", "--json")
    assert done.returncode == 0 and "\x1b" not in done.stderr
    assert (
        "Searching with sift: $0.00 of $1.00" in done.stderr and "Checking on held-out tasks" in done.stderr
    )
    for warning in open_run(tmp_path / "run").warnings:
        assert done.stderr.count(warning) == 1


def test_the_panel_explains_ctrl_c_and_respects_no_color(tmp_path):
    slow = {"improve.sh": "grep -q . && sleep 60\n"}  # The start check gives it no brief.
    config = make_project(tmp_path, rows=4, files=slow)
    cues = ["proposal", "Press Ctrl-C again"]
    text = on_terminal("run", config, "--out", tmp_path / "run", interrupt_at=cues, NO_COLOR="1")
    assert "Setting up" in text and "Spent" in text and text.count("Press Ctrl-C again") == 1
    assert "\x1b[34m" not in text and "\x1b[?25h" in text
    assert open_run(tmp_path / "run").state == "interrupted"


def on_terminal(*args, interrupt_at=(), columns=0, **env):
    """All that the command prints. It gets a Ctrl-C at each of the cues in turn."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (24, columns))
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"} | env
    command, text, cues = [sys.executable, "-m", "siftloop", *map(str, args)], b"", list(interrupt_at)
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 65536):
                text += chunk
                if cues and cues[0].encode() in text:
                    cues.pop(0)
                    process.send_signal(signal.SIGINT)
    os.close(ours)
    assert b"Traceback" not in text
    return text.decode()
