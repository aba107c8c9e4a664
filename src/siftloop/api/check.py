"""Finding what would spoil a run, before it is paid for."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.check_models import try_role
from siftloop.api.forecast import Forecast, forecast
from siftloop.api.runtime import ConfigSource, Runtime, agent_of, as_config, open_runtime
from siftloop.api.search import free_checks, read_goal, roles_of
from siftloop.core.config import Config, Role
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError
from siftloop.core.events import Limits, Plan
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import REFERENCE, UNTOUCHED, Job, Trial
from siftloop.core.phrases import listed
from siftloop.core.power import FEWEST_TO_CONFIRM
from siftloop.core.search import Measurement
from siftloop.core.strategy import rewrites_start
from siftloop.engine.evaluation import run_trials
from siftloop.strategies.catalog import make_strategy
from siftloop.tasks.catalog import asked_roles

CAP_SHARE, MOST_CAP_USD = 0.05, 1.0
TRIALS, TRIALS_IF_ALL_ALIKE = 8, 30
MOST_EXAMINED, EXAMINE_S = 200, 30
_NO_MONEY = (Ending.OUT_OF_MONEY, Ending.OVER_JOB_CAP)
_USERS_GRADERS = ("command", "python", "model")
_EXAMINED_WHEN_PREPARED = ("polyglot", "repository")


class Checkup(Struct, frozen=True, kw_only=True):
    ok: bool
    problems: list[str]
    """Each would spoil a run."""
    warnings: list[str]
    search_tasks: int
    held_out_tasks: int
    budget_usd: float
    cap_usd: float
    spent_usd: float
    trials: int
    score: float | None
    """The start's mean in those trials, all on search tasks."""
    forecast: Forecast | None


def check(
    config: ConfigSource = "siftloop.toml",
    *,
    spend_usd: float | None = None,
    overrides: Sequence[str] = (),
    tell: Callable[[str], None] = lambda line: None,
) -> Checkup:
    """Spends at most `spend_usd`: by default 5% of the budget, up to $1. `tell` hears that first.

    Raises `InputError` for what `run` would refuse too. The rest is in `problems`.
    """
    loaded = as_config(config, overrides)
    budget_usd = loaded.search.budget_usd or 0.0
    if spend_usd is not None and not spend_usd >= 0:
        raise InputError("--spend takes dollars, from 0 up.")
    cap_usd = min(CAP_SHARE * budget_usd, MOST_CAP_USD) if spend_usd is None else min(spend_usd, budget_usd)
    return run_blocking(partial(_check, loaded, cap_usd, tell))


async def _check(config: Config, cap_usd: float, tell: Callable[[str], None], _: Interrupts) -> Checkup:
    strategy = make_strategy(config.search, config.folder)
    read_goal(config)
    # Output limits follow the job's cap, so that a call's worst case fits into the check's money.
    job_usd = min(cap_usd, config.search.max_job_usd or (config.search.budget_usd or 0) / 5)
    capped = as_config(config, [f"search.max_job_usd={job_usd!r}"]) if job_usd else config
    async with open_runtime(capped, roles_of(config)) as runtime:
        start = await free_checks(runtime, strategy)
        plan, limits, free = start.plan, start.limits, runtime.gateway.all_free
        tell("The configuration, the tasks and the sandbox are in order, and the agent starts.")
        checks = _ProjectCheck(runtime, plan, runtime.sources.add(start.files), cap_usd)
        if free or cap_usd:
            most = f"{cap_usd:.2f}" if cap_usd == round(cap_usd, 2) else f"{cap_usd:.4g}"
            cost = "Every call is free" if free else f"That costs at most ${most} (--spend)"
            tell(f"Next: a test call to each model, and a few trials of the agent. {cost}.")
        await checks.examine_tasks()
        if (free or cap_usd) and not checks.problems:
            await checks.try_models()
            if not checks.problems and not rewrites_start(strategy):
                await checks.try_start()
        ahead = forecast(config, plan, limits, checks.engine.state, checks.scored) if checks.scored else None
        checks.examine_budget(ahead)
    score = fmean(trial.score for trial in checks.scored) if checks.scored else None

    def clean(texts: list[str]) -> list[str]:
        return [runtime.gateway.scrub_text(text) for text in dict.fromkeys(texts)]

    return Checkup(
        ok=not checks.problems,
        problems=clean(checks.problems),
        warnings=clean(runtime.warnings),
        search_tasks=len(plan.tasks),
        held_out_tasks=len(plan.held_out),
        budget_usd=limits.budget_usd,
        cap_usd=cap_usd,
        spent_usd=checks.engine.spent_usd,
        trials=len(checks.scored),
        score=None if score is None else config.objective.orient(score),
        forecast=ahead,
    )


def _passes(score: float, reference: float | None) -> bool:
    """On a scale that goes past 1, only the reference shows what full marks are."""
    return score == 1 if reference is None else score >= max(reference, 1)


class _ProjectCheck:
    """An evaluation of the start, of the tasks' own solutions and of doing nothing, under the check's cap."""

    def __init__(self, runtime: Runtime, plan: Plan, commit: str, cap_usd: float) -> None:
        self.runtime, self.plan, self.cap_usd = runtime, plan, cap_usd
        self.problems: list[str] = []
        self._outcomes: dict[int, JobOutcome] = {}
        tasks = tuple(dict.fromkeys(plan.tasks + plan.held_out))
        limits = Limits(budget_usd=cap_usd, max_job_usd=cap_usd, workers=runtime.config.search.workers)
        own_plan = replace(plan, kind="check", tasks=tasks, held_out=())
        self.engine = runtime.evaluation(own_plan, limits, [commit, REFERENCE, UNTOUCHED], self._note)

    @property
    def scored(self) -> list[Measurement]:
        # Here the job's cap is the check's, which says nothing about the agent.
        return [trial for trial in self.engine.state.search.start.trials if trial.ending not in _NO_MONEY]

    def _note(self, _: Job, outcome: JobOutcome) -> None:
        self._outcomes[outcome.number] = outcome
        self.runtime.warnings += outcome.warnings

    async def try_models(self) -> None:
        """The trials try the agent's model, and the grader's, in the way that they are really used."""
        config, start = self.runtime.config, self.engine.state.search.start
        roles: list[Role] = ["improver"] if not config.improver.is_custom or config.models.improver else []
        for role in filter(config.models.of, [*roles, *self.plan.judges]):
            account = self.engine.open_account(self.cap_usd / 10)
            problems, warnings = await try_role(self.runtime, role, str(start.commit), account)
            self.problems += problems
            self.runtime.warnings += warnings

    async def try_start(self) -> None:
        state, tried, ends = self.engine.state, 0, []
        first = len(state.jobs)
        while batch := self._next_tasks(tried):
            await run_trials(self.engine, [state.baseline], batch)
            tried += len(batch)
            ends = [(record.job, record.end) for record in state.jobs[first:] if record.end]
            if self.engine.halt or any(end.ending in _NO_MONEY for _, end in ends):
                break
        if self.engine.halt:
            self.problems.append(f"A trial could not be run. {self.engine.halt[1]}")
        elif ungraded := {j.task: e.detail for j, e in ends if isinstance(j, Trial) and e.sequel == "drop"}:
            self._found(list(ungraded), tried, "could not be graded", next(iter(ungraded.values())))
        elif not self.scored:
            why = next((f"{end.detail} " for _, end in ends if end.ending in _NO_MONEY), "")
            self.problems.append(
                f"${self.cap_usd:.4g} did not cover one trial, so it is not known whether the agent works or "
                f"what the budget buys. {why}Raise --spend, and the budget if that is lower."
            )
        if self.scored:
            self._examine_start()

    def _next_tasks(self, tried: int) -> Sequence[str]:
        """One trial shows the price. Starting more than the money covers would leave all unfinished."""
        scores = {trial.score for trial in self.scored}
        wanted = TRIALS_IF_ALL_ALIKE if tried >= TRIALS and scores in ({0}, {1}) else TRIALS
        count = min(wanted - tried, self.runtime.config.search.workers) if tried else 1
        if price := max((trial.usd for trial in self.scored), default=0):
            count = min(count, int((self.cap_usd - self.engine.spent_usd) / price))
        return self.plan.tasks[tried : tried + max(count, 0)]

    def _examine_start(self) -> None:
        count, scores = len(self.scored), {trial.score for trial in self.scored}
        sure = count >= min(TRIALS_IF_ALL_ALIKE, len(self.plan.tasks))
        findings = self.problems if sure else self.runtime.warnings
        search = self.engine.state.search
        if self.plan.conditions and (why := search.broken_condition(search.start)):
            self.runtime.warnings.append(f"The starting agent breaks search.require in these trials: {why}.")
        broken = [trial for trial in self.scored if trial.ending != Ending.OK]
        if broken:
            tasks, detail = [trial.task for trial in broken], self._outcomes[broken[0].job].detail
            self._found(tasks, count, "ended in a crash or a time-out", detail, share=1)
        if scores == {1} and self.plan.objective == "score":
            findings.append(
                f"The agent already solves all {count} tasks tried, so a search has nothing to gain. "
                'Use harder tasks or a cheaper model, or set search.objective = "cost".'
            )
        elif scores == {0} and len(broken) < count:
            findings.append(
                f"The agent solves none of the {count} tasks tried. {self._sample_failure()} If it is set up "
                "rightly and only weak, `siftloop run` may still improve it."
            )

    def _sample_failure(self) -> str:
        sample = next(trial for trial in self.scored if trial.ending == Ending.OK)
        trace = self._outcomes[sample.job].decoded_trace()
        agent = agent_of(self.runtime.config)
        key = "agent.cli" if agent.cli else "agent.entry" if agent.entry else "agent.command"
        if self.runtime.task_set.kind == "table":
            graded = f", and {trace.expected[:200]!r} was expected" if trace.expected else ""
            advice = f"gives its answer ({key}, tasks.answer, tasks.grader)"
        else:
            graded = f", and grading said {trace.feedback[:200]!r}" if trace.feedback else ""
            advice = f"that it leaves its work in the folder where it starts ({key})"
        printed = f"On {sample.task} it printed {trace.stdout.strip()[-200:]!r}{graded}"
        return f"{printed}. Check how it gets the task and {advice}."

    async def examine_tasks(self) -> None:
        """Grade each task's own solution, and the task untouched."""
        task_set, tasks = self.runtime.task_set, self.engine.state.plan.tasks
        compares = task_set.kind == "table" and self.runtime.config.tasks.grader not in _USERS_GRADERS
        if compares or task_set.kind in _EXAMINED_WHEN_PREPARED:
            return
        some = tasks[: TRIALS if asked_roles(task_set.benchmark) else MOST_EXAMINED]
        deadline, (_, solved, untouched) = time.monotonic() + EXAMINE_S, self.engine.state.search.candidates
        sides = [untouched.id, solved.id]
        await run_trials(self.engine, sides, some, stop=lambda: time.monotonic() > deadline)
        reference = {trial.task: trial.score for trial in solved.trials}
        graded = [(trial.task, trial.score, reference.get(trial.task)) for trial in untouched.trials]
        if free := [task for task, idle, own in graded if _passes(idle, own)]:
            self._found(free, len(graded), "pass untouched", "Tighten the grader, or remove them.")
        if wrong := [task for task, idle, own in graded if own is not None and own < 1 and own <= idle]:
            advice = "Mend the grader or the references: `siftloop eval --reference` lists their scores."
            self._found(wrong, len(graded), "fail with their own reference solution", advice)
        if len(graded) < len(tasks):
            self.runtime.warnings.append(
                f"The grader was tried on {len(graded)} of {len(tasks)} tasks. "
                "`siftloop eval --reference` scores all their references."
            )

    def examine_budget(self, ahead: Forecast | None) -> None:
        if not ahead:
            return
        if ahead.limited_by == "the budget" and not ahead.candidates[1]:
            self.problems.append("The budget is unlikely to buy one candidate. Raise search.budget_usd.")
        elif ahead.verdict_tasks < FEWEST_TO_CONFIRM <= len(self.plan.held_out):
            self.problems.append(
                f"The verdict's share of the budget covers {ahead.verdict_tasks} held-out tasks, and it "
                f"takes {FEWEST_TO_CONFIRM} to confirm any gain. Raise search.budget_usd."
            )

    def _found(self, tasks: list[str], among: int, what: str, advice: str, share: float = 0.5) -> None:
        """A few such tasks only blunt a search. From `share` of them on, it is spoilt."""
        findings = self.problems if len(tasks) >= share * among else self.runtime.warnings
        findings.append(f"{len(tasks)} of {among} tasks tried {what} ({listed(sorted(tasks), 10)}). {advice}")
