"""What an improver is given, and what it may try, through the real sandbox, gateway and grader."""

import asyncio
import csv
import json
import re

import pytest

import siftloop
from siftloop.core.jobs import Try
from siftloop.store.folder import RunFolder
from tests.support.chaos import assert_nothing_repeated, recorded_events, wait_until
from tests.support.project import adder, cli, make_project, start_cli
from tests.support.provider import Provider, Reply

STRATEGY = """\
import siftloop as sl

class Once:
    '''Runs the start on eight tasks, names four as evidence and shows a fifth.'''
    def next(self, state):
        if trial := sl.next_trial(state.start, state.tasks[:8]):
            return trial
        if state.running or not state.can_propose:
            return None
        evidence = tuple(trial.job for trial in state.start.trials if trial.task in state.tasks[:4])
        return sl.Propose("c0", evidence, shows=(state.tasks[4],), {options})

    def standings(self, state):
        return sl.Standings("c0")
"""
BLIND = """\
import siftloop as sl

class Blind:
    '''Shows no task.'''
    def next(self, state):
        if state.candidates[-1].state == "pending":
            return sl.Prepare(state.candidates[-1].id)
        return sl.Propose("c0") if state.can_propose else None

    def standings(self, state):
        return sl.Standings("c0")
"""


def propose(folder, script, options="", provider=None, search=(), **tables):
    files = {"improve.sh": script, "once.py": STRATEGY.format(options=options), "agent/skill.txt": "0\n"}
    search = {"strategy": "once:Once", "max_proposals": 1, "workers": 1, **dict(search)}
    run = siftloop.run(
        make_project(folder, provider, files=files, search=search, **tables), out=folder / "run"
    )
    record = RunFolder(run.path)
    state = record.state()
    child = state.search.candidates[-1]
    return state, child, record.trace(state.jobs[child.job].end.trace)


def test_the_record_holds_every_candidate_and_the_trials_on_shown_tasks_only(tmp_path):
    script = """echo x >> skill.txt; cd /evidence; cat record/index.csv; ls candidates/* >&2
    tail -n +2 record/index.csv | cut -d, -f5 | while read -r f; do test -s "$f/result.md" || exit 1; done
    grep -rh '+1' . >&2"""
    state, _, trace = propose(tmp_path, script, search={"max_proposals": 2})
    tasks = state.plan.tasks
    assert [row["task"] for row in csv.DictReader(trace.stdout.splitlines())] == list(tasks[:5])
    assert "candidates/c0:" in trace.stderr and "candidates/c1:" in trace.stderr
    for task in (*tasks[5:], *state.plan.held_out):
        assert f"\n{task[1:]}+1" not in trace.stderr and f" {task[1:]}+1" not in trace.instruction


@pytest.mark.parametrize("strategy", ["race", "once:Blind"])
def test_a_child_that_does_not_start_gives_no_unshown_task_away(tmp_path, strategy):
    script = """cat /evidence/attempts.md; echo 'read -r task; echo "Bad: $task" >&2; exit 1' > main.sh"""
    files = {"improve.sh": script, "once.py": BLIND}
    search = {"strategy": strategy, "max_proposals": 2, "workers": 1}
    config = make_project(tmp_path, rows=8, files=files, search=search)
    search = RunFolder(siftloop.run(config, out=tmp_path / "run").path).state().search
    first, second = search.candidates[1:]
    assert "Bad: " in first.reason and "It does not start." in second.rationale
    told = {f"t{number}" for number in re.findall(r"Bad: (\d+)", second.rationale)}
    assert told <= set(search.shown) and bool(told) == bool(search.shown)


def test_the_brief_holds_each_failure_the_source_and_the_grading(tmp_path):
    state, _, trace = propose(tmp_path, "true")
    for task in state.plan.tasks[:4]:
        number = int(task[1:])
        assert f"task: {number}+1\n  answered: no idea\n  expected: {number + 1}\n" in trace.instruction
    assert "read -r question" in trace.instruction and "must equal the expected answer" in trace.instruction


def test_tries_are_paid_and_journalled_and_those_of_the_final_copy_are_the_childs(tmp_path):
    script = """echo 1 > skill.txt; siftloop-try >&2; echo 99 > skill.txt; sed -i s/50/51/ main.py
    siftloop-try --json > /tmp/first; siftloop-try --json | cmp - /tmp/first && cat /tmp/first
    cat /tmp/tries/*/transcript.md >&2"""
    with Provider(adder) as provider:
        state, child, trace = propose(tmp_path, script, provider=provider)
    results = json.loads(trace.stdout)
    assert [(each["task"], each["score"]) for each in results] == [(task, 1) for task in state.plan.tasks[:4]]
    assert "(parent 0) /tmp/tries/" in trace.stderr and "=== Call 1" in trace.stderr
    assert [(trial.score, trial.label) for trial in child.trials] == [(1, "try")] * 4
    assert sum(isinstance(record.job, Try) for record in state.jobs) == 4
    assert (provider.billed_calls, state.spent_usd) == (12, pytest.approx(provider.bill_usd))
    assert state.saved_usd == pytest.approx(provider.bill_usd / 3), "the first copy changed no request"


def test_a_run_that_is_killed_during_tries_buys_none_of_the_finished_ones_again(tmp_path):
    run, held = tmp_path / "run", True

    async def model(body):
        while held and len(provider.requests) > 10:  # The start's eight trials, and two tries.
            await asyncio.sleep(0.02)
        return Reply(adder(body))

    with Provider(model) as provider:
        files = {
            "improve.sh": "sed -i s/50/51/ main.py; siftloop-try",
            "once.py": STRATEGY.format(options=""),
        }
        search = {"strategy": "once:Once", "max_proposals": 1, "workers": 1}
        process = start_cli("run", make_project(tmp_path, provider, files=files, search=search), "--out", run)
        try:
            wait_until(
                lambda: len(provider.requests) > 10 and len(RunFolder(run).state().tries.get(8, ())) == 2
            )
        finally:
            process.kill()
            process.communicate()
        held = False
        assert cli("resume", run).returncode == 0
    state = RunFolder(run).state()
    assert_nothing_repeated(recorded_events(run))
    assert sorted(trial.task for trial in state.search.by_id["c1"].trials) == sorted(state.plan.tasks[:4])
    assert len(provider.requests) == 8 + 4 + 1 and not state.unfinished
    assert sum(record.usd for record in state.jobs) <= provider.bill_usd + 1e-12 <= state.spent_usd + 2e-12


def test_a_task_that_is_not_shown_is_refused_in_the_same_words_whether_or_not_it_exists(tmp_path):
    names = " ".join(f"t{n}" for n in range(25))
    script = f"for task in {names}; do said=$(siftloop-try $task 2>&1); echo $task $? $said; done"
    state, _, trace = propose(tmp_path, script)
    replies = dict(line.split(" ", 1) for line in trace.stdout.splitlines() if line.startswith("t"))
    assert {task for task, reply in replies.items() if reply.startswith("0")} == set(state.plan.tasks[:5])
    [refusal] = {reply for reply in replies.values() if not reply.startswith("0")}
    assert refusal.startswith("2 Only shown tasks")


def test_a_try_passes_the_guard_and_keeps_to_its_number(tmp_path):
    script = "touch a.py; siftloop-try; echo $?; rm a.py; echo 99 > skill.txt; siftloop-try --all; echo $?"
    _, child, trace = propose(tmp_path, script, "tries=3", agent={"editable": ["*.txt"]})
    assert "outside agent.editable" in trace.stderr and "2 of 5 tasks were not tried" in trace.stderr
    assert (trace.stdout.split()[0], len(child.trials)) == ("1", 3)


def test_a_strategy_can_withhold_the_record_and_tries(tmp_path):
    _, _, trace = propose(tmp_path, "ls /evidence; command -v siftloop-try || true", "record=False")
    assert trace.stdout.split() == ["attempts.md", "trials"]
    assert "siftloop-try" not in trace.instruction


def test_an_improver_that_is_stopped_leaves_the_last_copy_that_it_tried(tmp_path):
    script = "echo 99 > skill.txt; siftloop-try; echo broken > skill.txt; sleep 60"
    _, child, _ = propose(tmp_path, script, improver={"timeout_s": 2})
    assert (child.state, child.score) == ("pending", 1)


def test_tasks_that_were_copied_into_the_agent_are_named(tmp_path):
    rows = "".join(f"t{n},What do we get from {n} apples and {n + 7} more pears?,1\n" for n in range(24))
    project = make_project(
        tmp_path,
        files={
            "tasks.csv": f"id,input,expected\n{rows}",
            "improve.sh": "cat /evidence/trials/1-*/task.md > examples.txt",
            "agent/main.sh": "echo 0",
        },
        tasks={"columns": {"group": False}},
        search={"max_proposals": 1},
    )
    state = RunFolder(siftloop.run(project, out=tmp_path / "run").path).state()
    child = state.search.candidates[1]
    assert child.copied == (state.search.by_job[child.made_by.evidence[0]].task,)


@pytest.mark.parametrize(
    ("reply", "cause"), [(Reply("<think>so", output_tokens=10**6), "cut off"), (Reply(None), "empty")]
)
def test_a_proposal_that_ended_on_useless_replies_names_them(tmp_path, reply, cause):
    with Provider(lambda body: reply) as provider:
        _, child, _ = propose(
            tmp_path,
            "",
            models={"improver": provider.model(max_output_tokens=50)},
            improver={"command": None},
        )
    assert child.state == "rejected" and cause in child.reason


def test_the_brief_shrinks_for_a_model_that_reads_little(tmp_path):
    def brief(folder, **settings):
        (folder / "agent").mkdir(parents=True)
        (folder / "agent/notes.txt").write_text("A long note.\n" * 1000)
        with Provider() as provider:
            return propose(folder, "true", models={"improver": provider.model(**settings)})[2].instruction

    assert "A long note." in brief(tmp_path / "large")
    assert "notes.txt (13,000 bytes)" in brief(tmp_path / "small", context_window=8000)


def test_on_a_scale_with_no_top_a_try_calls_every_trial_short_as_the_brief_does(tmp_path):
    tasks = {"grader": "command", "command": ["sh", "-c", "echo 7"]}
    _, _, trace = propose(tmp_path, "siftloop-try --failures", tasks=tasks)
    assert trace.stdout.count(": 7 (parent 7)") == trace.instruction.count("(score 7") == 4
