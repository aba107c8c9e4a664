"""A run's trials as a CSV file."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path

from siftloop.api.status import Run, folder_of
from siftloop.core.errors import InputError
from siftloop.core.jobs import Trial
from siftloop.report.trials import open_scores

COLUMNS = (
    *("job", "candidate", "parent", "task", "split"),
    *("score", "usd", "seconds", "ending", "detail", "billed_usd"),
)
# Spreadsheets in some languages start a new cell at a semicolon, whatever the quotes say.
_FORMULA = re.compile(r"""(^|;)(?=[ "]*[-+=@])""")


def export_trials(run: Run | Path | str, file: Path | str) -> int:
    """Write a row for each trial that counted, to a new file. Held-out ones wait for the verdict."""
    state = folder_of(run).state()
    rows = []
    for number, score in sorted(open_scores(state).items()):
        record = state.jobs[number]
        trial, end = record.job, record.end
        assert isinstance(trial, Trial) and end
        parent = state.search.by_id[trial.candidate].parent
        names = (trial.candidate, parent.id if parent else "", trial.task)
        usd, seconds = record.nominal
        figures = (state.objective.orient(score), usd, round(seconds, 3))
        rows.append(
            [
                number,
                *map(_as_text, names),
                "held-out" if trial.held_out else "search",
                *(f"{figure:.12g}" for figure in figures),
                end.ending.value,
                _as_text(end.detail),
                f"{record.usd:.12g}",
            ]
        )
    try:
        with ExitStack() as undo:
            with Path(file).open("x", encoding="utf-8-sig", newline="") as out:
                undo.callback(Path(file).unlink)
                csv.writer(out).writerows([COLUMNS, *rows])
            undo.pop_all()
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Name a new file.") from error
    return len(rows)


def _as_text(text: str) -> str:
    line = "".join(character if character.isprintable() else " " for character in text)
    return _FORMULA.sub(r"\1'", line)
