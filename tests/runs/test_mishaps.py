"""What goes wrong around a run: in the user's own code, in their folders and on their machine."""

import os
import time

import pytest

import siftloop
from siftloop.store.folder import RunFolder
from tests.support import chaos
from tests.support.project import IMPROVER, OFFLINE_AGENT, make_project, start_cli
from tests.support.provider import KEY, Provider

ONE_CHILD = {"max_proposals": 1}
STRATEGY = """\
import os
from siftloop import Propose, Standings, Trial

class Faulty:
    def next(self, state):
        if state.measurements and "FAULTY" in os.environ:
            return {fault}
        return next((Trial("c0", task) for task in state.tasks if task not in state.start.runs), None)

    def standings(self, state):
        return Standings("c0")
"""
BENCHMARK = """\
from siftloop import Grade
from siftloop.tasks.table.benchmark import TaskTable

class Faulty(TaskTable):
    async def grade(self, task, attempt):
        return Grade({{task.id: {score}}})
"""


def test_a_grader_that_breaks_on_every_wrong_answer_does_not_make_them_vanish(tmp_path):
    grader = (
        "import json, sys\nit = json.load(sys.stdin)\nprint(int(int(it['answer']) == int(it['expected'])))"
    )
    tasks = {"grader": "command", "command": ["python3", "-S", "grade.py"]}
    files = {"grade.py": grader, "agent/skill.txt": "1"}
    result = siftloop.evaluate(make_project(tmp_path, rows=2, files=files, tasks=tasks))
    assert [task.score for task in result.tasks] == [1, 0]


def test_an_answer_on_which_an_own_benchmark_raises_is_a_failure(tmp_path):
    source = BENCHMARK.format(score="float(int(attempt.exit.stdout) == int(task.expected))")
    files = {"picky.py": source, "agent/skill.txt": "1"}
    config = make_project(tmp_path, rows=2, files=files, tasks={"benchmark": "picky:Faulty"})
    right, wrong = siftloop.evaluate(config).tasks
    assert (right.score, wrong.score) == (1, 0)
    assert "picky.py, line 6" in wrong.note


def test_an_own_benchmark_that_always_raises_pauses_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("siftloop.engine.loop.FIRST_BACKOFF_S", 0.01)
    files = {"broken.py": BENCHMARK.format(score="1 / 0")}
    config = make_project(tmp_path, rows=2, files=files, tasks={"benchmark": "broken:Faulty"})
    run = siftloop.run(config, out=tmp_path / "run")
    assert (run.state, run.candidates[0].trials) == ("paused", 0)
    assert "ZeroDivisionError" in run.reason and "broken.py, line 6" in run.reason


@pytest.mark.parametrize(
    ("module", "fault", "words"),
    [
        ("raises", "1 / 0", "raises.py, line 7"),
        ("invents", "Trial('c0', 'no-such')", "no-such"),
        ("cites", "Propose('c0', (99,))", "99"),
    ],
)
def test_a_faulty_strategy_pauses_the_run_and_loses_nothing(tmp_path, monkeypatch, module, fault, words):
    monkeypatch.setenv("FAULTY", "1")
    files = {f"{module}.py": STRATEGY.format(fault=fault)}
    config = make_project(tmp_path, rows=8, files=files, search={"strategy": f"{module}:Faulty"})
    run = siftloop.run(config, out=tmp_path / "run")
    assert (run.state, words in run.reason) == ("paused", True)
    assert siftloop.open_run(run.path).candidates[0].trials == 2
    monkeypatch.delenv("FAULTY")
    assert siftloop.resume(run).candidates[0].trials == 4
    chaos.assert_nothing_repeated(chaos.recorded_events(run.path))


def test_a_watcher_that_raises_loses_no_finished_job(tmp_path):
    def watch(engine):
        assert not engine.state.search.measurements

    with pytest.raises(AssertionError):
        siftloop.run(make_project(tmp_path, rows=4), out=tmp_path / "run", watch=watch)
    assert siftloop.open_run(tmp_path / "run").candidates[0].trials


def test_a_project_that_was_moved_with_its_run_goes_on(tmp_path):
    config = make_project(tmp_path / "old", rows=4, search={"max_proposals": 0})
    siftloop.run(config, out=tmp_path / "old/runs/first")
    (tmp_path / "old").rename(tmp_path / "new")
    run = siftloop.resume(tmp_path / "new/runs/first", overrides=["search.max_proposals=1"])
    assert run.candidates[1].score == 1


def test_a_missing_improver_script_is_named_before_any_proposal(tmp_path):
    config = make_project(tmp_path, rows=4, search={"max_proposals": 0})
    siftloop.run(config, out=tmp_path / "run")
    (tmp_path / "improve.sh").unlink()
    with pytest.raises(siftloop.InputError, match="improver does not start"):
        siftloop.resume(tmp_path / "run", overrides=["search.max_proposals=1"])
    with pytest.raises(siftloop.InputError, match="improver does not start"):
        siftloop.run(config, out=tmp_path / "other")


def test_the_improvers_start_check_is_brief(tmp_path):
    """Left to run, this one would end with the status of a missing program."""
    files = {"improve.sh": f'if [ -z "$(cat)" ]; then sleep 10; exit 127; fi\n{IMPROVER}'}
    run = siftloop.run(make_project(tmp_path, rows=4, files=files, search=ONE_CHILD), out=tmp_path / "run")
    assert run.candidates[1].score == 1


def test_a_lock_that_a_reboot_left_in_the_archive_blocks_nothing(tmp_path):
    run = siftloop.run(make_project(tmp_path, rows=4, search={"max_proposals": 0}), out=tmp_path / "run")
    for number in range(20):
        (run.path / f"archive.git/refs/heads/job-{number}.lock").touch()
    assert siftloop.resume(run, overrides=["search.max_proposals=1"]).candidates[1].score == 1


def test_a_killed_run_leaves_no_temporary_file(tmp_path):
    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.1)

    (temporary := tmp_path / "tmp").mkdir()
    make_project(tmp_path, rows=4, files={"improve.sh": '[ -z "$(cat)" ] || { touch began; sleep 100; }'})
    with start_cli("run", cwd=tmp_path, env={"TMPDIR": str(temporary)}) as process:
        wait_for(lambda: any("began" in names for _, _, names in os.walk(temporary)))
        process.kill()
    wait_for(lambda: not any(temporary.iterdir()))


def test_the_keys_of_an_env_file_under_data_reach_no_trace(tmp_path):
    files = {
        "agent/.env": f'# Mine\r\nexport SEARCH_API_KEY="{KEY}" # live\r\nLEVEL=informative\r\n',
        "agent/main.sh": f'cat "$1/.env" >&2\n{OFFLINE_AGENT}',
    }
    config = make_project(
        tmp_path, rows=2, files=files, agent={"data": [".env"]}, search={"max_proposals": 0}
    )
    folder = RunFolder(siftloop.run(config, out=tmp_path / "run").path)
    printed = "".join(folder.trace(job.end.trace).stderr for job in folder.state().jobs)
    assert "informative" in printed and KEY not in printed


def test_half_a_character_in_a_reply_is_no_outage(tmp_path):
    with Provider(lambda body: "1\ud83d") as provider:
        result = siftloop.evaluate(make_project(tmp_path, provider, rows=1))
    assert (result.state, provider.billed_calls) == ("finished", 1)
    assert result.spent_usd == pytest.approx(provider.bill_usd)


def test_a_key_in_an_answer_does_not_reach_the_graders_model(tmp_path):
    with Provider(lambda body: '{"reasoning": "No.", "score": 0}') as provider:
        config = make_project(
            tmp_path,
            rows=1,
            files={"agent/main.sh": 'echo "Failed with $CRM_KEY"'},
            agent={"env": {"CRM_KEY": KEY}},
            models={"grader": provider.model()},
            tasks={"grader": "model", "rubric": "1 if it is right."},
        )
        siftloop.evaluate(config)
    assert "Failed with" in repr(provider.requests) and KEY not in repr(provider.requests)
