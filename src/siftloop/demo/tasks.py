"""The example's coding tasks, kept in `exercises/*.toml` and written out in Polyglot's layout."""

import ast
import json
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

SOURCES = Path(__file__).with_name("exercises")
RULE_MARK = "  # rule"


class DemoTask(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    about: str
    rule: str
    """The last sentence of the instructions, which the first case does not show."""
    solution: str
    """One function, named like the exercise. The statement that honours `rule` carries `RULE_MARK`."""
    cases: str
    """Lines of `call -> value`, or `call -> ValueError`. The first is also the stub's example."""
    habit: Literal["rambles", "slips", "misreads"] | None = None
    """How the stand-in goes astray on it: see `stand_in.coder`."""

    @property
    def function(self) -> str:
        return self.name.replace("-", "_")

    @property
    def checks(self) -> list[list[str]]:
        return [line.split(" -> ") for line in self.cases.splitlines()]

    def code(self, *, with_rule: bool = True) -> str:
        if with_rule:
            return self.solution.replace(RULE_MARK, "")
        return re.sub(rf"(?m)^( +).*{RULE_MARK}\n(\1 .*\n)*", "", self.solution)

    def stub(self) -> str:
        header = next(line for line in self.solution.splitlines() if line.startswith("def "))
        call, value = self.checks[0]
        return f'{header}\n    """\n    >>> {call}\n    {ast.literal_eval(value)!r}\n    """\n'

    def tests(self) -> str:
        text = f"import unittest\n\nfrom {self.function} import {self.function}\n\n\n"
        text += f"class {self.name.title().replace('-', '')}Test(unittest.TestCase):"
        for number, (call, value) in enumerate(self.checks, 1):
            raises = f"with self.assertRaises({value}):\n            {call}"
            check = raises if value == "ValueError" else f"self.assertEqual({call}, {value})"
            text += f"\n    def test_case_{number}(self):\n        {check}\n"
        return text

    def files(self) -> dict[str, str]:
        stub, tests, example = f"{self.function}.py", f"{self.function}_test.py", ".meta/example.py"
        listing = {"files": {"solution": [stub], "test": [tests], "example": [example]}}
        return {
            ".docs/instructions.md": f"# Instructions\n\n{self.about}\n\n{self.rule}\n",
            ".meta/config.json": json.dumps(listing, indent=2) + "\n",
            example: self.code(),
            stub: self.stub(),
            tests: self.tests(),
        }


@cache
def exercises() -> tuple[DemoTask, ...]:
    return tuple(
        msgspec.convert({"name": name, **table}, DemoTask)
        for source in sorted(SOURCES.glob("*.toml"))
        for name, table in tomllib.loads(source.read_text(encoding="utf-8")).items()
    )


def write_tasks(folder: Path) -> None:
    """Make `folder` a task set that `[tasks] path` can name."""
    for exercise in exercises():
        for name, text in exercise.files().items():
            file = folder / "python/exercises/practice" / exercise.name / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
