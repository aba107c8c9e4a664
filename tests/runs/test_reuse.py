"""Whole runs and comparisons, against a model that is right only now and then."""

import csv
import random
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

import siftloop
from siftloop.gateway.replies import ReplyStore
from siftloop.store.folder import RunFolder
from tests.support.project import AGENT, adder, make_project, write
from tests.support.provider import Provider, Reply

A_SET_IN_THE_PROMPT = AGENT.replace('"max_tokens": 50', '"max_tokens": 50, "stop": list(set("abcdefgh"))')
FILES = {"agent/main.py": A_SET_IN_THE_PROMPT, "agent/skill.txt": "999", "improve.sh": "echo 1 >> notes.txt"}
TWICE = """\
import siftloop as sl

class Twice:
    def next(self, state):
        wanted = (sl.Trial(c.id, state.tasks[0]) for c in state.candidates if sum(c.runs.values()) < 2)
        return next(wanted, None) or (sl.Propose("c0") if state.can_propose else None)

    def standings(self, state):
        return sl.Standings("c0")
"""


def guesser(delay_s=0.0):
    rng = random.Random(0)
    return lambda body: Reply(str(int(adder(body)) + rng.randrange(2)), delay_s=delay_s)


@pytest.mark.parametrize(("reuse", "calls"), [("true", 3), ("false", 6)])
def test_a_change_that_alters_no_request_is_billed_once_and_ties(tmp_path, reuse, calls):
    with Provider(guesser(delay_s=0.02)) as provider:
        config = make_project(tmp_path, provider, rows=3, files=FILES)
        result = siftloop.compare(
            config, overrides=[f"search.reuse={reuse}"], after_overrides=['agent.env.MOOD="calm"']
        )
    assert (provider.billed_calls, result.spent_usd) == (calls, pytest.approx(provider.bill_usd))
    if reuse == "true":
        verdict = result.verdict
        assert verdict.gain == 0 and "exact tie" in verdict.reason
        assert verdict.before_usd_per_task == verdict.after_usd_per_task > 0
        assert result.saved_usd == pytest.approx(result.spent_usd)


def test_children_share_each_repeat_with_their_parent_also_after_a_resume(tmp_path):
    with Provider(guesser()) as provider:
        search = {"strategy": "twice:Twice", "max_proposals": 0, "workers": 1}
        config = make_project(tmp_path, provider, rows=2, files=FILES | {"twice.py": TWICE}, search=search)
        run = siftloop.resume(siftloop.run(config, tmp_path / "run"), overrides=["search.max_proposals=1"])
    start, child = (each.trials for each in RunFolder(run.path).state().search.candidates)
    assert provider.billed_calls == 2 and run.saved_usd == pytest.approx(run.spent_usd)
    assert [(each.repeat, each.replayed, each.same_draw_as) for each in start] == [(0, 0, None), (1, 0, None)]
    assert [(each.repeat, each.replayed, each.billed_usd) for each in child] == [(0, 1, 0), (1, 1, 0)]
    assert [(c.same_draw_as, c.score, c.usd) for c in child] == [(s.job, s.score, s.usd) for s in start]
    siftloop.export_trials(run, tmp_path / "trials.csv")
    first, *_, last = csv.DictReader((tmp_path / "trials.csv").read_text().splitlines())
    assert (last["usd"], last["billed_usd"]) == (first["billed_usd"], "0")


def test_an_agent_that_would_not_have_waited_for_a_reply_does_not_get_it_from_the_record(tmp_path):
    with Provider(lambda body: Reply(adder(body), delay_s=0.4)) as provider:
        config = make_project(tmp_path, provider, rows=1, files=FILES, search={"workers": 1})
        after = shutil.copytree(tmp_path / "agent", tmp_path / "hasty")
        hasty = A_SET_IN_THE_PROMPT.replace("(url.netloc)", "(url.netloc, timeout=0.1)")
        write(after, {"main.py": f"import os, sys\nsys.excepthook = lambda *_: os._exit(0)\n{hasty}"})
        verdict = siftloop.compare(config, after=after).verdict
    assert (provider.billed_calls, verdict.before_score, verdict.after_score) == (1, 1, 0)


def test_a_grader_that_reads_the_time_sees_calls_overlap_in_a_replay_too(tmp_path):
    five_at_once = "for _ in 1 2 3 4 5; do echo 1+1 | python3 -S $1/main.py $2 & done; wait"
    files = FILES | {"twice.py": TWICE, "grade.py": "def score(given): return given['seconds']"}
    with Provider(guesser(delay_s=0.3)) as provider:
        config = make_project(
            tmp_path,
            provider,
            rows=2,
            files=files,
            agent={"command": ["sh", "-c", five_at_once, "sh", "{agent}", "{model}"]},
            tasks={"grader": "python", "function": "grade:score", "holdout": 0},
            search={"strategy": "twice:Twice", "max_proposals": 1},
        )
        state = RunFolder(siftloop.run(config, tmp_path / "run").path).state()
    ends = [state.jobs[trial.job].end for trial in state.search.candidates[1].trials]
    assert [(end.usd, end.result.skipped_s) for end in ends] == [(0, 0)] * 2


def test_the_record_survives_a_kill(tmp_path):
    script = """\
import asyncio, os, sys
from siftloop.gateway import replies

async def main():
    times = dict(usd=0.5, seconds=0, streaming_s=0)
    reply = replies.RecordedReply(id=b"", data=b"paid for", assembled=b"", usage=None, note="", **times)
    (store := replies.ReplyStore(sys.argv[1])).put(b"key", reply)
    await asyncio.sleep(2 * replies.WRITE_AFTER_S)
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""
    path = tmp_path / "replies.sqlite"
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    with closing(ReplyStore(path)) as store:
        assert store.get(b"key").data == b"paid for"
