"""What the user wants and how it is graded, in words that give away no task and no test."""

import re
from dataclasses import dataclass, field

from siftloop.core.config import AgentConfig, TasksConfig
from siftloop.core.excerpt import shorten
from siftloop.core.objective import Objective
from siftloop.core.sandbox import Files
from siftloop.jobs.program import named_in

_TESTS = "Hidden tests are run on what it leaves in its workspace."
_BY_KIND = {
    **dict.fromkeys(("swebench", "repository", "polyglot", "harbor"), _TESTS),
    "sia": "The task's own evaluator scores the files that it writes.",
}
_BY_GRADER = {
    "exact": "must equal the expected answer, apart from outer white space",
    "contains": "must contain the expected answer",
    "number": "must end in the expected number",
    "regex": "must match the task's regular expression",
    "json": "must be JSON that matches the expected value",
    "model": "is scored by a model",
}
_OPENING = re.compile(r'\A(?:#!.*\n)?\s*(?:"""|#+|//+|/\*+)\s*(\w.{10,200}?)(?:"""|\*/|$)', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Goal:
    """What the user wants, for the improver and the judge alike."""

    objective: Objective = field(default_factory=Objective)
    guidance: str = ""
    grading: str = ""
    """How a task is graded, in a sentence that gives away no test."""
    purpose: str = ""
    """What the agent is for, in its owner's words."""
    launch: str = "The agent reads a task on standard input."

    @property
    def about(self) -> str:
        purpose = self.purpose and f"Its source says of the agent: {self.purpose}\n"
        return f"{purpose}{self.launch} {self.grading}".strip()

    @property
    def aim(self) -> str:
        if self.objective.kind == "cost":
            return "spends less money on model calls while scoring as well as it does now"
        return f"scores better{self.objective.remark} on new tasks of the same kind"

    @property
    def note(self) -> str:
        return self.guidance and f"# A note from the agent's owner\n\n{self.guidance.strip()}"


def describe_grading(kind: str, tasks: TasksConfig, gives: str = "prints") -> str:
    if kind != "table":
        return _BY_KIND.get(kind, "")
    answer = f"The part `{tasks.answer}` of the JSON that it {gives}" if tasks.answer else f"What it {gives}"
    sentences = [f"{answer} {_BY_GRADER.get(tasks.grader, 'is scored by a program of its owner')}."]
    if tasks.tolerance:
        sentences.append(f"A number may be off by {tasks.tolerance:g}.")
    if tasks.metric:
        sentences.append(f"The score is {tasks.metric}.")
    if tasks.rubric:
        sentences.append(f"The rubric: {shorten(tasks.rubric.strip(), 2000)}")
    return " ".join(sentences)


def describe_purpose(agent: AgentConfig, start: Files) -> str:
    """The line with which the user's own program, or else its README, opens."""
    if agent.cli:
        return ""
    command = named_in(agent)
    names = [*(name for name in start if name in command), *(n for n in start if n.lower() == "readme.md")]
    found = (_OPENING.match(start[name].data[:2000].decode("utf-8-sig", "replace")) for name in names)
    return next((match[1].strip() for match in found if match), "")
