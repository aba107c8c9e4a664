"""A loop's generations, whether they were just run or are replayed.

gen_N/
  target_agent.py        and any other file of the agent
  improvement.md         why it differs from its parent
  agent_execution.json   how the run went; agent_execution/ has one conversation for each sample
  results.json           its score
  working/               what it left
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from siftloop.core.events import Verdict
from siftloop.core.objective import Objective
from siftloop.core.sandbox import File, Files
from siftloop.sia.benchmark.benchmark import EVALUATOR_LOG, EVALUATOR_RESULTS
from siftloop.sia.benchmark.evaluator import RESULTS
from siftloop.sia.benchmark.results import Reading

EXECUTION, IMPROVEMENT, STDOUT = "agent_execution.json", "improvement.md", "target_agent_stdout.log"
META_PROMPT, FEEDBACK_PROMPT = "meta_agent_prompt.txt", "feedback_agent_prompt.txt"
VIEWER_RESULTS = "evaluation_results.json"
REVEALING = (EVALUATOR_LOG, EVALUATOR_RESULTS)
"""The evaluator's own output, which may hold the answer key."""

_ABOUT_A_RUN = {EXECUTION, IMPROVEMENT, STDOUT, META_PROMPT, FEEDBACK_PROMPT, RESULTS, VIEWER_RESULTS}
_LEFT_BY_A_RUN = re.compile(r"(working|agent_execution|openhands_trajectory)/.*")


@dataclass(frozen=True, slots=True)
class Generation:
    number: int
    files: Files
    reading: Reading | None
    """None where it got no score."""
    parent: int | None = None
    status: str = ""
    """What went wrong, if anything did."""

    @property
    def name(self) -> str:
        return f"gen_{self.number}"

    @property
    def agent(self) -> Files:
        return {name: file for name, file in self.files.items() if is_agent_file(name)}

    def text(self, name: str) -> str:
        return self.files[name].data.decode("utf-8-sig", "replace") if name in self.files else ""


@dataclass(frozen=True, slots=True)
class Loop:
    generations: list[Generation]
    live: bool
    max_generations: int
    objective: Objective
    best: int | None
    verdict: Verdict | None = None
    notes: list[str] = field(default_factory=list)
    """What a reader of the scores must know, a sentence each."""
    facts: dict[str, str] = field(default_factory=dict)
    """For the head of `context.md`."""

    @property
    def scored(self) -> dict[int, Reading]:
        return {each.number: each.reading for each in self.generations if each.reading}

    @property
    def delta(self) -> float | None:
        """The last score less the first."""
        readings = list(self.scored.values())
        return readings[-1].value - readings[0].value if readings else None


def is_agent_file(name: str) -> bool:
    return name not in _ABOUT_A_RUN and name not in REVEALING and not _LEFT_BY_A_RUN.fullmatch(name)


def results_of(reading: Reading) -> dict[str, Any]:
    """One object that both the template's readers and Hexo's viewer understand."""
    results: dict[str, Any] = {
        "metric_name": reading.name,
        "metric_value": reading.value,
        "n_samples": reading.n_samples or 0,
    }
    if reading.name == "accuracy":
        share = reading.value / 100 if reading.value > 1 else reading.value
        results |= {"accuracy": share, "accuracy_percent": 100 * share}
        if total := reading.n_samples:
            right, missing = round(share * total), reading.unanswered
            results |= {"total_questions": total, "correct": right, "missing": missing}
            results["incorrect"] = max(total - right - missing, 0)
    return results


def json_file(value: object) -> File:
    return text_file(json.dumps(value, indent=2, ensure_ascii=False))


def text_file(text: str) -> File:
    return File(text.rstrip("\n").encode(errors="replace") + b"\n")


def four_places(value: float | None) -> str:
    """A figure too small to show in them gets three digits, unless it is a rounding error."""
    return "" if value is None else f"{value:.2e}" if 1e-12 < abs(value) < 5e-4 else f"{value:z.4f}"
