"""Writes a made-up run of any size through the real journal and archive. No agent or model runs.

python -m tests.support.big_run FOLDER --candidates 1000 --tasks 400 --trials 50000
"""

import argparse
import heapq
import math
import random

import msgspec

from siftloop.core import events as ev
from siftloop.core.endings import Ending
from siftloop.core.jobs import Child, Compare, Propose, Scored, Trial, Voted
from siftloop.core.sandbox import File
from siftloop.core.state import RunState
from siftloop.core.trace import Call, Trace, Usage
from siftloop.engine.looks import plan_look
from siftloop.engine.verdict import give_verdict
from siftloop.store.folder import RunFolder

IDEAS = [
    "Run the tests before answering, and retry once on a failure",
    "Show the model the stub's signature",
    "Trim long tool output from the middle",
    "Ask for a plan before any edit",
    "Strip Markdown fences from the reply",
    "Raise the step limit for compiled languages",
]
REJECTIONS = ["It changed nothing.", "It does not start. NameError: name 'plan' is not defined"]
WORDS = "the agent reads each test first and then edits one file while it keeps the failing output short"
WORKERS = 16


def write_run(folder, *, candidates=30, tasks=40, trials=400, seed=0, ending="finished", **options):
    """`candidates` and `trials` count the search; half of `tasks` are held out.

    `ending` is "finished", "paused" (after the held-out trials, before the verdict) or None (no last event).
    Options: `strategy`, `lower_is_better`, `scale` (for scores beyond 0 and 1), `sealed` (each task also has
    a sealed item), `text`, which is worked into all that an agent, model or task wrote, and `like`, a real
    run's state, whose plan and configuration make this one resumable.
    """
    run = RunFolder(folder)
    with run.creating() as journal:
        writer = _Writer(run, journal, random.Random(seed), tasks, trials, **options)
        writer.search(candidates, trials)
        writer.confirm(ending)
        journal.commit()
    return run.path


class _Writer:
    def __init__(
        self,
        run,
        journal,
        rng,
        tasks,
        trials,
        strategy="race",
        lower_is_better=False,
        scale=0,
        sealed=False,
        text="",
        like=None,
    ):
        self.archive, self.journal, self.rng, self.scale, self.text = run.archive, journal, rng, scale, text
        ids = [f"{rng.choice(['python', 'go', 'rust'])}/task-{n}{text}" for n in range(tasks)]
        ids = [*like.plan.tasks, *like.plan.held_out] if like else ids
        self.difficulty = {task: rng.gauss(0.8, 1.6) for task in ids}
        self.skill, self.lines = {"c0": 0.0}, {"c0": [f"def step_{n}(task): ..." for n in range(60)]}
        self.pending = []
        plan = ev.Plan(
            strategy=strategy,
            tasks=tuple(ids[::2]),
            held_out=tuple(ids[1::2]),
            sealed_items=frozenset(f"{task}#sealed" for task in ids if sealed),
            judges=("judge",),
            lower_is_better=lower_is_better,
        )
        limits = ev.Limits(budget_usd=round(0.09 * (trials + tasks) + 5), max_job_usd=5, workers=WORKERS)
        config = {"models": {"agent": {"name": f"made-up-model{text}"}}}
        if like:
            plan, limits, config = like.plan, like.limits, like.config
        began = ev.Began(0.0, plan, limits, self.commit("start", "c0"), config, "2025-01-01T00:00:00+00:00")
        journal.append(began)
        self.state = RunState(began)

    def search(self, candidates, trials):
        search, bought = self.state.search, 0
        for number in range(candidates):
            newest = self.propose(number) if number else search.start
            alive = [each for each in search.candidates if each.state == "admitted"]
            leaders = heapq.nlargest(4, alive, key=self.estimate)
            while bought < trials * (number + 1) // candidates:
                lucky = self.rng.choice(leaders)
                self.trial((newest if newest.state == "admitted" and bought % 3 else lucky).id)
                bought += 1
            self.wait()
            estimates = {
                each.id: ev.Estimate(self.estimate(each), (self.scale or 1) * 0.45 / len(each.trials) ** 0.5)
                for each in (*leaders, newest)
                if each.trials
            }
            pick = max(alive, key=self.estimate).id
            self.record(ev.Ranked(self.state.seconds, ev.Standings(pick, estimates)))
        if self.text:
            self.record(ev.Warned(self.state.seconds, self.text))

    def confirm(self, ending):
        look = plan_look(self.state, self.state.seconds)
        self.record(msgspec.structs.replace(look, earliest=None))
        for task in look.tasks:
            for side in ("c0", look.pick):
                self.trial(side, task)
        self.wait()
        if ending == "finished":
            self.record(ev.Halted(self.state.seconds, ending, verdict=give_verdict(self.state)))
        elif ending:
            self.record(ev.Halted(self.state.seconds, ending, f"The provider is down.{self.text}"))

    def estimate(self, candidate):
        prior = self.state.search.start.score or 0
        return (candidate.total_score + 6 * prior) / (len(candidate.trials) + 6)

    def propose(self, number):
        rng, search, name = self.rng, self.state.search, f"c{number}"
        alive = [each for each in search.candidates if each.state == "admitted"]
        parent = max(rng.sample(alive, min(len(alive), 4)), key=self.estimate)
        idea = rng.choice(IDEAS)
        rationale = f"{idea}.{self.text}\n\n{self.prose(60)}"
        self.skill[name] = self.skill[parent.id] + rng.gauss(0.12, 0.4) - 0.1 * self.skill[parent.id]
        lines = self.lines[name] = list(self.lines[parent.id])
        at = rng.randrange(60)
        lines[at] = f"def step_{at}(task):\n    # {idea}{self.text}\n    return retry(task, limit={number})"
        if number % 9 == 4:
            child = Child(None, rationale, rng.choice(REJECTIONS) + self.text)
        else:
            child = Child(self.commit(f"job-{number}", name, parent.commit), rationale)
        self.run(Propose(parent.id), child, 0.2, 70, Trace(instruction=self.prose(200), stdout=rationale))
        self.wait()
        if not child.rejection:
            self.record(ev.Ruled(self.state.seconds, name))
            for rival in rng.sample(alive, min(len(alive), 3)):
                pair = rng.sample([name, rival.id], 2)
                winner = max(pair, key=lambda side: self.skill[side] + rng.gauss(0, 0.4))
                self.run(Compare(*pair), Voted(winner, self.prose(50) + self.text), 0.01, 8)
        return search.by_id[name]

    def trial(self, candidate, held_out_task=None):
        rng, plan = self.rng, self.state.plan
        task = held_out_task or rng.choice(plan.tasks)
        chance = 1 / (1 + math.exp(self.difficulty[task] - self.skill[candidate]))
        score = chance if self.scale else float(rng.random() < chance)
        items = {task: (1 - score if plan.lower_is_better else score) * (self.scale or 1)}
        if plan.sealed_items:
            items[f"{task}#sealed"] = items[task] if held_out_task else 0.123456
        answer = f"{'held-out' if held_out_task else 'search'} answer{self.text}"
        call = Call(
            path="/v1/chat/completions",
            model="made-up-model",
            status=200,
            request={"messages": [{"role": "user", "content": self.prose(150)}]},
            reply={"choices": [{"message": {"role": "assistant", "content": self.prose(150)}}]},
            usage=Usage(input=900, output=400),
        )
        trace = Trace(
            instruction=f"Solve {task}.", stdout=answer, calls=[call], private={"log": "evaluator log"}
        )
        crashed = rng.random() < 0.02
        self.run(
            Trial(candidate, task, bool(held_out_task)), Scored({} if crashed else items), 0.05, 40, trace
        )

    def run(self, job, result, usd, seconds, trace=None):
        if len(self.pending) == WORKERS:
            self.record(heapq.heappop(self.pending)[-1])
        now, number, size = self.state.seconds, len(self.state.jobs), self.rng.uniform(0.5, 1.5)
        self.record(ev.JobStarted(now, number, job))
        key = trace and self.journal.add_blob(msgspec.json.encode(trace))
        ending, detail = (
            (Ending.CRASHED, "It exited with status 1.") if result == Scored() else (Ending.OK, "")
        )
        end = ev.JobEnded(now + seconds * size, number, ending, "count", result, usd * size, detail, key)
        heapq.heappush(self.pending, (end.at, number, end))

    def wait(self):
        while self.pending:
            self.record(heapq.heappop(self.pending)[-1])

    def record(self, event):
        self.state.apply(event)
        self.journal.append(event)

    def commit(self, branch, name, parent=None):
        files = {"main.py": File("\n".join([*self.lines[name], ""]).encode())}
        return self.archive.commit(branch, files, name, *filter(None, [parent]))

    def prose(self, words):
        return " ".join(self.rng.choices(WORDS.split(), k=words)).capitalize() + "."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    for option, default in {"candidates": 1000, "tasks": 400, "trials": 50_000, "seed": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    write_run(**vars(parser.parse_args()))
