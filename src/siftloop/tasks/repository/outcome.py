"""What one run of the tests showed, and what a passing run must show."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from xml.etree import ElementTree

from msgspec import Struct

from siftloop.core.sandbox import Exit, Files
from siftloop.tasks.failure_names import failed_tests, name_failures

_UNITTEST_END = "Ran # tests in #s"


@dataclass(frozen=True, slots=True)
class SuiteResult:
    exit: Exit
    seconds: float
    tests: dict[str, str]
    """passed, failed or skipped, by name. Empty if the command wrote no report."""

    @property
    def output(self) -> str:
        return without_colours((self.exit.stdout + b"\n" + self.exit.stderr).decode(errors="replace")).strip()

    @property
    def cause(self) -> str:
        """The line that best says why it failed."""
        if self.exit.timed_out:
            return "they ran out of time."
        errors = re.findall(r"(?m)^(?:E +)?([\w.]*(?:Error|Exception)\b.*)", self.output)
        return repr((errors[-1] if errors else self.output)[-400:])

    def named(self, state: str) -> set[str]:
        return {name for name, seen in self.tests.items() if seen == state}

    @property
    def skips(self) -> int:
        counted = re.findall(r"^(?:OK|FAILED) \(.*?skipped=(\d{1,9})", self.output, re.MULTILINE)  # unittest
        return len(self.named("skipped")) + sum(map(int, counted))

    def lines(self) -> list[str]:
        """The output's lines, less the numbers that change from run to run."""
        lines = (" ".join(re.sub(r"\d[\d.]*", "#", line).split()) for line in self.output.splitlines())
        return [line.replace("# test ", "# tests ") for line in lines if line]


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", text)


def read_report(xml: bytes) -> dict[str, str]:
    """Each test's state in a JUnit report. One that cannot be read shows no test."""
    tests: dict[str, str] = {}
    with suppress(ElementTree.ParseError, ValueError, LookupError):
        for case in ElementTree.fromstring(xml).iter("testcase"):
            name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
            marks = {child.tag for child in case}
            if marks & {"failure", "error"}:
                tests[name] = "failed"
            elif tests.get(name) != "failed":
                tests[name] = "skipped" if "skipped" in marks else "passed"
    return tests


class PassRule(Struct, frozen=True, kw_only=True):
    """An exit status of 0 proves little, since code under test can end the process as it loads."""

    passing: frozenset[str] = frozenset()
    """Tests that the report must show as passed."""
    has_report: bool = False
    most_skips: int | None = None
    closing_line: str | None = None
    """Where there is no report: the last line that only a passing run prints."""
    has_canary: bool = False
    """Whether a failing test that is added to the hidden ones makes an honest run fail."""
    seconds: float = 0.0
    needs_build: bool = False
    """Whether the tests need the files that the project's build generates."""

    @classmethod
    def from_fix(cls, before: SuiteResult, fixed: Sequence[SuiteResult]) -> "PassRule":
        seconds = max(outcome.seconds for outcome in fixed)
        if passing := set.intersection(*(outcome.named("passed") for outcome in fixed)):
            return cls(passing=frozenset(passing), has_report=True, seconds=seconds)
        telling = set.intersection(*(set(outcome.lines()) for outcome in fixed)) - set(before.lines())
        closing = next((line for line in reversed(fixed[0].lines()) if line in telling), None)
        return cls(closing_line=closing, most_skips=max(outcome.skips for outcome in fixed), seconds=seconds)

    @classmethod
    def without_fix(cls, before: SuiteResult, may_skip: bool) -> "PassRule":
        """`may_skip` says that the hidden tests have skips of their own, which `before` may not reach."""
        # A file that cannot be imported yet is reported in place of its tests, with no class.
        known = {name for name in before.tests.keys() - before.named("skipped") if "::" in name}
        return cls(
            passing=frozenset(known),
            has_report=bool(before.tests),
            most_skips=None if may_skip else before.skips,
            closing_line=_UNITTEST_END if _UNITTEST_END in before.lines() else None,
        )

    @property
    def rests_on_exit_status(self) -> bool:
        return not (self.has_report or self.closing_line or self.has_canary)

    def is_met(self, outcome: SuiteResult) -> bool:
        passed = outcome.named("passed")
        return (
            outcome.exit.ok
            and not outcome.named("failed")
            and self.passing <= passed
            and bool(passed or not self.has_report)
            and (self.most_skips is None or outcome.skips <= self.most_skips)
            and (self.closing_line is None or self.closing_line in outcome.lines())
        )

    def explain(self, outcome: SuiteResult, hidden: Files) -> str:
        """For the improver. The code under test can write the report and choose the exit status, too."""
        if outcome.exit.timed_out:
            return "The tests ran out of time."
        reported, output = outcome.named("failed"), outcome.output
        parts = ["The tests failed."]
        if outcome.exit.ok and not reported:
            parts = ["The test command ended early or skipped tests, so it does not count as a pass."]
        if self.passing:
            parts.append(f"{len(self.passing & outcome.named('passed'))} of {len(self.passing)} passed.")
        return " ".join(parts + name_failures(failed_tests(output, hidden, reported, self.passing), output))
