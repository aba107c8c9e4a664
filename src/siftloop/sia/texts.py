"""A loop in words: the table, `context.md`, the report and the manuscript's variables."""

import re

from siftloop.sia.benchmark.target import TARGET
from siftloop.sia.generations import EXECUTION, IMPROVEMENT, Generation, Loop, four_places
from siftloop.sia.project import SiaProject

VARIABLE = re.compile(r"\{\{([A-Z][A-Z0-9_]*)\}\}")


def metrics_table(loop: Loop) -> str:
    lines = ["| Gen | Metric | Value | N |", "| --- | --- | ---: | ---: |"]
    for each in loop.generations:
        if reading := each.reading:
            cells = f"{_inert(reading.name)} | {four_places(reading.value)} | {reading.n_samples or '-'}"
        else:
            cells = "no score | - | -"
        lines.append(f"| {each.number} | {cells} |")
    return "\n".join(lines)


def conclusions(loop: Loop) -> list[str]:
    lines = [f"Generation {each.number}: {each.status}" for each in loop.generations if each.status]
    if len(loop.scored) > 1:
        lines.append(f"Delta, last generation less first: {four_places(loop.delta)}{loop.objective.remark}.")
        lines.append(f"Best generation: {loop.best}.")
    return lines + _verdict(loop) + loop.notes


def _verdict(loop: Loop) -> list[str]:
    verdict = loop.verdict
    if not verdict or len(loop.generations) < 2:
        return []
    if verdict.outcome == "unchanged":
        return [
            "Verdict: unchanged. No later generation beat the first on the samples that steer the search."
        ]
    if verdict.interval is None:
        return ["Verdict: unconfirmed. The gain is not independently confirmed on held-out samples."]
    before, after, low, high = map(
        four_places, (verdict.before_score, verdict.after_score, *verdict.interval)
    )
    return [
        f"Verdict: {verdict.outcome}. Run again on {verdict.tasks} held-out samples, generation {loop.best} "
        f"scores {after} and generation 1 scores {before} "
        f"({100 * (1 - (verdict.level or 0.05)):g}% interval of the gain: {low} to {high})."
    ]


def context(project: SiaProject, loop: Loop) -> str:
    """Hexo's viewer reads the `**Key**: value` lines that come before the first section."""
    facts = {
        "Task": project.task.name,
        **loop.facts,
        "Agent impl": "siftloop" if loop.live else "replay",
        "Max Generations": str(loop.max_generations),
    }
    parts = [f"# Run Context: {project.run_folder.name}", *(f"**{key}**: {v}" for key, v in facts.items())]
    parts += (_generation_section(each, loop) for each in loop.generations)
    return "\n\n".join([*parts, "## Summary Statistics", metrics_table(loop), _bullets(loop)])


def _generation_section(generation: Generation, loop: Loop) -> str:
    lines = [f"## Generation {generation.number}", ""]
    lines += [
        f"- Target agent: `{generation.name}/{TARGET}`",
        f"- Execution log: `{generation.name}/{EXECUTION}`",
    ]
    if reading := generation.reading:
        lines.append(f"- Metric: {_inert(reading.name)} = {four_places(reading.value)}")
        lines.append(f"- Samples: {reading.n_samples or 'not stated'}")
        if generation.parent in loop.scored:
            change = reading.value - loop.scored[generation.parent].value
            lines.append(f"- Change from its parent, generation {generation.parent}: {change:+z.4f}")
    if generation.status:
        lines.append(f"- Status: {_inert(generation.status)}")
    if note := generation.text(IMPROVEMENT).strip():
        quoted = (f"> {line}".rstrip().replace("<", "&lt;") for line in note.splitlines())
        lines += ["", "### Improvement rationale", "", *quoted]
    return "\n".join(lines)


def report(project: SiaProject, loop: Loop) -> str:
    facts = {
        "Task": project.task.name,
        "Run": project.settings.run_id,
        "Mode": "live" if loop.live else "replay",
        "Generations": f"{len(loop.generations)} of {loop.max_generations}",
        **loop.facts,
    }
    listed = "\n".join(f"- {key}: {value}" for key, value in facts.items())
    return "\n\n".join(["# SIA loop report", listed, "## Metrics", metrics_table(loop), _bullets(loop)])


def variables(project: SiaProject, loop: Loop) -> dict[str, str]:
    """They describe the run that was made, whatever the configuration says now."""
    found = {
        "CONFIG_TITLE": project.settings.title,
        "SIA_TASK_NAME": project.task.name,
        "SIA_RUN_ID": str(project.settings.run_id),
        "SIA_MAX_GENERATIONS": str(loop.max_generations),
        "SIA_LIVE_MODE": str(loop.live).lower(),
        "SIA_GENERATION_COUNT": str(len(loop.scored)),
        "SIA_METRICS_TABLE": metrics_table(loop),
        "SIA_METRIC_DELTA": four_places(loop.delta),
        "SIA_BEST_GENERATION": str(loop.best or ""),
        "SIA_VERDICT": loop.verdict.outcome if loop.verdict else "unconfirmed",
    }
    for number, reading in loop.scored.items():
        for prefix in (f"SIA_GEN{number}", "SIA_FINAL"):
            found[f"{prefix}_METRIC_NAME"] = _inert(reading.name)
            found[f"{prefix}_METRIC_VALUE"] = four_places(reading.value)
            found[f"{prefix}_N_SAMPLES"] = str(reading.n_samples or "")
    return dict(sorted(found.items()))


def _bullets(loop: Loop) -> str:
    return "\n".join(f"- {_inert(line)}" for line in conclusions(loop))


def _inert(text: str) -> str:
    """One line of Markdown that adds no markup of its own."""
    return re.sub(r"[\\|\[\]]", r"\\\g<0>", " ".join(text.split())).replace("<", "&lt;")
