"""The Darwin Gödel Machine (Zhang et al., arXiv:2505.22954): generations of children, evaluated in stages."""

from typing import Annotated

import numpy as np
from pydantic import Field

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


class Dgm:
    class Settings(Section):
        children_per_generation: Count = 2
        generations: Count | None = None
        first_tasks: Count = 10
        further_tasks: Annotated[int, Field(ge=0)] = 50
        threshold: Annotated[float, Field(ge=0, le=1)] = 0.4
        steepness: Annotated[float, Field(ge=0, le=100)] = 10.0
        midpoint: Annotated[float, Field(ge=0, le=1)] = 0.5

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or self.Settings()

    @property
    def candidate_limits(self) -> dict[str, int]:
        most = (self.settings.generations or 0) * self.settings.children_per_generation
        return {"search.dgm.generations": most} if most else {}

    def next(self, state: SearchState) -> Decision | None:
        if not results(state.start, self._tasks(state)):
            return next_trial(state.start, self._tasks(state))
        # A generation's parents are all drawn before any of its children is looked at.
        if state.proposals % self.settings.children_per_generation and (job := self._propose(state)):
            return job
        for child in [each for each in state.candidates if each.state == "pending"]:
            if step := self._evaluate(state, child):
                return step
        return None if state.running else self._propose(state)

    def standings(self, state: SearchState) -> Standings:
        """The best score at the deepest stage."""
        archive = standing_trials(state)
        scores = {node.id: estimate(trials) for node, trials in archive.items()}
        deep = [node.id for node, trials in archive.items() if len(trials) > self.settings.first_tasks]
        return Standings(
            max(deep or scores, key=lambda name: scores[name].mean, default=state.start.id), scores
        )

    def parent_chances(self, state: SearchState) -> dict[Candidate, float]:
        archive, settings = standing_trials(state), self.settings
        scores = np.array([state.unit(sum(t.score for t in each) / len(each)) for each in archive.values()])
        children = np.array([sum(child in archive for child in node.children) for node in archive])
        weights = 1 / (1 + np.exp(-settings.steepness * (scores - settings.midpoint))) / (1 + children)
        return dict(zip(archive, (weights / weights.sum()).tolist(), strict=True))

    def _propose(self, state: SearchState) -> Propose | None:
        settings = self.settings
        if (
            settings.generations
            and state.proposals >= settings.generations * settings.children_per_generation
        ):
            return None
        if not can_afford_child(state, len(self._tasks(state))):
            return None
        rng, chances = state.rng(), self.parent_chances(state)
        parent = list(chances)[rng.choice(len(chances), p=list(chances.values()))]
        return Propose(parent.id, choose_evidence(state, parent, rng), record=False)

    def _evaluate(self, state: SearchState, child: Candidate) -> Decision | None:
        if not child.checked:
            return startup_check(state, child)
        tasks = self._tasks(state)
        first = tasks[: self.settings.first_tasks]
        if not (trials := results(child, first)):
            return next_trial(child, first, "first stage")
        if all_crashed(trials):
            return Ruling(child.id, "It did not finish any task of the first stage.")
        promoted = child.added or state.unit(estimate(trials).mean) >= self.settings.threshold - 1e-9
        if promoted and not results(child, tasks):
            return next_trial(child, tasks, "second stage")
        return Ruling(child.id)

    def _tasks(self, state: SearchState) -> list[str]:
        return state.tasks[: self.settings.first_tasks + self.settings.further_tasks]
