"""A rival: score every candidate on the same tasks, and show the improver the leader's failures."""

from siftloop import Prepare, Propose, Ruling, Section, Standings, next_trial


class HillClimber:
    class Settings(Section):
        tasks: int = 60

    def __init__(self, settings):
        self._count = settings.tasks

    def next(self, state):
        tasks = state.tasks[: self._count]
        newest = state.candidates[-1]
        if newest.state == "pending":
            return Ruling(newest.id) if newest.checked else None if state.running else Prepare(newest.id)
        if newest.state == "admitted" and (trial := next_trial(newest, tasks)):
            return trial
        if state.running or not state.can_propose:
            return None
        leader = state.by_id[self.standings(state).pick]
        return Propose(leader.id, tuple(trial.job for trial in leader.trials if trial.score < 1))

    def standings(self, state):
        scored = [each for each in state.candidates if len(each.trials) >= min(self._count, len(state.tasks))]
        return Standings(max(reversed(scored), key=lambda each: each.score, default=state.start).id)
