"""Independent children of the start, each measured on the same tasks. The best score wins."""

from siftloop.core.config import Count, Section
from siftloop.core.events import Standings
from siftloop.core.jobs import Propose
from siftloop.core.search import Candidate, SearchState
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.common import (
    all_crashed,
    can_afford_child,
    choose_evidence,
    estimate,
    next_trial,
    results,
    standing_trials,
    startup_check,
)


class BestOfN:
    class Settings(Section):
        tasks: Count = 50
        first_tasks: Count = 4

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or self.Settings()

    def next(self, state: SearchState) -> Decision | None:
        tasks = state.tasks[: self.settings.tasks]
        if not results(state.start, tasks):
            return next_trial(state.start, tasks)
        for child in [each for each in state.candidates if each.state == "pending"]:
            if step := self._measure(state, child, tasks):
                return step
        if can_afford_child(state, len(tasks)):
            return Propose(state.start.id, choose_evidence(state, state.start, state.rng()), record=False)
        return None

    def standings(self, state: SearchState) -> Standings:
        scores = {each.id: estimate(trials) for each, trials in standing_trials(state).items()}
        return Standings(max(scores, key=lambda name: scores[name].mean, default=state.start.id), scores)

    def _measure(self, state: SearchState, child: Candidate, tasks: list[str]) -> Decision | None:
        if not child.checked:
            return startup_check(state, child)
        first = tasks[: self.settings.first_tasks]
        if not (trials := results(child, first)):
            return next_trial(child, first)
        if all_crashed(trials):
            return Ruling(child.id, "It did not finish any of its first tasks.")
        return Ruling(child.id) if results(child, tasks) else next_trial(child, tasks)
