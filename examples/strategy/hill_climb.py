"""A strategy of your own: always improve the best agent so far, and score each on the same few tasks."""

import siftloop as sl


class HillClimb:
    class Settings(sl.Section):
        tasks: int = 20

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def next(self, state: sl.SearchState) -> sl.Decision | None:
        for candidate in state.candidates:
            if candidate.state == "pending":
                return sl.Ruling(candidate.id)
            if candidate.state == "admitted" and (trial := sl.next_trial(candidate, self._tasks(state))):
                return trial
        if state.running or not state.can_propose:
            return None
        best = state.by_id[self.standings(state).pick]
        return sl.Propose(best.id, sl.choose_evidence(state, best, state.rng()))

    def standings(self, state: sl.SearchState) -> sl.Standings:
        scored = [each for each in state.candidates if len(each.trials) >= len(self._tasks(state))]
        return sl.Standings(max(scored, key=lambda each: each.score or 0, default=state.start).id)

    def _tasks(self, state: sl.SearchState) -> list[str]:
        return state.tasks[: self.settings.tasks]
