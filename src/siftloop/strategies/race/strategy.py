"""`race`: buy whichever job would raise the leader's expected skill most for its price."""

from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from siftloop.core.events import Estimate, Standings
from siftloop.core.jobs import Merge, StrategyJob, Trial
from siftloop.core.search import Candidate, SearchState
from siftloop.core.strategy import Decision
from siftloop.strategies.common import estimate
from siftloop.strategies.race import checks, paired
from siftloop.strategies.race.acquisition import CHALLENGERS, Acquisition
from siftloop.strategies.race.breeding import APPROACHES, breed
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.cost import CostObjective
from siftloop.strategies.race.history import History
from siftloop.strategies.race.learner import Learner
from siftloop.strategies.race.line import Line
from siftloop.strategies.race.pairs import Pair
from siftloop.strategies.race.results import Results
from siftloop.strategies.race.screening import audit
from siftloop.strategies.race.split import TaskSplit

SETTLED, SETTLING_TRIALS = 0.01, (500, 1000)
"""The pick is settled when as much money again, held to this range of trials, would add less skill."""
DRAWS_PER_APPROACH = 6
"""After so many children of one leader, the improver is asked for another approach."""
OWN_ERROR_SHARE = 0.5
TWIN_TASKS = 20
TRIALS_PER_CHILD = 3
"""A child is proposed only if so many trials could still be paid for."""


class Race:
    def __init__(self) -> None:
        self._read_under: tuple[int, float] | None = None

    def next(self, state: SearchState) -> Decision | None:
        context = self._context(state)
        if not state.tasks:
            return None
        if context.is_paired:
            return paired.next_job(context, self._line)
        line = self._line
        # The belief counts no win on a shown task, so it would not know what the paired search has gained.
        if line.head is not line.pick and (trial := audit(context, line.head, line.pick)):
            return trial
        screening = checks.screen(context, line.pending)
        if state.objective == "cost":
            return screening or self._cost.next(context)
        job = screening or _race(context, Acquisition(context, self._learner.belief(context)))
        return (
            None if isinstance(job, Trial) and not job.label and context.prices.is_crowded("trial") else job
        )

    def standings(self, state: SearchState) -> Standings:
        context = self._context(state)
        if state.objective == "cost":
            return self._cost.standings(context)
        own = {
            name: _own_estimate(context, state.by_id[name])
            for name, cells in list(context.history.cells.items())
            if cells and state.by_id[name].state != "rejected"
        }
        if context.is_paired:
            return replace(paired.standings(context, self._line), estimates=own)
        belief = self._learner.belief(context, refit=False)
        ranking = Acquisition(context, belief).ranking
        leader = next((each for each in ranking if each.id in own or each is state.start), state.start)
        believed = belief.estimates(context.history.counts) if own else {}
        estimates = {name: _supported(believed.get(name, each), each) for name, each in own.items()}
        if flawless := checks.flawless(context, leader):
            return Standings(flawless.id, estimates, conclusion=paired.FLAWLESS.format(flawless.id))
        return Standings(
            _leanest(context, leader, ranking).id, estimates, conclusion=_plateau(context, leader)
        )

    def _context(self, state: SearchState) -> DecisionContext:
        # The past is read anew when it changes: one of few tasks is dropped, or failures take a lower score.
        if (terms := (len(state.tasks), state.lowest)) != self._read_under:
            self._read_under = terms
            self._results, self._split, self._line = Results(), TaskSplit(state), Line(state)
            self._history = History(state, self._results)
            self._learner, self._cost = Learner(), CostObjective()
        for reader in (self._history, self._results, self._line):
            reader.read(state)
        return DecisionContext(state, self._history, self._results, self._split)


def _own_estimate(context: DecisionContext, candidate: Candidate) -> Estimate:
    state, cells = context.state, context.history.cells[candidate.id]
    if len(state.tasks) == 1:
        return estimate([*chain(*cells.values())])
    trials = [runs[0] for runs in cells.values()]
    # Tasks that were shown for being failed count as they last stood unseen, or only passes would be left.
    for task in context.revealed:
        unseen = (
            runs[0] for each in candidate.lineage() if (runs := context.history.cells[each.id].get(task))
        )
        trials += islice(unseen, task not in cells)
    return estimate(trials)


def _supported(believed: Estimate, own: Estimate) -> Estimate:
    """The belief draws on votes and relatives, but may not stray from the candidate's own trials."""
    if own.se is None:
        return believed
    mean = min(max(believed.mean, own.mean - own.se), own.mean + own.se)
    return Estimate(mean, max(believed.se or 0, own.se * OWN_ERROR_SHARE, abs(mean - believed.mean)))


def _leanest(context: DecisionContext, leader: Candidate, ranking: list[Candidate]) -> Candidate:
    """The leader, or a cheaper or smaller contender whose results are the same."""
    for other in ranking[:CHALLENGERS]:
        pair = Pair.of(context, other, leader)
        is_twin = pair.unseen.tasks >= min(len(context.unshown), TWIN_TASKS) and not pair.unseen.lost
        if is_twin and not pair.unseen.won and pair.is_better:
            leader = other
    return leader


def _race(context: DecisionContext, worth: Acquisition) -> StrategyJob | None:
    """Look at each new child, ask what is worth asking about the leader, and otherwise build on it."""
    if job := checks.owed_to_the_user(context) or _first_look(context, worth):
        return job
    if not worth.ranking or context.prices.is_crowded("judge"):
        return None
    leader = worth.ranking[0]
    if flawless := checks.flawless(context, leader):
        return checks.hunt_for_a_failure(context, flawless)
    if _plateau(context, leader) or not context.prices.room_for_children(TRIALS_PER_CHILD):
        return _settle(context, worth, leader)
    question = _audit(context, worth, leader) or worth.best_question(above=worth.proposal.rate)
    return question or _build_on(context, worth, leader)


def _build_on(context: DecisionContext, worth: Acquisition, leader: Candidate) -> StrategyJob | None:
    donor = worth.donor(leader)
    if donor and donor.id not in context.conflicted:
        return Merge(leader.id, donor.id)
    if context.prices.is_crowded("propose"):
        return None
    ask = partial(breed, context, leader, approach=leader.draws // DRAWS_PER_APPROACH, donor=donor)
    # With too few failures to go round, they are shared rather than waited for.
    return ask(taken=context.aimed_at) or ask()


def _plateau(context: DecisionContext, leader: Candidate) -> str:
    """Why nothing more is worth proposing, if that is so."""
    if leader.draws < max(2 * len(APPROACHES) * DRAWS_PER_APPROACH, context.state.proposals // 2):
        return ""
    return f"None of {leader.draws} children of {leader.id} beat it, though the approach was changed."


def _first_look(context: DecisionContext, worth: Acquisition) -> StrategyJob | None:
    for child in context.history.newcomers:
        if context.is_contender(child) and child.id not in context.busy and child.id not in context.judged:
            judge = worth.proposal.judge if child.parent and child.id not in context.history.unclear else None
            if job := (judge and worth.vote(child, judge)) or worth.first_trial(child):
                return job
    return None


def _audit(context: DecisionContext, worth: Acquisition, leader: Candidate) -> StrategyJob | None:
    """However good a judge seems, some trials keep measuring the leader against the start."""
    runner = checks.due_for_audit(context, leader)
    return worth.trial([runner], (leader, context.state.start)) if runner else None


def _settle(context: DecisionContext, worth: Acquisition, leader: Candidate) -> StrategyJob | None:
    """With nothing more to propose, spend only while the pick could still change."""
    if not context.history.counts[leader.id]:
        return None if leader.id in context.busy else worth.first_trial(leader)
    price, (least, most) = context.prices.of["trial"], SETTLING_TRIALS
    horizon = max(context.prices.spent, least * price)
    return worth.best_question(
        above=SETTLED / (horizon if context.state.can_propose else min(horizon, most * price))
    )
