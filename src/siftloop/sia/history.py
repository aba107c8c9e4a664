"""A finished search on a SIA task, read from its journal as generations."""

import json
import re
from contextlib import suppress
from statistics import fmean
from typing import Any

import msgspec

from siftloop.core.errors import InputError
from siftloop.core.events import JobEnded
from siftloop.core.jobs import Scored
from siftloop.core.sandbox import File, Files
from siftloop.core.search import START, Candidate
from siftloop.core.state import RunState
from siftloop.core.trace import Trace
from siftloop.sia import generations as names
from siftloop.sia.benchmark.benchmark import LEFT, READING
from siftloop.sia.benchmark.evaluator import RESULTS
from siftloop.sia.benchmark.metrics import is_share
from siftloop.sia.benchmark.results import Reading
from siftloop.sia.generations import Generation, Loop, is_agent_file, json_file, results_of, text_file
from siftloop.store.folder import RunFolder

NO_MODEL = (
    "No model is configured, so the reference agent was run as it is, and there is no later generation. "
    "Name one with --set models.agent.name=MODEL, under a new --run_id."
)
_TRAJECTORY = re.compile(r"agent_execution/execution_q\d+\.json")


def read_loop(folder: RunFolder) -> Loop:
    state = folder.state()
    if state.state != "finished":
        raise InputError(
            f"The run in {folder.path} has not finished, and its held-out scores stay sealed until it has. "
            "Go on with `siftloop resume`."
        )
    tried = [each for each in state.search.candidates if each.state == "admitted" and each.trials]
    numbers = {each.id: number for number, each in enumerate(tried, 1)}
    generations = [_generation(folder, state, each, numbers) for each in tried]
    asked = state.config.get("search", {}).get("chain", {}).get("generations") or len(generations)
    return Loop(
        generations,
        live=True,
        max_generations=asked,
        objective=state.objective,
        best=numbers.get(state.pick),
        verdict=state.verdict,
        notes=_notes(state, len(generations), asked),
        facts=_facts(state),
    )


def _generation(
    folder: RunFolder, state: RunState, candidate: Candidate, numbers: dict[str, int]
) -> Generation:
    assert candidate.commit
    trial = candidate.trials[0]
    end, trace = _record(folder, state, trial.job)
    parent = next((numbers[each.id] for each in candidate.lineage()[1:] if each.id in numbers), None)
    number = numbers[candidate.id]
    files = {
        name: file for name, file in folder.archive.files(candidate.commit).items() if is_agent_file(name)
    }
    files |= _run_files(trace, end)
    if candidate.job is not None:
        prompt = _record(folder, state, candidate.job)[1].instruction
        files[names.FEEDBACK_PROMPT if parent else names.META_PROMPT] = text_file(prompt)
    if number > 1:
        note = candidate.rationale or "No rationale was given."
        files[names.IMPROVEMENT] = text_file(
            note if note[0] == "#" else f"# Improvement gen {number}\n\n{note}"
        )
    reading = msgspec.json.decode(trace.private[READING], type=Reading) if READING in trace.private else None
    if reading:
        results = results_of(reading) | {"evaluator_value": reading.reported, "parent_generation": parent}
        results["lower_is_better"] = state.objective.lower_is_better
        files[RESULTS] = json_file(results | _by_sample(reading, trial.task, state.plan.sealed_items))
    return Generation(number, files, reading, parent, end.detail)


def _record(folder: RunFolder, state: RunState, job: int) -> tuple[JobEnded, Trace]:
    end = state.jobs[job].end
    assert end
    return end, folder.trace(end.trace)


def _run_files(trace: Trace, end: JobEnded) -> Files:
    files = {name: File(trace.private[name].encode()) for name in names.REVEALING if name in trace.private}
    execution: dict[str, Any] = {
        "returncode": trace.exit_code,
        "stdout": trace.stdout,
        "stderr": trace.stderr,
    }
    execution |= {
        "status": end.ending.value,
        "detail": end.detail,
        "model_calls": len(trace.calls),
        "usd": end.nominal_usd,
    }
    left = {key.removeprefix(LEFT): text for key, text in trace.private.items() if key.startswith(LEFT)}
    is_nested = all(name.startswith("working/") for name in left)
    files[names.EXECUTION] = json_file(execution)
    for name, text in left.items():
        if (inner := name.removeprefix("working/")) == names.EXECUTION:
            files[inner] = json_file(execution | {"log": text})
            with suppress(ValueError, RecursionError):
                files[inner] = json_file(execution | {"log": json.loads(text)})
        elif _TRAJECTORY.fullmatch(inner):
            files[inner] = File(text.encode())
        elif ".git" not in name.split("/"):
            files[name if is_nested else f"working/{name}"] = File(text.encode())
    files[names.STDOUT] = File((trace.stdout + trace.stderr).encode())
    return files


def _by_sample(reading: Reading, task: str, sealed: frozenset[str]) -> dict[str, Any]:
    details: list[dict[str, Any]] = []
    for id, row in reading.rows.items():
        detail = {"question_id": id, "score": row.score, "held_out": f"{task}/{id}" in sealed}
        if is_share(reading.name):
            status = "correct" if row.score == 1 else "incorrect" if row.answered else "missing"
            detail |= {"is_correct": row.score == 1, "status": status}
        details.append(detail | {"domain": row.domain or "all"})
    parts = {
        key: fmean(scores)
        for key, held_out in (("search_value", False), ("held_out_value", True))
        if (scores := [row["score"] for row in details if row["held_out"] is held_out])
    }
    return parts | {"details": details} if details else {}


def _notes(state: RunState, count: int, asked: int) -> list[str]:
    notes, last = list(state.warnings), state.search.candidates[-1]
    if count and not any(_has_score(state, each) for each in state.search.candidates):
        notes.append("No generation got a score. See evaluation.log and the agent's output in each gen_N.")
    if state.limits.max_proposals == 0 and not state.config.get("models"):
        notes.append(NO_MODEL)
    elif count < asked or not count:
        cause = "The budget or the limit on proposals ended it."
        if last.reason and last.id != START:
            cause = f"The last attempt at another was turned down. {last.reason}"
        notes.append(f"The loop stopped after {count} of {asked} generations. {cause}")
    return notes


def _has_score(state: RunState, candidate: Candidate) -> bool:
    ends = (state.jobs[trial.job].end for trial in candidate.trials)
    return any(end and isinstance(end.result, Scored) and end.result.items for end in ends)


def _facts(state: RunState) -> dict[str, str]:
    models = {role: model["name"] for role, model in state.config.get("models", {}).items() if model}
    return {
        "Meta Model": models.get("improver") or models.get("agent", "none"),
        "Task Model": models.get("agent", "none"),
        "Started": state.date,
        "Spent": f"${state.spent_usd:.4f} of ${state.limits.budget_usd:.2f}",
    }
