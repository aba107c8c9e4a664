"""What is known of a parent on the shown tasks, what to find out next, and which failures a proposal gets."""

from collections import Counter
from collections.abc import Collection

from siftloop.core.jobs import Trial
from siftloop.core.search import Candidate, Measurement
from siftloop.strategies.race.context import SHOWN, DecisionContext
from siftloop.strategies.race.kinds import by_kind, in_turn
from siftloop.strategies.race.pairs import Pair

FEWEST_FAILURES, MOST_FAILURES = 3, 120
FAILURES_SHARE = 0.5
"""Of a child's trials, the share that may go to the failures which it was shown."""
STUBBORN = 3
"""A failure that so many proposals have not mended goes to the back of the queue."""
STARVED = 2
"""With too few failures to show, the trials to find some may be so many times the usual."""
MOST_SHOWN_SHARE = 2 / 3
"""The belief needs more unshown tasks than paired trials do."""
FEWEST_SYMPTOMS = 3
LOOK_AHEAD = 3
"""Failures are sought for at most so many proposals at a time, since the parent may soon change."""


class Evidence:
    """`taken` are the tasks that other changes are to mend, and `ways` the proposals to start now."""

    def __init__(
        self, context: DecisionContext, parent: Candidate, taken: Collection[str] = (), ways: int = 1
    ) -> None:
        self._context, self._parent, self._taken, self._ways = context, parent, taken, ways
        self.wanted = int(min(max(FAILURES_SHARE * context.prices.allowance, FEWEST_FAILURES), MOST_FAILURES))
        self._little = min(self.wanted // 2, max(len(context.shown) // 10, 1))
        self.tasks = context.shown
        self._sort()
        if more := self._more_tasks():
            self.tasks = self.tasks + more
            self._sort()

    @property
    def is_exhausted(self) -> bool:
        """Next to no failure is left, and each has had its chances."""
        return not self._fresh and len(self.failures) <= self._little

    def next_trial(self) -> Trial | None:
        context, parent = self._context, self._parent
        running = sum(job.candidate == parent.id for job in context.showings)
        bought = sum(trial.label == SHOWN for trial in parent.trials) + running
        allowance = context.prices.allowance * (parent.draws + self._ways)
        is_starved = len(self._fresh) <= FEWEST_FAILURES
        is_sure = bool(self.failures) and self.failures is not self._doubtful
        if bought >= max(allowance * (STARVED if is_starved else 1), 1 if is_sure else FEWEST_FAILURES):
            return None
        own = context.results.own(parent)
        stale = [each.task for each in self._free(self.failures) if each.task not in own]
        doubtful = [each.task for each in self._doubtful]
        unknown = [*self._new, *doubtful] if is_sure else [*doubtful, *self._new]
        kinds = {self._group(each) for each in self._free(self._fresh)}
        if allowance >= len(self.tasks):
            tasks = [*stale, *unknown]
        elif len(kinds) + running / 2 < self.wanted * min(self._ways, LOOK_AHEAD):
            tasks = [*unknown, *(each.task for each in self.passes if is_starved), *stale[: not own]]
        else:
            tasks = stale[: not own]
        task = next((task for task in tasks if task not in parent.runs), None)
        return None if task is None else Trial(parent.id, task, label=SHOWN)

    def dealt(self) -> list[Measurement]:
        """This proposal's failures. Those that look alike stay together, so that no two write one patch."""
        groups = by_kind(self._free(self.failures), self._group).values()
        # Small shares would only make conflicts, where the improver mends all that it sees.
        fewest = self.wanted if self._context.results.is_improver_thorough else FEWEST_FAILURES
        ours = sorted(groups, key=len, reverse=True)[:: min(self._ways, max(len(groups) // fewest, 1))]
        failures, aims, parent = [each for group in ours for each in group], self._aims, self._parent
        queue = sorted(failures, key=lambda each: (aims(each), each.candidate != parent.id))
        queue = sorted(in_turn(queue, self._kind), key=lambda each: aims(each) // STUBBORN)
        chosen = {each.job for each in queue[: self.wanted]}
        return [each for each in failures if each.job in chosen]

    def _more_tasks(self) -> list[str]:
        """With little left to learn from the shown tasks, more are shown."""
        context = self._context
        lessons = len(self._fresh if context.is_paired else self.failures)
        if self._new or self._doubtful or lessons >= self._little or len(context.state.tasks) < 2:
            return []
        if not context.is_paired:
            return context.split.next_step(self.tasks, MOST_SHOWN_SHARE)
        return context.split.next_step(self.tasks, 1) or self._last_failures(lessons)

    def _last_failures(self, lessons: int) -> list[str]:
        """Once the unshown tasks have proved a gain, the few of them that still fail teach more than they
        test. Those that pass stay unshown, so a child that knows only what it was shown still loses."""
        context, state, own = self._context, self._context.state, self._context.results.own(self._parent)
        failed = [task for task in context.unshown if task in own and state.fell_short(own[task].score)]
        tasks = context.split.with_related(failed)
        if len(failed) <= lessons or 2 * len(tasks) > len(context.unshown) or context.revealed:
            return []
        gain = Pair.of(context, self._parent, state.start).unseen
        return tasks if gain.is_clear and gain.net > 0 else []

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
        self._fresh = [each for each in self.failures if self._aims(each) < STUBBORN]
        symptoms = Counter(each.behaviour.symptom for each in self.failures)
        is_varied = len(symptoms) >= FEWEST_SYMPTOMS
        self._telling = {each for each, n in symptoms.items() if is_varied and 2 * n <= len(self.failures)}

    def _aims(self, failure: Measurement) -> int:
        return self._context.results.aims(failure.task)

    def _kind(self, failure: Measurement) -> str:
        """Its symptom, where that tells failures apart."""
        return failure.behaviour.symptom if failure.behaviour.symptom in self._telling else ""

    def _group(self, failure: Measurement) -> str:
        """What goes to one proposal: a whole kind, or a task of no kind."""
        return self._kind(failure) or failure.task

    def _free(self, failures: list[Measurement]) -> list[Measurement]:
        taken = {self._group(each) for each in self.failures if each.task in self._taken}
        return [each for each in failures if self._group(each) not in taken]
