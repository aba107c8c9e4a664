"""SIA's loop: one generation at a time, each made by Feedback from the best one so far."""

from siftloop.core.config import Count, Section
from siftloop.core.events import Estimate, Standings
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

META = (
    "Write the first working version of this agent. Its present source is only a reference, and may not run "
    "here. Where it calls a model, it must call one that is listed above, through the OpenAI client at the "
    "address in OPENAI_BASE_URL with the key in OPENAI_API_KEY (for an Anthropic model, ANTHROPIC_BASE_URL "
    "and ANTHROPIC_API_KEY). No other address can be reached."
)
REPLACED = "It was only the reference from which Meta wrote generation 1."


class Chain:
    class Settings(Section):
        generations: Count | None = None
        tasks: Count = 50
        meta: bool | str = False
        """Whether Meta rewrites the start into generation 1. Text also tells it what the task is."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or self.Settings()
        self.rewrites_start = bool(self.settings.meta)

    def next(self, state: SearchState) -> Decision | None:
        tasks = state.tasks[: self.settings.tasks]
        if child := next((each for each in state.candidates if each.state == "pending"), None):
            return self._measure(state, child, tasks)
        if state.tallies["propose"].running:
            return None
        generations = [each for each in state.candidates if each.state == "admitted" and not each.added]
        if self.rewrites_start and state.start in generations:
            return Ruling(state.start.id, REPLACED) if generations[1:] else self._meta(state, tasks)
        if not results(generations[0], tasks):
            return next_trial(generations[0], tasks)
        most = self.settings.generations
        if (most and len(generations) >= most) or not can_afford_child(state, len(tasks)):
            return None
        parent = state.by_id[self.standings(state).pick]
        evidence = choose_evidence(state, parent, state.rng())
        # On an open scale a lineage's best trial counts as a pass, and Feedback must still see it.
        if not any(trial.job in evidence for trial in parent.trials):
            evidence = (parent.trials[-1].job, *evidence)
        # Without the log of the generation that just lost, Feedback could not tell why it did.
        if (latest := generations[-1]) is not parent:
            evidence += (min(latest.trials, key=lambda trial: trial.score).job,)
        return Propose(parent.id, evidence, record=False)

    def standings(self, state: SearchState) -> Standings:
        """A later generation must be strictly better to take the lead."""
        scores: dict[str, Estimate] = {}
        finished: dict[str, bool] = {}
        for each, trials in standing_trials(state).items():
            scores[each.id], finished[each.id] = estimate(trials), not all_crashed(trials)
        first = next(each for each in state.candidates if each.state == "admitted" and not each.added)
        return Standings(
            max(scores, key=lambda id: (scores[id].mean, finished[id]), default=first.id), scores
        )

    def _meta(self, state: SearchState, tasks: list[str]) -> Propose | None:
        meta = self.settings.meta
        theme = f"{META}\n\n{meta.strip()}\n" if isinstance(meta, str) else META
        return (
            Propose(state.start.id, theme=theme, record=False)
            if can_afford_child(state, len(tasks))
            else None
        )

    def _measure(self, state: SearchState, child: Candidate, tasks: list[str]) -> Decision | None:
        if not child.checked:
            return startup_check(state, child)
        return Ruling(child.id) if results(child, tasks) else next_trial(child, tasks)
