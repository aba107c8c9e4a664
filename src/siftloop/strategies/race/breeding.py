"""Asking for a child: finding failures of its parent, and dealing them out to the improvers."""

from collections import Counter
from collections.abc import Collection, Iterable

from siftloop.core.jobs import Propose, Trial
from siftloop.core.search import Candidate, Measurement
from siftloop.strategies.race.context import SHOWN, DecisionContext

FEWEST_FAILURES, MOST_FAILURES = 4, 120
FAILURES_SHARE = 0.5
"""Of a child's trials, the share that may go to the failures which it was shown."""
PASSES_SHOWN = 4
STUBBORN = 3
"""A failure that so many proposals have not mended goes to the back of the queue."""
STARVED = 2
"""With too few failures to show, the trials to find some may be so many times the usual."""
MOST_SHOWN_SHARE = 2 / 3
"""The belief needs more unshown tasks than paired trials do."""
FEWEST_SYMPTOMS = 3
MOST_TRIES = 600

OTHER_APPROACH = (
    "The last changes to this agent gained nothing. Read those attempts, work out what they had in common, "
    "and take another approach: a different part of the agent, or a different method for the same failures."
)
SIMPLIFY = (
    "The search has stalled. Simplify: remove the rules, prompt text and model calls that do not pay their "
    "way, and replace special cases with the general rule behind them. Then mend what failures you can."
)
REWRITE = (
    "Small changes have stopped helping. Use the record to design the agent anew, with another structure or "
    "method, and rewrite it. Keep what the record shows to work."
)
GENERALISE = (
    "The agent passes all shown tasks, yet fails some that you cannot see. Read the shown tasks as a sample: "
    "list the kinds, wordings and combinations that the same source would also hold, check how the agent "
    "handles each, and mend the gaps."
)
THEMES = (OTHER_APPROACH, SIMPLIFY, REWRITE)


def breed(
    context: DecisionContext,
    parent: Candidate,
    *,
    theme: str = "",
    donor: Candidate | None = None,
    taken: Collection[str] = (),
    ways: int = 1,
) -> Propose | Trial | None:
    """A proposal, or a trial that it needs. None while either has to wait.

    `taken` are the tasks that other changes are to mend, and `ways` the proposals that are to start now.
    """
    evidence = Evidence(context, parent, taken, ways)
    if trial := evidence.next_trial():
        return trial
    if any(job.candidate == parent.id for job in context.showings):
        return None
    failures, state = evidence.dealt(), context.state
    if not failures and taken and evidence.failures:
        return None
    passes = evidence.passes[: PASSES_SHOWN if context.is_paired or not failures else 0]
    # The improver may see all that has been run, and the tasks related to those.
    ran = (task for task in evidence.tasks if task not in state.shown and context.results.known(parent, task))
    shows = dict.fromkeys(each for task in ran for each in context.split.group_of[task])
    if not evidence.failures and not theme and context.is_paired and state.objective == "score":
        theme = GENERALISE
    return Propose(
        parent.id,
        tuple(trial.job for trial in (*failures, *passes)),
        theme,
        donor.id if donor else None,
        tuple(task for task in shows if task not in state.shown),
        tries=min(round(context.prices.allowance) + len(failures), MOST_TRIES),
    )


class Evidence:
    """What is known of a parent on the shown tasks, and what to find out before the next proposal."""

    def __init__(
        self, context: DecisionContext, parent: Candidate, taken: Collection[str], ways: int
    ) -> None:
        self._context, self._parent, self._taken, self._ways = context, parent, taken, ways
        self._wanted = int(
            min(max(FAILURES_SHARE * context.prices.allowance, FEWEST_FAILURES), MOST_FAILURES)
        )
        self.tasks = context.shown
        self._sort()
        # With little left to learn from the shown tasks, show more.
        lessons, most = (self._fresh, 1.0) if context.is_paired else (self.failures, MOST_SHOWN_SHARE)
        little = min(self._wanted // 2, max(len(self.tasks) // 10, 1))
        if not self._new and not self._doubtful and len(lessons) < little and len(context.state.tasks) > 1:
            self.tasks = context.split.order[: context.split.widened(len(self.tasks), most)]
            self._sort()

    def next_trial(self) -> Trial | None:
        context, parent = self._context, self._parent
        running = sum(job.candidate == parent.id for job in context.showings)
        own = context.results.own(parent)
        bought = sum(trial.label == SHOWN for trial in parent.trials) + running
        allowance = context.prices.allowance * (parent.draws + self._ways)
        is_starved = len(self._fresh) < FEWEST_FAILURES
        if bought >= max(allowance * (STARVED if is_starved else 1), 1 if self.failures else 3):
            return None
        stale = [each.task for each in self._free(self.failures) if each.task not in own]
        lacking = self._wanted * self._ways - len(self._free(self._fresh)) - running
        unknown = [*self._new, *(each.task for each in self._doubtful)]
        if allowance >= len(self.tasks):
            tasks = [*stale, *unknown]
        elif lacking > 0:
            tasks = [*unknown, *(each.task for each in self.passes if is_starved), *stale[: not own]]
        else:
            tasks = stale[: not own]
        task = next((task for task in tasks if task not in parent.runs), None)
        return None if task is None else Trial(parent.id, task, label=SHOWN)

    def dealt(self) -> list[Measurement]:
        """This proposal's failures. Those that look alike stay together, so that no two write one patch."""
        groups: dict[str, list[Measurement]] = {}
        for trial in self._free(self.failures):
            groups.setdefault(self._kind(trial), []).append(trial)
        ours = sorted(groups.values(), key=len, reverse=True)[:: self._ways]
        aims, parent = self._context.results.aims, self._parent
        # Each kind gets its share, with the parent's own failures before its ancestors'.
        ranked = sorted(
            (aims[trial.task] // STUBBORN, trial.candidate != parent.id, (place + 1) / len(group), trial.job)
            for group in ours
            for place, trial in enumerate(sorted(group, key=lambda trial: aims[trial.task]))
        )
        chosen = {row[-1] for row in ranked[: self._wanted]}
        return [trial for group in ours for trial in group if trial.job in chosen]

    def _sort(self) -> None:
        context = self._context
        self.failures: list[Measurement] = []
        self.passes: list[Measurement] = []
        self._new: list[str] = []
        self._doubtful: list[Measurement] = []
        is_broken = context.state.broken_condition(self._parent)
        for task in self.tasks:
            if not (cell := context.results.known(self._parent, task)):
                self._new.append(task)
            elif is_broken and context.state.goal.unmet(cell.trials[-1].metrics):
                self.failures.append(cell.trials[-1])
            elif not context.state.fell_short(cell.score):
                self.passes.append(cell.trials[-1])
            elif context.results.may_be_mended(cell.worst, self._parent, context.state):
                self._doubtful.append(cell.worst)
            else:
                self.failures.append(cell.worst)
        self.failures = self.failures or self._doubtful
        self.passes.sort(key=lambda trial: trial.job)
        self._fresh = [each for each in self.failures if context.results.aims[each.task] < STUBBORN]
        self._symptoms = Counter(each.behaviour.symptom for each in self.failures)

    def _kind(self, trial: Measurement) -> str:
        """Its symptom, where that tells failures apart."""
        symptom = trial.behaviour.symptom
        tells = len(self._symptoms) >= FEWEST_SYMPTOMS and 2 * self._symptoms[symptom] <= len(self.failures)
        return symptom if symptom and tells else trial.task

    def _free(self, failures: Iterable[Measurement]) -> list[Measurement]:
        kinds = {self._kind(each) for each in self.failures if each.task in self._taken}
        return [each for each in failures if self._kind(each) not in kinds]
