"""What a run's judges were worth, in words. numpy is imported only once there is a vote."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from siftloop.core.phrases import count
from siftloop.core.search import SearchState

if TYPE_CHECKING:
    from siftloop.stats.agreement import Agreement, Share

FEWEST_TO_TELL = 6
"""With fewer pairs or votes, even all of them going one way could be chance."""


def judge_sentences(search: SearchState, *, brief: bool = False) -> list[str]:
    """How well each judge agreed with the trials, and its order bias. `brief` keeps only the findings."""
    if not search.votes:
        return []
    from siftloop.stats.agreement import judge_agreement

    sentences = []
    for name, record in judge_agreement(search.votes, search.measurements).items():
        judge = f"The {name.replace('_', ' ')}"
        if not record.votes:
            sentences.append(f"{judge} gave no clear vote in {count(record.unclear, 'comparison')}.")
            continue
        if not brief or record.agreed.total >= FEWEST_TO_TELL:
            sentences.append(_agreement(judge, record))
        if _is_biased(record) or (not brief and record.votes >= FEWEST_TO_TELL):
            sentences.append(_order_bias(judge, record))
    return sentences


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
    if agreed.total < FEWEST_TO_TELL:
        pairs = f"only {count(agreed.total, 'pair')}" if agreed.total else "no pair"
        return f"{judge} cannot be rated: {pairs} had a winner both by its votes and in the trials."
    text = f"{judge} agreed with the trials on {_share(agreed, 'pair')}"
    if record.correlation is not None:
        text += f"; rank correlation {record.correlation:+.2f} over {record.ranked} candidates"
    return f"{text}."


def _is_biased(record: Agreement) -> bool:
    low, high = record.first_won.interval
    return record.votes >= FEWEST_TO_TELL and not low <= 0.5 <= high


def _order_bias(judge: str, record: Agreement) -> str:
    finding = "a sign of order bias" if _is_biased(record) else "no clear order bias"
    return f"{judge} chose the agent shown first in {_share(record.first_won, 'vote')}: {finding}."


def _share(share: Share, noun: str) -> str:
    low, high = share.interval
    hits = f"{share.hits:,} of {count(share.total, noun)}"
    return f"{hits} ({share.value:.0%}, 95% interval {low:.0%} to {high:.0%})"
