"""A made-up run of a ticket router, with the long traces and rationales that real models write.

It is written step by step through the real journal, so that a test can watch it grow.

python -m tests.support.router_run FOLDER
"""

import sys
from contextlib import contextmanager

import msgspec

from siftloop.core import events as ev
from siftloop.core.endings import Ending
from siftloop.core.jobs import Checked, Child, Merge, Prepare, Propose, Scored, Trial, Try
from siftloop.core.sandbox import File
from siftloop.core.state import RunState
from siftloop.core.trace import Call, Trace, Usage
from siftloop.engine.looks import plan_look
from siftloop.engine.verdict import give_verdict
from siftloop.store.folder import RunFolder

LABELS = ("billing", "refund", "shipping", "account")
TASKS = tuple(f"tickets/2026-customer-{n:03}" for n in range(120))
HELD_OUT = tuple(f"tickets/sealed-{n:03}" for n in range(20))
LOST = TASKS[2]
"""The start passes it three times in three, and the pick fails its second trial of three."""
PROMPT = "You route support tickets. Reply with one label."
SENTENCE = "Tell refunds from billing questions by whether money is asked back"
RATIONALE = f"""## Summary

{SENTENCE}, because every failing trace that I opened shows the model settling on `billing` as soon as \
an invoice is mentioned, whatever the customer goes on to request.

## Changes

""" + "".join(
    f"- **Step {n}**: reworded the guidance in `prompt.md` and checked it again.\n" for n in range(30)
)
REJECTION = "It does not start. ModuleNotFoundError: No module named 'rapidfuzz'"
CONCLUSION = "The search ended because three rewrites in a row gained nothing."
START_FILES = {
    "main.py": "".join(f"step_{n} = {n}\n" for n in range(30)),
    "old name.txt": "".join(f"kept line {n}\n" for n in range(30)),
}
LATER_FILES = {
    "a_table.py": "".join(f"ROW_{n} = {n}\n" for n in range(450)),
    "new name.txt": START_FILES["old name.txt"],
    "résumé.md": "Ça marche.\n",
    'z "quoted".bin': "\0",
}


def expected(task):
    return LABELS[int(task[-3:]) % 4]


def write_router_run(path):
    """c1 makes a large gain and c2, c3 small ones; c4 is rejected; c5, the pick, merges c3 and c2."""
    with router_run(path) as run:
        run.search()
        run.check()
        run.finish()
    return path


@contextmanager
def router_run(path, model="made-up-model"):
    """While this is open, the run is alive."""
    folder = RunFolder(path)
    with folder.creating() as journal:
        yield RouterRun(folder, journal, model)


class RouterRun:
    def __init__(self, folder, journal, model):
        self.archive, self.journal = folder.archive, journal
        slices = {task: "German" if int(task[-3:]) % 3 == 0 else "English" for task in TASKS + HELD_OUT}
        plan = ev.Plan(strategy="race", tasks=TASKS, held_out=HELD_OUT, slices=slices)
        limits = ev.Limits(budget_usd=20, max_job_usd=5)
        config = {"models": {"agent": {"name": model}}}
        began = ev.Began(0.0, plan, limits, self.commit(0, START_FILES), config, "2026-01-01T00:00:00+00:00")
        self.state = RunState(began)
        journal.append(began)
        journal.commit()

    def search(self):
        self.measure("c0")
        for parent in ("c0", "c1", "c1"):
            self.grow(parent)
        self.grow("c3", rejection=REJECTION)
        self.grow("c3", donor="c2")
        for candidate, answers in (("c0", ["shipping"] * 2), ("c5", ["account", "shipping"])):
            for answer in answers:
                self.trial(Trial(candidate, LOST), candidate, answer)
        self.record(ev.Ranked(self.state.seconds, ev.Standings("c5", conclusion=CONCLUSION)))
        self.journal.commit()

    def grow(self, parent, donor=None, rejection=None, tasks=TASKS):
        """A child that is checked, measured and leads."""
        number = len(self.state.search.candidates)
        name = f"c{number}"
        files = LATER_FILES | {"main.py": START_FILES["main.py"] + f"VERSION = {number}\n"}
        commit = self.commit(number, files, self.state.search.by_id[parent].commit)
        if donor:
            self.job(
                Merge(parent, donor), Child(commit, f"Merge {donor} into {parent}.", copied=TASKS[:2]), 0
            )
        else:
            proposal = self.start(Propose(parent))
            self.trial(Try(proposal, "a-draft", TASKS[1]), "c0")
            self.trial(Try(proposal, commit, TASKS[1]), name)
            trace = Trace(instruction="Improve the agent.\n" * 200, stdout=RATIONALE)
            self.end(proposal, Child(commit, RATIONALE, tried=commit), 0.3, trace)
        if rejection:
            self.job(Prepare(name), Checked(rejection), 0, ending=Ending.CRASHED, detail=rejection)
        else:
            self.job(Prepare(name), Checked(), 0, detail="reached its model")
            self.record(ev.Ruled(self.state.seconds, name))
            self.measure(name, tasks)
        self.journal.commit()

    def measure(self, name, tasks=TASKS):
        for task in tasks:
            self.trial(Trial(name, task), name)
        estimate = ev.Estimate(self.state.search.by_id[name].score, 0.02)
        self.record(ev.Ranked(self.state.seconds, ev.Standings(name, {name: estimate})))
        self.journal.commit()

    def check(self):
        self.record(look := plan_look(self.state, self.state.seconds))
        for task in look.tasks:
            for side in ("c0", look.pick):
                self.trial(Trial(side, task, held_out=True), side)
        self.journal.commit()

    def finish(self):
        self.record(ev.Halted(self.state.seconds, "finished", verdict=give_verdict(self.state)))
        self.journal.commit()

    def pause(self):
        self.record(ev.Halted(self.state.seconds, "paused", "The provider is down."))
        self.journal.commit()

    def trial(self, job, name, answer=None):
        """The start takes refunds for billing and crashes on accounts. Each child misses fewer shipments."""
        number, version, label = int(job.task[-3:]), int(name[1:]), expected(job.task)
        if not version and label == "account":
            error = (
                f'Traceback (most recent call last):\n  File "/box-{number}/main.py"\nKeyError: {number}\n'
            )
            trace = Trace(instruction=f"Ticket {number}", stderr=error, expected=label)
            return self.job(job, Scored(), 0.001, trace, Ending.CRASHED, "It exited with status 1.")
        if label == "shipping" and number >= 82 + 4 * version:
            answer = "account"
        answer = answer or ("billing" if label == "refund" and not version else label)
        ticket = f"Ticket {number}: I have a question about order ORD{number}X, and I wrote twice before."
        prompt = PROMPT + (" A request for money back is a refund." if version else "")
        calls = [_call(prompt, ticket, "Let me look the order up.")]
        calls += [
            _call(prompt, f"Row {n} of the orders: {'shipped, paid; ' * 40}", "More.") for n in range(12)
        ]
        calls.append(_call(prompt, "Now give the label.", answer))
        trace = Trace(instruction=ticket, stdout=answer, expected=label, calls=calls, work={"answer": answer})
        scored = Scored({job.task: float(answer == label)}, {job.task: {"politeness": 0.5 + version / 10}})
        return self.job(job, scored, 0.002, trace)

    def job(self, job, *outcome, **details):
        self.end(self.start(job), *outcome, **details)

    def start(self, job):
        self.record(ev.JobStarted(self.state.seconds, number := len(self.state.jobs), job))
        return number

    def end(self, number, result, usd, trace=None, ending=Ending.OK, detail=""):
        key = trace and self.journal.add_blob(msgspec.json.encode(trace))
        self.record(
            ev.JobEnded(
                self.state.seconds + 2,
                number,
                ending,
                "count",
                result,
                usd,
                detail,
                key,
                saved_usd=usd / 2,
                unconfirmed_usd=usd / 10,
            )
        )

    def record(self, event):
        self.state.apply(event)
        self.journal.append(event)

    def commit(self, number, files, *parents):
        branch = f"job-{number}" if number else "start"
        files = {name: File(text.encode()) for name, text in files.items()}
        return self.archive.commit(branch, files, f"c{number}", *parents)


def _call(system, user, reply):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    return Call(
        path="/v1/chat/completions",
        model="made-up-model",
        status=200,
        request={"messages": messages},
        reply={"choices": [{"message": {"role": "assistant", "content": reply}}]},
        usage=Usage(input=len(system + user) // 4, output=len(reply) // 4),
    )


if __name__ == "__main__":
    write_router_run(sys.argv[1])
