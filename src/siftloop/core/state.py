"""The fold: the one place where events become state, for a live run, a resume, a replay and a report."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

from msgspec.structs import replace

from siftloop.core import events as ev
from siftloop.core.bills import Kinship
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError, suggest
from siftloop.core.jobs import (
    Checked,
    Child,
    Compare,
    Conflict,
    Job,
    Merge,
    Prepare,
    Propose,
    Result,
    Scored,
    Trial,
    Try,
    Voted,
)
from siftloop.core.labels import RunningLabelScore
from siftloop.core.power import money_to_keep
from siftloop.core.search import START, TRY, Candidate, Measurement, PastRuling, SearchState, Vote


@dataclass(slots=True)
class JobRecord:
    number: int
    job: Job
    started: float
    end: ev.JobEnded | None = None
    """None while the job runs, or waits to be run again."""
    attempts: int = 0
    usd: float = 0.0
    """Over all attempts."""
    repeat: int = 0
    kinship: Kinship | None = None

    @property
    def nominal(self) -> tuple[float, float]:
        """The dollars and seconds that an ended job would take with no reused call."""
        assert self.end
        skipped_s = self.end.result.skipped_s if isinstance(self.end.result, Scored) else 0.0
        return self.end.nominal_usd, self.end.at - self.started + skipped_s


@dataclass(frozen=True, slots=True)
class Lead:
    """Who led at one moment, and the strategy's view of it then."""

    at: float
    spent_usd: float
    pick: str
    estimate: ev.Estimate


class RunState:
    def __init__(self, began: ev.Began) -> None:
        self.plan = began.plan
        self.objective = began.plan.goal
        self.limits = began.limits
        self.config: dict[str, Any] = began.config
        self.scored_config: dict[str, Any] | None = None
        """The configuration under which the first trial counted."""
        self.date = began.date
        self.search = SearchState(
            began.plan, began.limits, Candidate(START, 0, None, began.commit, "admitted", size=began.size)
        )
        self.state: Literal["running"] | ev.Halt = "running"
        self.reason = ""
        self.needed_budget_usd: float | None = None
        self.seconds = began.at
        self.jobs: list[JobRecord] = []
        """Indexed by job number."""
        self.unfinished: dict[int, Job] = {}
        self.spent_usd = 0.0
        self.spent_by = dict.fromkeys(("propose", "judge", "trial", "verdict"), 0.0)
        self.saved_usd = 0.0
        self.unconfirmed_usd = 0.0
        self.allowed_usd = 0.0
        self.pick = START
        self.estimates: dict[str, ev.Estimate] = {}
        self.other_picks: dict[str, str] = {}
        self.conclusion = ""
        self.tries: dict[int, list[JobRecord]] = {}
        """By proposal, its tries that counted."""
        self.leads: list[Lead] = []
        self.warnings: list[str] = []
        self.notes: list[ev.Noted] = []
        self.steering: dict[str, str | None] = {}
        """By their keys, the user's notes and the ids of the user's candidates."""
        self.added_late = False
        """The user has added a candidate since the search ended."""
        self.blind = True
        """The user has not steered since a verdict showed the held-out tasks."""
        self._held_out_shown = False
        self.looks: list[ev.LookBegan] = []
        self.searching = began.plan.kind == "search"
        self.held_out: dict[tuple[str, str], list[JobRecord]] = {}
        """The held-out trials that counted or were given up, by candidate and task."""
        self.verdict: ev.Verdict | None = None
        self.verdicts: dict[str, tuple[ev.LookBegan, ev.Verdict]] = {}
        """Each pick's latest look that gave figures."""
        self.confirmed: str | None = None
        """The latest pick that a verdict confirmed."""
        self._search_tasks = frozenset(began.plan.tasks)
        shown = [self.plan.labels[task] for task in self.plan.tasks] if self.plan.metric else []
        self._labels = self.plan.metric and RunningLabelScore(self.plan.metric, shown)
        self._failures: list[tuple[int, Candidate, int]] = []
        self._repeats: dict[tuple[str, str, bool], int] = {}
        """By candidate, task and side of the split, a bit for each repeat that is taken."""
        self._first_with_draw: dict[str, int] = {}
        self._catching_up = False
        self._keep_verdict_money()

    def apply(self, event: ev.Event) -> None:
        self.seconds = event.at
        if self.searching:
            self.search.seconds = event.at
        _HANDLERS[type(event)](self, event)

    def catch_up(self, events: Iterable[ev.Event]) -> None:
        """`apply` for many. The verdict's money is worked out once, which saves a quarter of the time."""
        self._catching_up = True
        try:
            for event in events:
                self.apply(event)
        finally:
            self._catching_up = False
            self._keep_verdict_money()

    @property
    def used_usd(self) -> float:
        """What counts against the budget."""
        return self.spent_usd + self.unconfirmed_usd

    @property
    def baseline(self) -> str:
        """What the verdict compares with: the start, or its first heir if the strategy set it aside."""
        heirs = (each.id for each in self.search.candidates if each.state == "admitted" and not each.added)
        return next(heirs, START)

    @property
    def total_error(self) -> float:
        return sum(look.level for look in self.looks if look.tasks)

    def candidate(self, name: str) -> Candidate:
        """The one that a user names."""
        if name not in self.search.by_id:
            raise InputError(f"This run has no candidate '{name}'. {suggest(name, self.search.by_id)}")
        return self.search.by_id[name]

    def next_repeat(self, job: Job) -> int | None:
        """The lowest that the candidate has not had on the task, so that nobody chooses among draws.

        A trial that is started again keeps its own. A try is always 0, like a child's first trial.
        """
        if not isinstance(job, Trial):
            return None
        taken = self._repeats.get((job.candidate, job.task, job.held_out), 0)
        return (~taken & taken + 1).bit_length() - 1

    def item_scores(self, result: Result | None, *, held_out: bool = False) -> dict[str, float]:
        """A trial's items on one side of the split, where higher is better. Empty if the agent failed."""
        items, sealed = result.items if isinstance(result, Scored) else {}, self.plan.sealed_items
        own = [item for item in items if (item in sealed) == held_out] or (items if held_out else ())
        return {item: self.objective.orient(items[item]) for item in own}

    def metrics(self, end: ev.JobEnded, *, held_out: bool = False) -> dict[str, float]:
        """A trial's further measures, each averaged over the items of `item_scores`."""
        if not isinstance(result := end.result, Scored) or not (result.metrics or self.objective.conditions):
            return {}
        items = [result.metrics.get(item, {}) for item in self.item_scores(result, held_out=held_out)]
        names = dict.fromkeys(name for item in items for name in item)
        means = {name: fmean([item[name] for item in items if name in item]) for name in names}
        seconds = end.at - self.jobs[end.number].started if result.seconds is None else result.seconds
        own = {"usd": end.nominal_usd, "seconds": seconds}
        return means | {
            each.metric: own[each.metric] for each in self.objective.conditions if each.metric in own
        }

    def answer(self, task: str, end: ev.JobEnded) -> tuple[str, str | None]:
        """A label task's expected label, and the one that this trial gave."""
        return self.plan.labels[task], end.result.label if isinstance(end.result, Scored) else None

    def estimate(self, candidate: str) -> ev.Estimate | None:
        """The strategy's view of a candidate, or else the mean of its trials."""
        score = self.search.by_id[candidate].score
        return self.estimates.get(candidate) or (None if score is None else ev.Estimate(score))

    def shown_estimate(self, candidate: Candidate) -> ev.Estimate | None:
        """The strategy's view alone, which says nothing once it has rejected the candidate."""
        return None if candidate.state == "rejected" else self.estimates.get(candidate.id)

    def _resumed(self, event: ev.Resumed) -> None:
        # After a crash nobody knows how much of the allowance was used, so all of it counts.
        if (unsettled := self.allowed_usd - self.used_usd) > 1e-12:
            self._spend("interrupted", unsettled)
        self.limits = self.search.limits = event.limits
        self.config, self.state, self.reason = event.config, "running", ""
        self.search.barren_proposals = self.search.unbilled_proposals = 0
        self.search.cannot_afford_proposals = False
        if event.reopened:
            self.added_late = False
            self.searching, self.verdict = True, None
        self._keep_verdict_money()

    def _job_started(self, event: ev.JobStarted) -> None:
        if event.number < len(self.jobs):
            self.jobs[event.number].started = event.at
            return
        job, search = event.job, self.search
        repeat = self.next_repeat(job) if event.repeat is None else event.repeat
        self.jobs.append(record := JobRecord(event.number, job, event.at, repeat=repeat or 0))
        self.unfinished[event.number] = job
        if isinstance(job, Trial):
            self._take_repeat(job, record)
        if job.kind == "verdict":
            return
        search.step += 1
        search.tallies[job.kind].running += 1
        if isinstance(job, Try):
            return
        search.running[event.number] = job
        if isinstance(job, Propose):
            search.proposals += 1
            search.by_id[job.parent].draws += 1
            named = (self.jobs[number].job for number in job.evidence if 0 <= number < len(self.jobs))
            for task in (*(each.task for each in named if isinstance(each, Trial)), *job.shows):
                if task in self._search_tasks:
                    search.shown.setdefault(task, len(search.shown))

    def _take_repeat(self, job: Trial, record: JobRecord) -> None:
        key = job.candidate, job.task, job.held_out
        self._repeats[key] = self._repeats.get(key, 0) | 1 << record.repeat
        if not job.held_out:
            candidate = self.search.by_id[job.candidate]
            candidate.runs[job.task] = candidate.runs.get(job.task, 0) + 1
            if self.limits.reuse:
                record.kinship = self.search.bills.start(candidate.number, job.task, record.repeat)

    def _job_ended(self, event: ev.JobEnded) -> None:
        record = self.jobs[event.number]
        job = record.job
        record.attempts += 1
        record.usd += event.usd
        self.unconfirmed_usd += event.unconfirmed_usd
        self._spend(_ACCOUNTS[job.kind], event.usd)
        self.saved_usd += event.saved_usd
        if event.sequel in ("retry", "pause"):
            return
        record.end = event
        del self.unfinished[event.number]
        if isinstance(job, Trial) and event.sequel == "stop":
            self._repeats[job.candidate, job.task, job.held_out] &= ~(1 << record.repeat)
        if isinstance(job, Trial) and job.held_out:
            if event.sequel != "stop":
                self.held_out.setdefault((job.candidate, job.task), []).append(record)
            return
        search = self.search
        search.step += 1
        search.running.pop(event.number, None)
        tally = search.tallies[job.kind]
        tally.running -= 1
        search.cannot_afford_proposals |= isinstance(job, Propose) and event.ending == Ending.OUT_OF_MONEY
        if event.sequel == "count":
            tally.count += 1
            tally.usd += event.usd
            tally.seconds += event.at - record.started
            tally.skipped_s += event.result.skipped_s if isinstance(event.result, Scored) else 0.0
            self._count(job, event)
        else:
            self._forget(job, event)

    def _count(self, job: Job, end: ev.JobEnded) -> None:
        result, search = end.result, self.search
        if isinstance(job, Trial) and isinstance(result, Scored):
            self._measure(job, result, end)
        elif isinstance(job, Compare) and isinstance(result, Voted):
            before = len(search.measurements)
            search.votes.append(Vote(end.number, job.judge, job.first, job.second, result.winner, before))
        elif isinstance(job, Try):
            self.tries.setdefault(job.proposal, []).append(self.jobs[end.number])
        elif isinstance(job, Propose | Merge) and isinstance(result, Child):
            self._count_child(job, result, end.number)
        elif isinstance(job, Merge) and isinstance(result, Conflict):
            search.conflicts.append(job)
        elif isinstance(job, Prepare) and isinstance(result, Checked):
            candidate = search.by_id[job.candidate]
            candidate.checked = result.problem is None
            if result.problem:
                candidate.state, candidate.reason = "rejected", result.problem

    def _count_child(self, job: Propose | Merge, result: Child, number: int) -> None:
        search = self.search
        child = self._add_child(search.by_id[job.parent], result.commit, result.rationale)
        child.job, child.donor = number, search.by_id[job.donor] if job.donor else None
        if child.donor:
            child.ancestry |= child.donor.ancestry
            search.bills.relate(child.number, child.donor.number)
        child.made_by = job
        child.size, child.copied, child.seen = result.size, result.copied, len(search.shown)
        if isinstance(job, Propose):
            search.barren_proposals = search.barren_proposals + 1 if result.rejection else 0
            limits = self.limits
            search.unbilled_proposals += limits.reuse and not (limits.max_proposals or limits.max_minutes)
        if result.rejection:
            child.state, child.reason = "rejected", result.rejection
            return
        for record in self.tries.get(number, ()):
            tried, end = record.job, record.end
            if (
                isinstance(tried, Try)
                and tried.commit == result.tried
                and end
                and isinstance(end.result, Scored)
            ):
                record.job = Trial(child.id, tried.task, label=TRY)
                self._take_repeat(record.job, record)
                self._measure(record.job, end.result, end)

    def _add_child(self, parent: Candidate, commit: str | None, rationale: str) -> Candidate:
        search = self.search
        number = len(search.candidates)
        child = Candidate(f"c{number}", number, parent, commit, rationale=rationale)
        child.ancestry = parent.ancestry | 1 << number
        search.candidates.append(child)
        search.by_id[child.id] = child
        parent.children.append(child)
        search.bills.relate(number, parent.number)
        return child

    def _added(self, event: ev.Added) -> None:
        child = self._add_child(self.search.start, event.commit, event.rationale)
        child.size, child.seen = event.size, len(self.search.shown)
        self.search.added.append(child)
        self.steering[event.key], self.added_late = child.id, not self.searching
        self.blind = not self._held_out_shown
        self.search.step += 1

    def _noted(self, event: ev.Noted) -> None:
        self.notes.append(event)
        self.steering[event.key], self.blind = None, not self._held_out_shown

    def measurement(self, record: JobRecord) -> Measurement:
        """Of a search trial or a try that counted. A try is no candidate's until its proposal ends."""
        job, end = record.job, record.end
        assert isinstance(job, Trial | Try) and end and isinstance(end.result, Scored)
        # A failure takes the worst score known, which on an open scale need not be 0.
        scores = self.item_scores(end.result).values()
        score = fmean(scores) if scores else self.search.lowest
        candidate, label = (job.candidate, job.label) if isinstance(job, Trial) else ("", TRY)
        if self._labels:
            score = self._labels.score(candidate, self.answer(job.task, end))
        facts = (end.nominal_usd, end.ending, label, end.result.behaviour, self.metrics(end))
        first = self._first_with_draw.get(end.result.draw, end.number)
        reuse = (record.repeat, end.usd, end.result.replayed, None if first == end.number else first)
        return Measurement(end.number, candidate, job.task, score, *facts, *reuse)

    def _measure(self, job: Trial, result: Scored, end: ev.JobEnded) -> None:
        search, measurement = self.search, self.measurement(self.jobs[end.number])
        self.scored_config = self.scored_config or self.config
        if (score := measurement.score) < search.lowest:
            self._lower_failures(score)
        elif score > search.highest:
            search.highest = score
        candidate = search.by_id[job.candidate]
        if self._labels:
            self._labels.count(job.candidate, result.label)
        elif score == search.lowest and not self.item_scores(result):
            self._failures.append((len(search.measurements), candidate, len(candidate.trials)))
        if result.draw:
            self._first_with_draw.setdefault(result.draw, end.number)
        search.bills.end(self.jobs[end.number].kinship, job.task, end.nominal_usd, end.saved_usd)
        search.by_job[end.number] = measurement
        search.measurements.append(measurement)
        candidate.trials.append(measurement)
        candidate.total_score += score
        candidate.total_usd += end.nominal_usd
        for name, value in measurement.metrics.items():
            total, count = candidate.metric_totals.get(name, (0.0, 0))
            candidate.metric_totals[name] = total + value, count + 1
        self._keep_verdict_money()

    def _lower_failures(self, lowest: float) -> None:
        """Otherwise a crash that came before the first real score would stand as the best of all."""
        search = self.search
        for place, candidate, own_place in self._failures:
            lowered = search.measurements[place]._replace(score=lowest)
            search.measurements[place] = candidate.trials[own_place] = search.by_job[lowered.job] = lowered
            candidate.total_score += lowest - search.lowest
        search.lowest = lowest

    def _forget(self, job: Job, end: ev.JobEnded) -> None:
        if isinstance(job, Propose):
            self.search.proposals -= 1
        elif isinstance(job, Trial):
            runs = self.search.by_id[job.candidate].runs
            runs[job.task] -= 1
            if not runs[job.task]:
                del runs[job.task]
            if end.sequel == "drop" and job.task in self.search.tasks:
                self.search.tasks.remove(job.task)

    def _spend(self, account: str, usd: float) -> None:
        self.spent_usd += usd
        self.spent_by[account] = self.spent_by.get(account, 0.0) + usd
        self.search.spent_usd = self.used_usd
        if usd:
            self.search.unbilled_proposals = 0

    def _keep_verdict_money(self) -> None:
        if self._catching_up:
            return
        kept = money_to_keep(self.plan, self.search, self.search.by_id[self.pick])
        self.search.budget_usd = self.limits.budget_usd - kept

    def _ruled(self, event: ev.Ruled) -> None:
        candidate = self.search.by_id[event.candidate]
        candidate.state = "admitted" if event.rejection is None else "rejected"
        candidate.reason, candidate.label = event.rejection, event.label
        self.search.ruled.append(PastRuling(candidate, event.rejection is None, event.label))
        self.search.step += 1

    def _allowed(self, event: ev.Allowed) -> None:
        self.allowed_usd = event.total_usd

    def _ranked(self, event: ev.Ranked) -> None:
        self.pick, self.other_picks = event.standings.pick, event.standings.other_picks
        self.conclusion = event.standings.conclusion
        self.estimates.update(event.standings.estimates)
        self._keep_verdict_money()
        if estimate := self.estimate(self.pick):
            self.leads.append(Lead(event.at, self.spent_usd, self.pick, estimate))

    def _warned(self, event: ev.Warned) -> None:
        self.warnings.append(event.text)

    def _look_began(self, event: ev.LookBegan) -> None:
        self.looks.append(event)
        self.pick, self.searching = event.pick, False

    def _halted(self, event: ev.Halted) -> None:
        self.state, self.reason, self.verdict = event.state, event.reason, event.verdict
        self.needed_budget_usd = event.needed_budget_usd
        self.allowed_usd = self.used_usd
        if event.verdict:
            self.verdict = event.verdict if self.blind else replace(event.verdict, blind=False)
            self._held_out_shown = bool(self.held_out)
        if event.verdict and event.verdict.tasks and self.looks and (look := self.looks[-1]).tasks:
            self.verdicts[look.pick] = look, event.verdict
            self.confirmed = look.pick if event.verdict.confirms else self.confirmed


_ACCOUNTS = {
    "propose": "propose",
    "merge": "propose",
    "prepare": "trial",
    "trial": "trial",
    "verdict": "verdict",
    "judge": "judge",
    "strong_judge": "judge",
}
_HANDLERS: dict[type[ev.Event], Callable[[RunState, Any], None]] = {
    ev.Resumed: RunState._resumed,
    ev.JobStarted: RunState._job_started,
    ev.JobEnded: RunState._job_ended,
    ev.Added: RunState._added,
    ev.Noted: RunState._noted,
    ev.Ruled: RunState._ruled,
    ev.Allowed: RunState._allowed,
    ev.Ranked: RunState._ranked,
    ev.Warned: RunState._warned,
    ev.LookBegan: RunState._look_began,
    ev.Halted: RunState._halted,
}
