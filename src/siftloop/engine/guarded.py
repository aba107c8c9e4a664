"""A strategy's fault pauses a live run, so that the jobs which are running and paid for still count."""

from collections.abc import Container, Iterator
from contextlib import contextmanager

from siftloop.core.errors import describe_bug
from siftloop.core.events import Standings
from siftloop.core.jobs import Compare, Merge, Prepare, Propose, Trial
from siftloop.core.search import SearchState
from siftloop.core.strategy import Decision, Ruling, Strategy
from siftloop.engine.loop import Engine


class GuardedStrategy:
    def __init__(self, strategy: Strategy, engine: Engine) -> None:
        self._strategy, self._engine = strategy, engine

    def next(self, state: SearchState) -> Decision | None:
        with self._pausing_on_error():
            decision = self._strategy.next(state)
            # Once in the journal, an impossible job would be started again by every resume.
            if decision is None or _is_possible(decision, state, self._engine.state.plan.tasks):
                return decision
            self._pause(f"named {decision!r}, which the search cannot do")
        return None

    def standings(self, state: SearchState) -> Standings:
        with self._pausing_on_error():
            standings = self._strategy.standings(state)
            if _has_files(standings.pick, state):
                return standings
            self._pause(f"picked {standings.pick!r}, which is no candidate that can run")
        return Standings(self._engine.state.pick, {}, self._engine.state.other_picks)

    @contextmanager
    def _pausing_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._pause(f"raised {describe_bug(error)}")

    def _pause(self, what: str) -> None:
        self._engine.pause(f"The strategy {what}. Mend it, then resume.")


def _is_possible(decision: object, state: SearchState, tasks: Container[str]) -> bool:
    match decision:
        case Ruling(candidate):
            return candidate in state.by_id
        case Propose():
            parents = (decision.parent, decision.donor or decision.parent)
            return (
                all(_has_files(each, state) for each in parents)
                and all(job in state.by_job for job in decision.evidence)
                and all(task in tasks for task in decision.shows)
            )
        case Merge():
            return _has_files(decision.parent, state) and _has_files(decision.donor, state)
        case Prepare(candidate=candidate):
            return _has_files(candidate, state)
        case Trial():
            on_search_task = decision.task in tasks and not decision.held_out
            return on_search_task and _has_files(decision.candidate, state)
        case Compare():
            return _has_files(decision.first, state) and _has_files(decision.second, state)
    return False


def _has_files(candidate: str, state: SearchState) -> bool:
    return candidate in state.by_id and bool(state.by_id[candidate].commit)
