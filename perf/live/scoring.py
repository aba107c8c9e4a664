"""Fresh scores of the methods' picks, and the table of them."""

import math
from collections.abc import Sequence
from statistics import fmean

import siftloop
from perf.live.answer import Json, load, locked, save
from perf.live.home import Home, Pick, RunResult

DEPTHS = ("final", "marks", "reach", "all")


class Scores:
    def __init__(self, home: Home) -> None:
        self.home = home

    def known(self, workload: str, pick: Pick) -> float | None:
        file = self.home.path / "scores" / workload / f"{pick.agent}.json"
        return 100 * fmean(load(file).values()) if file.exists() else None

    def measure(self, workload: str, pick: Pick) -> float:
        file = self.home.path / "scores" / workload / f"{pick.agent}.json"
        with locked(file.with_suffix(".lock")):
            if not file.exists():
                result = siftloop.evaluate(self.home.config(workload, "fresh"), self.home.agent(pick.agent))
                scores = {task.id: task.score for task in result.tasks if task.score is not None}
                if scores.keys() != {row["id"] for row in self.home.rows(workload, "fresh")}:
                    raise SystemExit(f"Only {len(scores)} tasks of {workload} were scored. {result.reason}")
                save(file, scores)
                print(f"{workload}: {pick.agent[:8]} scores {100 * result.score:.1f}", flush=True)
        return self.known(workload, pick)

    def measure_run(self, run: RunResult, depth: str, marks: Sequence[float]) -> None:
        """Each depth adds to the one before it."""
        rivals = self._gepa_runs(run.workload)
        marks = [math.inf, *marks, *(self._gepa_marks(run.workload) if depth != "final" else ())]
        for usd in marks:
            self.measure(run.workload, run.outcome.pick_at(usd))
        if depth == "all" or (depth == "reach" and rivals):
            finals = [self.measure(run.workload, each.outcome.picks[-1]) for each in rivals]
            for pick in _lasting(run):
                if self.measure(run.workload, pick) + 1e-9 >= fmean(finals or [0]) and depth == "reach":
                    break

    def row(self, run: RunResult, marks: Sequence[float]) -> Json:
        outcome, workload = run.outcome, run.workload
        curve = [(pick.usd, self.known(workload, pick)) for pick in _lasting(run)]
        finals = [self.known(workload, each.outcome.picks[-1]) for each in self._gepa_runs(workload)]
        target = fmean(finals) if finals and None not in finals else None
        reached = [usd for usd, score in curve if None not in (score, target) and score + 1e-9 >= target]
        first = min(reached, default=math.inf)
        at_gepa = [self.known(workload, outcome.pick_at(usd)) for usd in self._gepa_marks(workload)]
        return {
            **{key: getattr(run, key) for key in ("name", "workload", "method", "seed", "model", "commit")},
            **{key: getattr(outcome, key) for key in ("usd", "proposals", "trials", "reused", "notes")},
            "start": self.known(workload, outcome.picks[0]),
            "final": curve[-1][1],
            "at_third_of_gepa": at_gepa[0] if at_gepa else None,
            "at_gepa": at_gepa[1] if at_gepa else None,
            "at": {f"{usd:g}": self.known(workload, outcome.pick_at(usd)) for usd in marks},
            "gepa_usd": self._gepa_marks(workload)[1] if at_gepa else None,
            "gepa_score": target,
            "reached_usd": first if reached else None,
            "reached_is_exact": target is not None and all(s is not None for usd, s in curve if usd < first),
            "curve": curve,
        }

    def _gepa_runs(self, workload: str) -> list[RunResult]:
        return [run for run in self.home.results([f"{workload}-*"]) if run.method == "gepa"]

    def _gepa_marks(self, workload: str) -> list[float]:
        spent = [run.outcome.usd for run in self._gepa_runs(workload)]
        return [fmean(spent) / 3, fmean(spent)] if spent else []


def _lasting(run: RunResult) -> list[Pick]:
    """Less the picks that were replaced before any more was spent."""
    return [pick for pick in dict.fromkeys(run.outcome.picks) if run.outcome.pick_at(pick.usd) == pick]


def markdown(rows: Sequence[Json], marks: Sequence[float]) -> str:
    heads = ["Run", "Dollars", "Proposals", "Trials", "Start", "Final", *(f"At ${usd:.2f}" for usd in marks)]
    heads += ["At a third of gepa's dollars", "At gepa's dollars", "Dollars to gepa's score", "Calls reused"]
    table = [heads, ["---"] * len(heads)]
    for row in rows:
        scores = [row["start"], row["final"], *row["at"].values(), row["at_third_of_gepa"], row["at_gepa"]]
        counts = [row["name"], f"{row['usd']:.2f}", str(row["proposals"]), f"{row['trials']:,}"]
        cells = ["-" if each is None else f"{each:.1f}" for each in scores]
        table.append(
            [*counts, *cells, _reached(row), "-" if row["reused"] is None else f"{row['reused']:.0%}"]
        )
    remarks = [
        f"- On {row['workload']}, gepa's runs average {row['gepa_score']:.1f} for ${row['gepa_usd']:.2f}."
        for row in rows
        if row["gepa_score"] is not None
    ]
    remarks += [f"- {row['name']}: {note}" for row in rows for note in row["notes"]]
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in table), "", *dict.fromkeys(remarks)])


def _reached(row: Json) -> str:
    if row["reached_usd"] is None:
        return "never" if row["reached_is_exact"] else "-"
    return f"{'' if row['reached_is_exact'] else 'at most '}{row['reached_usd']:.2f}"
