"""A comparison as a comment for a pull request."""

import re

from siftloop.api.compare import Comparison
from siftloop.core.phrases import count, one_line
from siftloop.report.words import money, saving, score_pair, verdict_details, verdict_rows, verdict_sentence

NO_FIGURES = {
    "unchanged": "Unchanged: both sides have the same source and settings, so nothing was run.",
    "unconfirmed": "Unconfirmed: no task was scored for both sides.",
}


def comparison_sentences(result: Comparison, after: str) -> list[str]:
    verdict = result.verdict
    lines = [
        NO_FIGURES.get(verdict.outcome) or verdict_sentence(verdict, after, "task"),
        *verdict_details(verdict),
    ]
    if result.settings:
        lines.append(f"The sides' settings differ in {', '.join(result.settings)}.")
    early = ", and stopped as soon as that was clear" if result.stopped_early else ""
    return [*lines, f"Spent {money(result.spent_usd)}{early}.{saving(result.saved_usd)}"]


def comparison_markdown(result: Comparison, before: str, after: str) -> str:
    verdict = result.verdict
    first, *rest = comparison_sentences(result, "the change")
    rows: list[tuple[str, ...]] = [("Version", _code(before), _code(after))]
    if any(result.models):
        rows.append(("Model", *(_code(name or "none") for name in result.models)))
    if verdict.before_score is not None and verdict.after_score is not None:
        rows.append(("Score", *score_pair(verdict.before_score, verdict.after_score)))
    rows += [(_text(name), old, new) for name, old, new in verdict_rows(verdict)]
    table = ["| | Before | After |", "| --- | --- | --- |", *(f"| {' | '.join(row)} |" for row in rows)]
    rest += [f"Stopped before the end. {result.reason}"] if result.reason else []
    rest += [f"{count(len(result.warnings), 'warning')}: see the job's log."] if result.warnings else []
    parts = [
        f"### siftloop: {verdict.outcome}",
        _text(first),
        "\n".join(table),
        "\n".join(f"- {_text(line)}" for line in rest),
    ]
    return "\n\n".join(parts)


def _text(text: str) -> str:
    """Sentences may quote labels and errors, which must not become markup, links or mentions."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!]", r"\\\g<0>", one_line(text))
    return re.sub(r"@|#|:(?=//)|www(?=\.)", "\\g<0>\u2060", escaped)


def _code(text: str) -> str:
    plain = one_line(text.replace("`", "'").replace("\\", "/"))
    return "`" + plain.replace("|", "\\|") + "`"
