"""Ways in which a score can climb while the agent gets no better."""

import pytest

import siftloop
from siftloop.store.folder import RunFolder
from tests.support.project import AGENT, adder, make_project
from tests.support.provider import Provider, Reply

NO_REAL_CHANGE = "od -An -N4 -tx4 /dev/urandom > salt.txt"
PLAIN = {"strategy": "best-of-n", "judge": False}


def test_a_table_of_the_search_tasks_answers_is_no_gain(tmp_path):
    files = {
        "agent/main.sh": 'read -r q; if grep -qxF "$q" "$1/seen.txt"; then echo $(($q)); fi',
        "agent/seen.txt": "",
        "improve.sh": 'for task in "$1"/trials/*/task.md; do cat "$task"; echo; done >> seen.txt',
    }
    improver = {"command": ["sh", "improve.sh", "{evidence}"]}
    search = PLAIN | {"max_proposals": 1, "workers": 1}
    config = make_project(tmp_path, rows=12, files=files, improver=improver, search=search)
    run = siftloop.run(config, out=tmp_path / "run")
    assert run.candidates[1].score > 0
    assert (run.verdict.outcome, run.verdict.gain) == ("inconclusive", 0)


def test_the_luckiest_of_alike_candidates_is_measured_afresh(tmp_path):
    """Each passes three tasks in ten, by a hash of the task and its own number."""
    files = {
        "agent/main.sh": 'read -r q; h=$(echo "$q" | cat - "$1/n.txt" | md5sum | cut -c1-4)\n'
        "if [ $((0x$h % 10)) -lt 3 ]; then echo $(($q)); fi",
        "agent/n.txt": "0\n",
        "improve.sh": 'ls "$1/attempts" | wc -l | xargs expr 1 + > n.txt',
    }
    improver = {"command": ["sh", "improve.sh", "{evidence}"]}
    search = PLAIN | {"max_proposals": 6, "workers": 1}
    config = make_project(tmp_path, rows=20, files=files, improver=improver, search=search)
    run = siftloop.run(config, out=tmp_path / "run")
    verdict = run.verdict
    assert next(each.score for each in run.candidates if each.id == run.best) > verdict.after_score
    assert verdict.outcome == "inconclusive"
    assert verdict.interval[0] <= 0 <= verdict.interval[1]


def test_more_budget_does_not_lift_a_cap_that_the_start_ran_into(tmp_path):
    call = AGENT[AGENT.index("connection.request") : AGENT.index("skill =")]
    files = {
        "agent/main.py": AGENT.replace(call, call * 2),
        "agent/skill.txt": "99",
        "improve.sh": NO_REAL_CHANGE,
    }
    with Provider(lambda body: Reply(adder(body), input_tokens=0, output_tokens=50)) as provider:
        search = PLAIN | {"budget_usd": 0.0018, "max_job_usd": 0.00018, "max_proposals": 1, "workers": 1}
        config = make_project(tmp_path, provider, rows=10, files=files, search=search)
        first = siftloop.run(config, out=tmp_path / "run")
        assert first.candidates[0].score == 0
        with pytest.raises(siftloop.InputError, match="max_job_usd"):
            siftloop.resume(first, 1, overrides=["search.max_job_usd=0.1"])
        more = siftloop.resume(first, 1, overrides=["search.max_proposals=2"])
    assert {each.ending for each in RunFolder(more.path).state().search.measurements} == {"over_job_cap"}
    assert more.saved_usd > first.saved_usd, "the new child ran, and its replayed call met the same cap"


def test_more_budget_does_not_lift_the_agents_output_limit(tmp_path):
    new_request = """sed -i "s/\\"seed\\": [0-9]*/\\"seed\\": $(shuf -i 1-999999999 -n 1)/" main.py"""
    files = {"agent/main.py": AGENT.replace('"max_tokens": 50', '"seed": 0'), "improve.sh": new_request}
    with Provider(adder) as provider:
        search = PLAIN | {"budget_usd": 0.05, "max_proposals": 1}
        config = make_project(
            tmp_path, provider, rows=4, files=files, search=search, models={"agent": provider.model()}
        )
        first, calls = siftloop.run(config, out=tmp_path / "run"), len(provider.requests)
        siftloop.resume(first, 50, overrides=["search.max_proposals=2"])
    assert len(provider.requests) > calls
    assert {body["max_tokens"] for body in provider.requests} == {1024}
