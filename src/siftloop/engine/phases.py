"""A run from wherever it stands to its verdict."""

import time
from collections.abc import Callable

from siftloop.core.endings import Ending
from siftloop.core.events import Estimate, Halted, Ranked, Standings
from siftloop.core.search import MOST_BARREN_PROPOSALS, MOST_UNBILLED_PROPOSALS
from siftloop.core.strategy import Strategy
from siftloop.engine.conditions import allowed_pick, unknown_metric
from siftloop.engine.looks import plan_look
from siftloop.engine.loop import Engine
from siftloop.engine.verdict import confirm

RANK_EVERY_S = 1.0
NOTICEABLE = 0.002


async def search_and_confirm(engine: Engine, strategy: Strategy, each_turn: Callable[[], None]) -> None:
    state = engine.state
    if state.searching:
        ranker = _Ranker(engine, strategy)
        was_told = unknown_metric(state.search)  # Whoever resumes after that pause has chosen to go on.

        def rank_and_show() -> None:
            if not was_told and (unknown := unknown_metric(state.search)):
                advice = "Start a new run with the right name, or resume if only a few tasks give it."
                engine.pause(f"{unknown} {advice}")
            ranker.rank_if_due()
            each_turn()

        await engine.drive(strategy.next, rank_and_show)
        ranker.rank(precisely=True)
        if not engine.halt:
            _explain_early_end(engine)
            engine.record(plan_look(state, engine.now()))
    verdict = None if engine.halt else await confirm(engine, each_turn)
    halt, reason = engine.halt or ("finished", "")
    engine.record(Halted(engine.now(), halt, reason, verdict, engine.needed_budget_usd))
    engine.flush()


def _explain_early_end(engine: Engine) -> None:
    search = engine.state.search
    if search.barren_proposals >= MOST_BARREN_PROPOSALS:
        engine.warn(
            f"The search stopped after {MOST_BARREN_PROPOSALS} proposals in a row gave no child. "
            f"The last one: {search.candidates[-1].reason}"
        )
    if search.unbilled_proposals >= MOST_UNBILLED_PROPOSALS:
        engine.warn(
            f"The search stopped after {MOST_UNBILLED_PROPOSALS} proposals in a row cost nothing, since the "
            "budget might never have ended it. To go on, resume with a higher --budget."
        )
    cut_short = [
        job.end.detail for job in engine.state.jobs if job.end and job.end.ending == Ending.OUT_OF_MONEY
    ]
    if cut_short and search.remaining_usd > search.budget_usd / 10:
        engine.warn(
            f"The search stopped with money left. {cut_short[-1]} "
            "Raise the budget, or lower that model's max_output_tokens."
        )


class _Ranker:
    """Journals the strategy's standings, so that reading a run never needs the strategy."""

    def __init__(self, engine: Engine, strategy: Strategy) -> None:
        self._engine, self._strategy = engine, strategy
        self._due = time.monotonic() + RANK_EVERY_S
        self._step = -1

    def rank_if_due(self) -> None:
        began, step = time.monotonic(), self._engine.state.search.step
        if began >= self._due and step != self._step:
            self.rank()
            self._step = step
            self._due = time.monotonic() + max(RANK_EVERY_S, 20 * (time.monotonic() - began))

    def rank(self, *, precisely: bool = False) -> None:
        state = self._engine.state
        standings = self._strategy.standings(state.search)
        moved = {
            candidate: Estimate(float(new.mean), None if new.se is None else float(new.se))
            for candidate, new in standings.estimates.items()
            if _differs(state.estimates.get(candidate), new, 0 if precisely else NOTICEABLE)
        }
        conclusion = standings.conclusion if precisely and not self._engine.halt else ""
        before = (state.pick, state.other_picks, state.conclusion)
        pick = allowed_pick(state, standings)
        if moved or (pick, standings.other_picks, conclusion) != before:
            ranked = Standings(pick, moved, standings.other_picks, conclusion)
            self._engine.record(Ranked(self._engine.now(), ranked))


def _differs(old: Estimate | None, new: Estimate, by: float) -> bool:
    return old is None or abs(old.mean - new.mean) > by or abs((old.se or 0) - (new.se or 0)) > by
