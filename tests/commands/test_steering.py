"""`add`, `note` and `run --add`, on real runs of the small offline project."""

import json
import shutil
import threading
from pathlib import Path

import pytest

import siftloop
from siftloop.core.events import Noted
from siftloop.store.folder import RunFolder
from tests.support.project import make_project, write

SEARCH = {"strategy": "best-of-n", "max_proposals": 1}
ECHO_BRIEF = "grep -o 'Try the [a-z]* way'; od -An -N4 -tx4 /dev/urandom > salt.txt\n"
"""An improver that gains nothing, and gives the notes in its brief as its rationale."""


def project(tmp_path, **tables):
    make_project(tmp_path, rows=12, files={"improve.sh": ECHO_BRIEF}, **{"search": SEARCH} | tables)
    shutil.copytree("agent", "mine")
    write(tmp_path, {"mine/skill.txt": "100\n"})


def rationales(path="run"):
    return [each.rationale for each in RunFolder(path).state().search.candidates[1:]]


def interrupt_at_once(engine):
    if not engine.halt:
        engine.interrupt()


def test_a_run_starts_with_the_users_version_and_compares_it_with_the_start(tmp_path, command):
    project(tmp_path)
    status = json.loads(command("run", "--add", "mine", "--out", "run", "--json").stdout)
    mine, verdict = status["candidates"][1], status["verdict"]
    assert (mine["added"], mine["parents"], mine["trials"], status["best"]) == (True, ["c0"], 6, "c1")
    assert status["proposals"] == 1 and verdict["blind"]
    assert verdict["after_score"] == 1 > verdict["before_score"]
    assert command("show", "run", "c1").stdout.startswith("c1: added by hand")


def test_a_running_search_takes_a_candidate_and_a_note(tmp_path):
    project(tmp_path, search=SEARCH | {"workers": 1})
    answers = []
    steering = threading.Thread(
        target=lambda: answers.extend([siftloop.note("run", "Try the blue way"), siftloop.add("run", "mine")])
    )

    def steer(engine):
        """Holds the run at the start's trials until each of the two has reached it."""
        if not steering.ident:
            engine.flush()
            steering.start()
        while not (engine.state.search.added or RunFolder("run").inbox.items()) and steering.is_alive():
            steering.join(0.02)

    run = siftloop.run(out="run", watch=steer)
    steering.join()
    assert answers == [True, "c1"] and run.best == "c1" and rationales()[1] == "Try the blue way"
    assert not RunFolder("run").inbox.items()


def test_what_a_stopped_run_was_given_survives_a_replay_and_a_resume(tmp_path, command):
    project(tmp_path)
    siftloop.run(out="run", watch=interrupt_at_once)
    added = command("add", "run", "mine", "-m", "Know all sums.").stdout
    assert "Added mine as c1." in added and "siftloop resume run" in added
    assert command("note", "run", "Try the red way").returncode == 0
    shutil.rmtree("mine")
    # As if the run had died after it journalled the one note, and before it read the other.
    folder = RunFolder("run")
    folder.inbox.put(folder.state().notes[0])
    folder.inbox.put(Noted(0, "Try the green way", key="green"))
    Path("run/inbox/stray.json").write_text("{")
    assert siftloop.replay("run", "copy").candidates[1].state == "pending"
    run = siftloop.resume("copy")
    assert rationales("copy") == ["Know all sums.", "Try the red way\nTry the green way"]
    assert (run.best, run.verdict.blind) == ("c1", True)


@pytest.mark.parametrize("steer", [["add", "run", "mine"], ["note", "run", "Try the red way"]])
def test_steering_after_a_verdict_marks_later_ones(tmp_path, command, steer):
    project(tmp_path)
    write(tmp_path, {"improve.sh": "echo $(( $(cat skill.txt) + 4 )) > skill.txt; date +%N > salt.txt"})
    assert siftloop.run(out="run").verdict.tasks == 6
    assert "no longer blind" in command(*steer).stdout
    assert siftloop.open_run("run").verdict.blind
    if steer[0] == "add":
        assert "has not had its trials: c2" in command("status", "run").stdout
        run = siftloop.resume("run")
        assert run.best == "c2" and siftloop.resume("run").seconds == run.seconds
    else:
        run = siftloop.resume("run", overrides=["search.max_proposals=2"])
    assert run.verdict.blind is False and "no longer blind" in command("status", "run").stdout


def test_what_cannot_be_added_is_refused_and_leaves_the_run_as_it_was(tmp_path, command, monkeypatch):
    key = "sk-made-up-0123456789"
    monkeypatch.setenv("SERVICE_TOKEN", key)
    project(
        tmp_path,
        services={"s": {"url": "http://127.0.0.1:9", "url_env": "S_URL", "token_env": "SERVICE_TOKEN"}},
    )
    shutil.copytree("mine", "leaky")
    write(tmp_path, {"leaky/notes.txt": key})
    for folders, cause in (
        (["agent"], "same source"),
        (["mine", "./mine/"], "same source"),
        (["leaky"], "your keys"),
    ):
        done = command("run", "--out", "run", *(f"--add={folder}" for folder in folders))
        assert done.returncode == 2 and cause in done.stderr and not Path("run").exists()
    siftloop.run(out="run", watch=interrupt_at_once)
    for words, cause in (
        (["add", "run", "agent"], "same source as c0"),
        (["add", "run", "nowhere"], "not a folder"),
        (["add", "run", "leaky"], "your keys"),
        (["note", "run", " \n"], "empty"),
        (["note", "run", f"Use {key}"], "a key"),
        (["note", "run", "x" * 10_001], "10,000"),
    ):
        done = command(*words)
        assert done.returncode == 2 and cause in done.stderr
    assert RunFolder("run").state().steering == {}


def test_held_out_answers_in_the_users_version_never_reach_the_verdict(tmp_path, command):
    project(tmp_path)
    rows = {
        f"t{n}": f"Which harbour does ferry number {n * 7919} of the northern line leave from?,pier {n * 31}"
        for n in range(40)
    }
    write(
        tmp_path, {"tasks.csv": "id,input,expected\n" + "".join(f"{id},{row}\n" for id, row in rows.items())}
    )
    write(tmp_path, {"agent/main.sh": "echo pier 0", "mine/main.sh": "echo pier 31"})
    siftloop.run(out="run", watch=interrupt_at_once)
    task = RunFolder("run").state().plan.held_out[0]
    write(tmp_path, {"mine/prompt.md": "For example: {}\nAnswer: {}\n".format(*rows[task].split(","))})
    done = command("add", "run", "mine")
    assert done.returncode == 2 and "spoil the verdict" in done.stderr
    siftloop.run(out="other", add=["mine"], watch=interrupt_at_once)
    assert task not in RunFolder("other").state().plan.held_out
