"""The last phase of every run: the pick against the start, paired, on tasks that the search never touched."""

from collections.abc import Callable

from msgspec.structs import replace

from siftloop.core.events import Halted, LookBegan, Verdict
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine
from siftloop.engine.sequential import Match


async def confirm(engine: Engine, each_turn: Callable[[], None]) -> Verdict | None:
    """Play the run's last look. None if the run halts first."""
    state, match = engine.state, Match(engine.state)
    await match.play(engine, each_turn)
    if engine.halt:
        return None
    verdict, look = give_verdict(state, match), state.looks[-1]
    if verdict.confirms or not (holder := state.confirmed):
        return verdict
    engine.record(Halted(engine.now(), "finished", verdict=verdict))
    engine.record(LookBegan(engine.now(), holder, (), look.level))
    reason = f"The search went on and found {look.pick}, which was not confirmed. So {holder} stays."
    return replace(give_verdict(state), reason=reason)


def give_verdict(state: RunState, match: Match | None = None) -> Verdict:
    look = state.looks[-1]
    if look.pick == state.baseline:
        return Verdict("unchanged", reason=_why_unchanged(state))
    if not look.tasks and look.pick in state.verdicts:
        return replace(state.verdicts[look.pick][1], total_error=state.total_error)
    verdict = (match or Match(state)).verdict()
    return verdict if verdict.tasks else replace(verdict, reason=_why_unconfirmed(state))


def _why_unchanged(state: RunState) -> str:
    children = [each for each in state.search.candidates if each.parent and each.id != state.baseline]
    if not children:
        return "The search ended before it made a candidate."
    if all(child.state == "rejected" for child in children):
        last = (children[-1].reason or "").partition("\n")[0]
        return f"Every candidate was rejected. The last one: {last}"
    if not any(child.trials for child in children):
        return "The search ended before any candidate had a trial."
    if state.objective.conditions:
        broken = state.search.broken_condition(state.search.by_id[state.baseline])
        if broken:
            return f"No candidate met the conditions in the search. Nor does the starting agent: {broken}."
        return "No candidate that met the conditions beat the starting agent in the search."
    return "No candidate beat the starting agent in the search."


def _why_unconfirmed(state: RunState) -> str:
    if not state.plan.held_out:
        return "No task was held out (tasks.holdout)."
    ends = (record.end for records in state.held_out.values() for record in records)
    if any(end and end.sequel == "drop" for end in ends):
        return "No held-out task could be graded for both agents."
    return "No money was left for the held-out tasks. A resume with a higher --budget runs them."
