"""A run's figures as the page reads them. Scores are on the task's own scale; long texts are in `texts`."""

from typing import Any

from siftloop.api.status import Run
from siftloop.core.events import STAND_IN
from siftloop.core.excerpt import headline
from siftloop.core.jobs import Checked, Compare, Merge, Prepare, Propose, Try, Voted
from siftloop.core.phrases import count
from siftloop.core.search import Candidate
from siftloop.core.state import JobRecord, Lead, RunState
from siftloop.report import words
from siftloop.report.judging import judge_ranking, judge_sentences
from siftloop.report.progress import held_out_progress
from siftloop.report.trials import full_score, is_sealed, open_scores, try_score

MOST_LEADS = 1500


def overview(run: Run, state: RunState) -> dict[str, Any]:
    plan, search = state.plan, state.search
    models = {role: model.get("name") for role, model in state.config.get("models", {}).items() if model}
    tasks = {task: number for number, task in enumerate(dict.fromkeys(plan.tasks + plan.held_out))}
    scores = open_scores(state)
    born = {candidate.job: candidate.id for candidate in search.candidates}
    return {
        "state": run.state,
        "isSearch": plan.kind == "search",
        "strategy": run.strategy,
        "date": state.date[:10],
        "seed": plan.seed,
        "models": models,
        "scripted": STAND_IN in models.values(),
        "shares": words.scores_are_shares(state),
        "lowerIsBetter": state.objective.lower_is_better,
        "sentence": sentence(run, state),
        "checking": plan.kind == "search" and run.state == "running" and not state.searching,
        "fullScore": _shown(state, full_score(state)),
        "details": words.verdict_details(run.verdict) if run.verdict else _unfinished(run, state),
        "conclusion": run.conclusion if plan.kind == "search" else None,
        "verdict": run.verdict,
        "warnings": run.warnings,
        "notes": [(note.at, note.text) for note in state.notes],
        "best": run.best,
        "baseline": state.baseline,
        "otherPicks": run.other_picks,
        "budget": run.budget_usd,
        "spent": run.spent_usd,
        "spentBy": [(what, words.SPENT_ON[what], usd) for what, usd in run.spent_by.items()],
        "saved": run.saved_usd,
        "unconfirmed": run.unconfirmed_usd,
        "seconds": run.seconds,
        "tasks": list(tasks) if run.verdict else plan.tasks,
        "searchTasks": len(plan.tasks),
        "inItems": bool(plan.sealed_items),
        "candidates": [_candidate(candidate, state) for candidate in search.candidates],
        "jobs": [_job(record, state, tasks, scores, born) for record in state.jobs],
        "tries": {
            proposal: [record.number for record in records] for proposal, records in state.tries.items()
        },
        "leads": _leads(state),
        "judging": judge_sentences(search),
        "judgeRanking": judge_ranking(search),
    }


def sentence(run: Run, state: RunState) -> str:
    if run.kind != "search":
        return words.evaluation_sentence(run.state, run.conclusion)
    if run.verdict:
        return words.verdict_sentence(run.verdict, run.best)
    if run.state == "running" and not state.searching:
        ended, total = held_out_progress(state)
        trials = f"{ended:,} of {count(total, 'trial')}"
        return f"Checking: the search is over, and {run.best} meets the start on held-out tasks ({trials})."
    return f"{run.state.capitalize()}: {run.best} leads so far; that is not confirmed."


def _unfinished(run: Run, state: RunState) -> list[str]:
    lines = [run.reason] if run.reason else []
    if run.kind != "search":
        sealed = count(len(state.plan.held_out), "task")
        hidden = f"This page lacks the {sealed} that a search would hold out. eval --show-held-out adds them."
        return [*lines, hidden] if state.plan.held_out else lines
    if run.state != "running":
        lines.append("The command siftloop resume goes on from here.")
    return [*lines, "Held-out results stay sealed until the verdict."]


def _candidate(candidate: Candidate, state: RunState) -> dict[str, Any]:
    estimate = state.shown_estimate(candidate)
    return {
        "id": candidate.id,
        "parents": [parent.id for parent in candidate.parents],
        "state": candidate.state,
        "reason": headline(candidate.reason or ""),
        "headline": headline(candidate.rationale),
        "job": candidate.job,
        "copied": len(candidate.copied),
        "score": _shown(state, candidate.score),
        "estimate": _shown(state, estimate.mean) if estimate else None,
        "se": estimate.se if estimate else None,
        "usdPerTrial": candidate.usd_per_trial,
    }


def _job(
    record: JobRecord,
    state: RunState,
    tasks: dict[str, int],
    scores: dict[int, float],
    born: dict[int | None, str],
) -> tuple[object, ...]:
    """Kind, candidate, start, end, dollars, ending, then what it was about and what came of it."""
    job, end = record.job, record.end
    ending = None if end is None or is_sealed(state, record) else end.ending
    usd = end.nominal_usd if end and end.saved_usd else record.usd
    facts = (round(record.started, 2), end and round(end.at, 2), round(usd, 7), ending)
    if isinstance(job, Propose | Merge):
        return (job.kind, job.parent, *facts, job.donor, born.get(record.number))
    if isinstance(job, Try):
        proposal = state.jobs[job.proposal].job
        assert isinstance(proposal, Propose)
        return ("try", proposal.parent, *facts, tasks[job.task], _shown(state, try_score(state, record)))
    if isinstance(job, Compare):
        vote = end and end.result
        return (job.kind, job.first, *facts, job.second, vote.winner if isinstance(vote, Voted) else None)
    if isinstance(job, Prepare) and end and isinstance(end.result, Checked):
        return (job.kind, job.candidate, *facts, None, end.result.problem is None)
    if isinstance(job, Prepare) or is_sealed(state, record):
        return (job.kind, job.candidate, *facts)
    return (job.kind, job.candidate, *facts, tasks[job.task], _shown(state, scores.get(record.number)))


def _leads(state: RunState) -> list[tuple[object, ...]]:
    """Evenly thinned to about a chart's width in pixels, and drawn on to where the search stands."""
    leads = state.leads[:: len(state.leads) // MOST_LEADS + 1]
    if estimate := state.estimate(state.pick):
        ended = state.seconds if state.searching or not state.looks else state.looks[-1].at
        checking = sum(job.usd for job in state.jobs if job.job.kind == "verdict" and job.started >= ended)
        leads.append(Lead(ended, state.spent_usd - checking, state.pick, estimate))
    return [
        (lead.at, lead.spent_usd, lead.pick, _shown(state, lead.estimate.mean), lead.estimate.se)
        for lead in leads
    ]


def _shown(state: RunState, score: float | None) -> float | None:
    """Without the last digits, which `1 - (1 - s)` disturbs and which would only add weight."""
    return None if score is None else float(f"{state.objective.orient(score):.9g}")
