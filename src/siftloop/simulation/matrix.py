"""Recorded outcomes of real agents on real tasks, which a strategy buys one run at a time."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from siftloop.core.errors import InputError
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Checked, Job, Scored, Trial
from siftloop.core.text_file import read_text
from siftloop.simulation.executor import Quote

POOL = 16
MAX_MATRIX_MB = 20


@dataclass(frozen=True)
class Matrix:
    """One row for each agent, and one column for each task."""

    passes: NDArray[np.int64]
    runs: NDArray[np.int64]

    def pass_rates(self) -> NDArray[np.float64]:
        """By agent, the mean over the tasks that it was run on."""
        totals = (self.passes / np.maximum(self.runs, 1)).sum(axis=1)
        return np.asarray(totals / np.maximum(np.count_nonzero(self.runs, axis=1), 1))

    def top(self, agents: int | None) -> "Matrix":
        rows = np.argsort(-self.pass_rates(), kind="stable")[:agents]
        return Matrix(self.passes[rows], self.runs[rows])


def load_matrix(file: Path) -> Matrix:
    """Cells are 0 or 1, or, in NAME_successes.csv, passes out of the runs in NAME_trials.csv."""
    labels, passes = _read_counts(file)
    runs = np.ones_like(passes)
    if file.stem.endswith("successes"):
        beside = file.with_stem(file.stem.removesuffix("successes") + "trials")
        run_labels, runs = _read_counts(beside)
        if run_labels != labels:
            raise InputError(f"{file} and {beside} differ in their agents or tasks. List both in one order.")
    runs = np.where(passes < 0, 0, np.maximum(runs, 0))
    if (passes > runs).any():
        raise InputError(
            f"{file} has more passes than runs in a cell. Use 0 or 1, or name the file NAME_successes.csv "
            "and give the runs in NAME_trials.csv."
        )
    was_run = runs.any(axis=0)
    if was_run.sum() < 2:
        raise InputError(f"{file} has outcomes for fewer than two tasks. Fill in its cells.")
    return Matrix(np.maximum(passes, 0)[:, was_run], runs[:, was_run])


def _read_counts(file: Path) -> tuple[list[str], NDArray[np.int64]]:
    """The names of the tasks and agents, and the cells, with -1 for an empty one."""
    text = read_text(file, MAX_MATRIX_MB)
    try:
        lines = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.count), skipinitialspace=True)
        rows = [cells for row in lines if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"{file} is not valid CSV: {error}. Check its quotes.") from None
    if len(rows) < 3 or len(rows[0]) < 3:
        raise InputError(f"{file} needs the header `agent,<task ids>`, two tasks and two agents.")
    header, *body = rows
    for row in body:
        if len(row) != len(header):
            raise InputError(
                f"{file}: {row[0]!r} has {len(row)} cells. Give it {len(header)}, like the header."
            )
    counts = [[_count(cell, file, row[0]) for cell in row[1:]] for row in body]
    return header[1:] + [row[0] for row in body], np.array(counts, dtype=np.int64)


def _count(cell: str, file: Path, agent: str) -> int:
    digits = cell.removesuffix(".0")
    if cell and not (digits.isdecimal() and len(digits) < 7):
        raise InputError(f"{file}: {agent!r} has the cell {cell!r}. Write a count, or leave the cell empty.")
    return int(digits) if cell else -1


class Pool:
    """Some of a matrix's agents, named from c1. Half of the tasks are for sale, and half grade the pick."""

    def __init__(self, matrix: Matrix, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        agents, tasks = matrix.runs.shape
        rows = rng.choice(agents, min(POOL, agents), replace=False)
        sold, held = (np.ix_(rows, half) for half in np.array_split(rng.permutation(tasks), 2))
        self.agents = [f"c{number}" for number in range(1, len(rows) + 1)]
        self.tasks = tuple(f"t{index}" for index in range(sold[1].size))
        self.runs = self._by_name(matrix.runs[sold])
        self._runs_left = self._by_name(matrix.runs[sold])
        self._passes_left = self._by_name(matrix.passes[sold])
        rates = Matrix(matrix.passes[held], matrix.runs[held]).pass_rates()
        self.regret: dict[str, float] = dict(zip(self.agents, (rates.max() - rates).tolist(), strict=True))

    def quote(self, job: Job) -> Quote:
        return Quote(float(isinstance(job, Trial)), 1.0)

    def perform(self, number: int, job: Job) -> JobOutcome:
        if job.kind == "prepare":
            return JobOutcome(number, result=Checked())
        if not isinstance(job, Trial) or not self._runs_left.get(job.candidate, {}).get(job.task):
            raise InputError(
                "A strategy asked for a job that the matrix does not hold. With --matrix, use race, uniform, "
                "or your own strategy that heeds `state.can_run`."
            )
        runs, passes = self._runs_left[job.candidate], self._passes_left[job.candidate]
        passed = self._rng.random() * runs[job.task] < passes[job.task]
        runs[job.task] -= 1
        passes[job.task] -= passed
        return JobOutcome(number, result=Scored({job.task: float(passed)}))

    def _by_name(self, cells: NDArray[np.int64]) -> dict[str, dict[str, int]]:
        rows = (dict(zip(self.tasks, row, strict=True)) for row in cells.tolist())
        return dict(zip(self.agents, rows, strict=True))
