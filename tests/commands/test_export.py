import csv
import resource
import shutil
from pathlib import Path

import siftloop
from tests.support.project import cli, make_project, write
from tests.support.router_run import CONCLUSION, SENTENCE, write_router_run

SEARCH = {"strategy": "best-of-n", "max_proposals": 1}
IMPROVER = "echo 100 > skill.txt; rm -f old.txt; echo new > new.txt; printf 'Raise it.\\033[31m\\n\\nWhy.'"


def searched(tmp_path, **options):
    return siftloop.run(tmp_path, tmp_path / "run", **options)


def project(tmp_path, files=None, **tables):
    files = {"improve.sh": IMPROVER, "agent/old.txt": "old\n", ".gitignore": "run\n", **(files or {})}
    make_project(tmp_path, rows=12, search=SEARCH, files=files, **tables)


def test_a_branch_starts_where_the_search_did_and_leaves_all_else_alone(tmp_path, git, command):
    project(tmp_path, {"agent/.env": "A=1\n"})
    Path("agent/link").symlink_to("skill.txt")
    git("add", ".")
    git("commit", "-m", "First")
    first = git("rev-parse", "HEAD")
    searched(tmp_path)
    write(tmp_path, {"agent/main.sh": "later work\n"})
    git("commit", "-am", "Later")
    write(tmp_path, {"staged.txt": "x", "agent/skill.txt": "7\n"})
    git("add", "staged.txt")

    def standing():
        return git("status", "--porcelain", "--branch"), git("rev-parse", "HEAD"), git("diff")

    before = standing()
    assert command("export", "run", "--branch", "better").returncode == 0
    assert standing() == before
    assert git("rev-parse", "better~1") == first
    changes = git("diff", "--name-status", first, "better").splitlines()
    assert changes == ["A\tagent/new.txt", "D\tagent/old.txt", "M\tagent/skill.txt"]
    message = git("log", "-1", "--format=%B", "better")
    assert message.startswith("Raise it.") and "Verdict on 6" in message and "\x1b" not in message
    for name in ("better", "main", "a b", "", "@{-1}", "HEAD"):
        assert command("export", "run", "--branch", name).returncode == 2


def test_uncommitted_work_gets_a_commit_of_its_own_even_in_an_empty_repository(tmp_path, git, command):
    project(tmp_path)
    run = searched(tmp_path)
    assert command("export", "run", "--branch", "main").returncode == 2
    run.export_branch("better")
    assert git("show", "better~1:agent/skill.txt") == "4" and git("show", "better:agent/skill.txt") == "100"


def test_an_agent_at_the_top_keeps_the_files_that_were_no_part_of_it(tmp_path, git):
    files = {"main.sh": "cat $1/skill.txt", "skill.txt": "4\n", "old.txt": ""}
    project(tmp_path, files, agent={"path": "."})
    git("add", ".")
    git("commit", "-m", "First")
    searched(tmp_path).export_branch("other", "c1")
    assert git("diff", "--name-only", "main", "other").split() == ["new.txt", "old.txt", "skill.txt"]


def test_a_merged_candidate_is_a_merge_commit_with_both_lines_behind_it(tmp_path, git, command):
    run = siftloop.open_run(write_router_run(tmp_path / "run"))
    assert (run.proposals, run.to_dict()["candidates"][5]["parents"]) == (4, ["c3", "c2"])
    assert CONCLUSION in command("status", "run").stdout
    (run.path / "agent").mkdir()
    done = command("export", "run", "--branch", "better")
    assert "as 5 commits" in done.stdout and "hold the text of 2 search tasks" in done.stderr
    for revision, version in (("better", 5), ("better^1", 3), ("better^2", 2)):
        assert git("show", f"{revision}:run/agent/main.py").endswith(f"VERSION = {version}")
    assert git("rev-parse", "better^1^") == git("rev-parse", "better^2^")
    assert git("log", "-1", "--format=%s", "better^2").startswith(SENTENCE)


def test_trials_are_text_to_a_spreadsheet_and_sealed_until_the_verdict(tmp_path, command):
    rows = "".join(f"=cmd{n};@x,{n}+1,{n + 1}\n" for n in range(12))
    project(tmp_path, {"tasks.csv": f"id,input,expected\n{rows}"})

    def stop_in_the_verdict(engine):
        if engine.state.held_out and not engine.halt:
            engine.interrupt()

    def exported(name):
        assert command("export", "run", "--trials", name).returncode == 0
        return list(csv.DictReader(Path(name).read_text(encoding="utf-8-sig").splitlines()))

    assert searched(tmp_path, watch=stop_in_the_verdict).state == "interrupted"
    assert {row["split"] for row in exported("early.csv")} == {"search"}
    run, late = siftloop.resume("run"), exported("late.csv")
    assert all(row["task"].startswith("'=cmd") and row["task"].endswith(";'@x") for row in late)
    scores = [float(row["score"]) for row in late if (row["split"], row["candidate"]) == ("held-out", "c0")]
    assert len(scores) == 6 * run.verdict.repeats and sum(scores) / len(scores) == run.verdict.before_score
    assert command("export", "run", "--trials", "tasks.csv").returncode == 2
    assert "not in a git repository" in command("export", "run", "--branch", "b").stderr


def test_an_export_that_fails_leaves_nothing_and_can_be_given_again(tmp_path, git, command):
    project(tmp_path, {"agent/long.txt": "x" * 300_000})
    searched(tmp_path)
    Path("empty").mkdir()
    before = sorted(tmp_path.iterdir())

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    # Python would leave its bytecode cut short, and every later import of that module would fail.
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    assert cli("export", "run", "new/agent", env=env, preexec_fn=small_disk).returncode == 2
    everything = ("export", "run", "empty", "--trials", "trials.csv", "--branch")
    assert command(*everything, "a b").returncode == 2
    assert sorted(tmp_path.iterdir()) == before and not any(Path("empty").iterdir())
    assert command(*everything, "better").returncode == 0 and Path("empty/new.txt").exists()


def test_a_git_failure_in_an_export_does_not_advise_a_resume(tmp_path, command):
    project(tmp_path)
    searched(tmp_path)
    shutil.rmtree("run/archive.git/objects")
    done = command("export", "run", "better")
    assert done.returncode == 3 and "git failed" in done.stderr and "siftloop resume" not in done.stderr
