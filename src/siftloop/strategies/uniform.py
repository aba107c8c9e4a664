"""Gives every candidate the same tasks and proposes nothing: the yardstick for spending trials."""

from siftloop.core.events import Estimate, Standings
from siftloop.core.jobs import Trial
from siftloop.core.search import SearchState


class Uniform:
    def next(self, state: SearchState) -> Trial | None:
        """The first task that was run least, for the first candidate that is behind on it."""
        field = [candidate for candidate in state.candidates if candidate.state == "admitted"]
        while field:
            candidate = min(field, key=lambda each: sum(each.runs.values()))
            if tasks := [task for task in state.tasks if state.can_run(candidate, task)]:
                return Trial(candidate.id, min(tasks, key=lambda task: candidate.runs.get(task, 0)))
            field.remove(candidate)
        return None

    def standings(self, state: SearchState) -> Standings:
        scores = {each.id: each.score for each in state.candidates if each.score is not None}
        pick = max(scores, key=scores.__getitem__, default=state.start.id)
        return Standings(pick, {name: Estimate(score) for name, score in scores.items()})
