"""A rival: run every search task, and show the improver all of the leader's trials."""

from statistics import fmean

import siftloop as sl


class SeeAll:
    def next(self, state: sl.SearchState) -> sl.Decision | None:
        for candidate in state.candidates:
            if candidate.state == "pending":
                return sl.Ruling(candidate.id)
            if candidate.state == "admitted" and (trial := sl.next_trial(candidate, state.tasks)):
                return trial
        if state.running or not state.can_propose:
            return None
        leader = state.by_id[self.standings(state).pick]
        trials = sorted({trial.task: trial for trial in leader.trials}.values(), key=lambda each: each.score)
        if trials[0].score == state.highest:  # No child could displace it.
            return None
        return sl.Propose(leader.id, tuple(trial.job for trial in trials))

    def standings(self, state: sl.SearchState) -> sl.Standings:
        means = {}
        for candidate in state.candidates:
            scores = {trial.task: trial.score for trial in candidate.trials}
            if candidate.state == "admitted" and len(scores) >= len(state.tasks):
                means[candidate.id] = fmean(scores.values())
        return sl.Standings(max(means, key=means.__getitem__, default=state.start.id))
