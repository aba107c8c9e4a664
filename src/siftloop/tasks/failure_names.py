"""What the improver may learn from a run of hidden tests: the names of real tests and of built-in errors.

Test runners quote source and expected values, and the code under test can print whatever it reads.
"""

import builtins
import re
from collections.abc import Collection, Iterable

from siftloop.core.phrases import listed
from siftloop.core.sandbox import Files

_NAMES_SHOWN = 30
_FAILED = re.compile(r"^(?:(?:FAILED|ERROR) \S{0,300}::|(?:FAIL|ERROR|--- FAIL): )(\w+)", re.MULTILINE)
_RAISED = re.compile(r"^(?:E +)?(\w{1,40}Error)\b", re.MULTILINE)


def failed_tests(
    output: str, tests: Files, reported: Iterable[str] = (), known: Collection[str] = ()
) -> list[str]:
    """Without their parameters. `reported` are the failures in a JUnit report, which outrank the output's.

    A name is real if `tests` define it, or if it is `known` from a run without the agent's code.
    """
    source = b"\n".join(file.data for file in tests.values()).decode(errors="replace")
    defined = set(re.findall(r"\b(?:def|func) +((?i:test)\w*)", source))
    names = set()
    for name in reported or _FAILED.findall(output):
        plain = name.partition("[")[0]
        if name in known:
            names.add(plain[:200])
        elif (function := plain.rpartition("::")[2]) in defined:
            names.add(function)
    return sorted(names)


def name_failures(failed: list[str], output: str) -> list[str]:
    """Sentences for the result of `failed_tests`, and for the errors that the output shows."""
    raised = sorted(vars(builtins).keys() & _RAISED.findall(output))
    lists = {"Failed": failed, "Errors raised": raised}
    return [f"{title}: {listed(names, _NAMES_SHOWN)}." for title, names in lists.items() if names]
