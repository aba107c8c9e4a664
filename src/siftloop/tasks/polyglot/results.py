"""What a test run showed, and how much of it the improver is told.

Every runner writes one line for each test to standard output: the run's secret, then a JSON `_TestLine`.
The code under test is not given the secret, so lines that it prints count for nothing.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import msgspec

from siftloop.core.excerpt import shorten
from siftloop.core.sandbox import Exit, Files
from siftloop.tasks.polyglot.exercise import text_of

END = "(end)"
"""The record that a runner writes last, if its test framework still tells right from wrong."""

_FAILURES_SHOWN = 10
_MESSAGE_CHARS = 500
_LOG_CHARS = 3000
_SHORTEST_TELLING_LINE = 16


class _TestLine(msgspec.Struct):
    test: str
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class PolyglotResults:
    passed: frozenset[str]
    failed: dict[str, str]
    exit: Exit

    @classmethod
    def parse(cls, exit: Exit, secret: str) -> Self:
        passed, failed = set(), {}
        for line in exit.stdout.decode(errors="replace").split("\n"):
            with suppress(msgspec.DecodeError):
                record = msgspec.json.decode(line.partition(secret)[2], type=_TestLine)
                if record.failure is None:
                    passed.add(record.test)
                else:
                    failed[record.test] = record.failure
        return cls(frozenset(passed - failed.keys()), failed, exit)

    @property
    def log(self) -> str:
        return self.exit.stderr.decode(errors="replace").strip()

    def satisfy(self, expected: Collection[str]) -> bool:
        return self.exit.ok and not self.failed and self.passed.issuperset(expected)

    def feedback(self, expected: Collection[str], tests: Files) -> str:
        """Names and messages, with any line of the tests' own source taken out."""
        names = set(expected) - {END}
        lines = [f"{len(names & self.passed)} of {len(names)} tests passed."]
        if self.satisfy(expected):
            return lines[0]
        missing = set(expected) - self.passed - self.failed.keys()
        if self.exit.timed_out:
            lines.append("The tests ran out of time.")
        elif not self.passed and not self.failed:
            lines.append("No test ran: the solution did not compile or load, or it ended the process.")
        elif missing or not self.failed:
            lines.append("The test run ended early or abnormally.")
        if missing - {END} and (self.passed or self.failed):
            lines.append(f"Not run: {shorten(', '.join(sorted(missing - {END})), _MESSAGE_CHARS)}")
        for name, message in list(self.failed.items())[:_FAILURES_SHOWN]:
            lines.append(f"FAILED {name}: {_excerpt(message, tests, _MESSAGE_CHARS)}".removesuffix(": "))
        if others := list(self.failed)[_FAILURES_SHOWN:]:
            lines.append(f"Also failed: {shorten(', '.join(others), _LOG_CHARS)}")
        if self.log and (missing or not any(self.failed.values())):
            lines.append(f"Output:\n{_excerpt(self.log, tests, _LOG_CHARS)}")
        return "\n".join(lines)


def _excerpt(text: str, tests: Files, limit: int) -> str:
    text = shorten(text.strip(), 10 * limit)
    for file in tests.values():
        for line in text_of(file).splitlines():
            if len(source := line.strip().rstrip(";")) >= _SHORTEST_TELLING_LINE:
                text = text.replace(source, "[test source]")
    return shorten(text, limit)
