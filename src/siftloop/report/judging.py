"""What a run's judges were worth, in words. numpy is imported only once there is a vote."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from siftloop.core.search import SearchState
from siftloop.report.words import count

if TYPE_CHECKING:
    from siftloop.stats.agreement import Agreement, Share


def judge_sentences(search: SearchState) -> list[str]:
    """For each judge that voted: how well it agreed with the trials, and its order bias."""
    if not search.votes:
        return []
    from siftloop.stats.agreement import judge_agreement

    return [
        sentence(f"The {judge.replace('_', ' ')}", record)
        for judge, record in judge_agreement(search.votes, search.measurements).items()
        for sentence in (_agreement, _order_bias)
    ]


def judge_ranking(search: SearchState) -> list[str]:
    """The most compared candidates that also have trials, the judges' favourite first."""
    from siftloop.stats.agreement import MOST_RANKED
    from siftloop.stats.bradley_terry import strengths

    wins = [(v.winner, v.second if v.winner == v.first else v.first) for v in search.votes if v.winner]
    games = Counter(name for pair in wins for name in pair)
    players = sorted(games, key=lambda name: (not search.by_id[name].trials, -games[name]))[:MOST_RANKED]
    if not players:
        return []
    index = {name: number for number, name in enumerate(players)}
    kept = [(index[winner], index[loser]) for winner, loser in wins if winner in index and loser in index]
    strength = strengths(len(players), kept, 0.25 / len(players)).round(6)
    return sorted((name for name in players if search.by_id[name].trials), key=lambda n: -strength[index[n]])


def _agreement(judge: str, record: Agreement) -> str:
    agreed = record.agreed
    if not agreed.total:
        return f"{judge} cannot be checked yet: the trials took no side on any pair that it did."
    text = f"{judge} agreed with the trials on {_share(agreed, 'pair')}"
    if record.correlation is not None:
        text += f"; rank correlation {record.correlation:+.2f} over {record.ranked} candidates"
    return f"{text}."


def _order_bias(judge: str, record: Agreement) -> str:
    if not record.votes:
        return f"{judge} gave no clear vote in {count(record.unclear, 'comparison')}."
    low, high = record.first_won.interval
    finding = "no clear order bias" if low <= 0.5 <= high else "a sign of order bias"
    return f"It chose the one shown first in {_share(record.first_won, 'vote')}: {finding}."


def _share(share: Share, noun: str) -> str:
    low, high = share.interval
    hits = f"{share.hits:,} of {count(share.total, noun)}"
    return f"{hits} ({share.value:.0%}, 95% interval {low:.0%} to {high:.0%})"
