"""How well a judge agreed with the trials, and how much it favoured whichever candidate it saw first."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, Protocol

import numpy as np

from siftloop.stats.bradley_terry import strengths
from siftloop.stats.mixture import Floats
from siftloop.stats.two_way import as_table, fit_effects

LEAST_TASKS = 5
"""A candidate counts as measured from so many tasks on, or once it has run all that anyone has."""
LEAST_RANKED = 4
MOST_RANKED = 200
_Z = 1.96


class VoteLike(Protocol):
    @property
    def judge(self) -> str: ...
    @property
    def first(self) -> str: ...
    @property
    def second(self) -> str: ...
    @property
    def winner(self) -> str | None: ...


class TrialLike(Protocol):
    @property
    def candidate(self) -> str: ...
    @property
    def task(self) -> str: ...
    @property
    def score(self) -> float: ...


class Share(NamedTuple):
    hits: int
    total: int

    @property
    def value(self) -> float | None:
        return self.hits / self.total if self.total else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        total = self.total + _Z**2
        centre = (self.hits + _Z**2 / 2) / total
        half = _Z / total * math.sqrt(self.hits * (1 - (self.value or 0)) + _Z**2 / 4)
        return max(0.0, centre - half), min(1.0, centre + half)


class Agreement(NamedTuple):
    votes: int
    """Clear ones."""
    unclear: int
    first_won: Share
    """Of the clear votes. One half is no order bias, provided that the strategy balances the order."""
    agreed: Share
    """Of the pairs on which both the judge and the tasks that the two share took a side.

    Noise in the trials pulls this towards one half, even for a perfect judge.
    """
    correlation: float | None
    """Spearman's, between the judge's ranking and that by score, allowing for which tasks each ran."""
    ranked: int
    """The number of candidates behind `correlation`."""


def judge_agreement(votes: Sequence[VoteLike], trials: Sequence[TrialLike]) -> dict[str, Agreement]:
    """By judge. Pass `state.votes` and `state.measurements`, in which a higher score is better."""
    cells: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        cells[trial.candidate][trial.task].append(trial.score)
    scores = {name: {task: fmean(runs) for task, runs in own.items()} for name, own in cells.items()}
    skills = _skills(scores)
    return {
        judge: _agreement([vote for vote in votes if vote.judge == judge], scores, skills)
        for judge in dict.fromkeys(vote.judge for vote in votes)
    }


def _agreement(
    votes: list[VoteLike], scores: dict[str, dict[str, float]], skills: dict[str, float]
) -> Agreement:
    wins = [(v.first, v.second) if v.winner == v.first else (v.second, v.first) for v in votes if v.winner]
    tally, sides = Counter(wins), []
    for (winner, loser), count in tally.items():
        if count > tally[loser, winner]:
            ours, theirs = scores.get(winner, {}), scores.get(loser, {})
            if lead := math.fsum(ours[task] - theirs[task] for task in ours.keys() & theirs.keys()):
                sides.append(lead > 0)
    first_won = Share(sum(vote.winner == vote.first for vote in votes), len(wins))
    agreed = Share(sum(sides), len(sides))
    return Agreement(len(wins), len(votes) - len(wins), first_won, agreed, *_correlation(wins, skills))


def _skills(scores: dict[str, dict[str, float]]) -> dict[str, float]:
    """For the measured candidates: the mean score, less the mean that others reach on the same tasks."""
    rows = [(name, task, score) for name, own in scores.items() for task, score in own.items()]
    if not rows:
        return {}
    table = as_table(rows)
    values = (table.scores - table.scores.mean()) / (table.scores.std() or 1)
    skill, _ = fit_effects(table.rows, table.columns, values, noise=1.0, row_sd=100, column_sd=100)
    least = min(LEAST_TASKS, len(table.tasks))
    measured = zip(table.candidates, skill.mean.tolist(), strict=True)
    return {name: value for name, value in measured if len(scores[name]) >= least}


def _correlation(wins: list[tuple[str, str]], skills: dict[str, float]) -> tuple[float | None, int]:
    games = Counter(name for pair in wins for name in pair)
    players = sorted(games, key=lambda name: (name not in skills, -games[name]))[:MOST_RANKED]
    ranked = [name for name in players if name in skills]
    if len(ranked) < LEAST_RANKED:
        return None, len(ranked)
    index = {name: number for number, name in enumerate(players)}
    kept = [(index[winner], index[loser]) for winner, loser in wins if winner in index and loser in index]
    by_judge = _ranks(np.log(strengths(len(players), kept, 0.25 / len(players)))[: len(ranked)])
    by_trials = _ranks(np.array([skills[name] for name in ranked]))
    if not by_judge.std() or not by_trials.std():
        return None, len(ranked)
    return float(np.corrcoef(by_judge, by_trials)[0, 1]), len(ranked)


def _ranks(values: Floats) -> Floats:
    """Equal values share their mean rank."""
    _, index, counts = np.unique(values.round(6), return_inverse=True, return_counts=True)
    ranks: Floats = (counts.cumsum() - counts / 2)[index]
    return ranks
