"""Runs unittest modules that arrive on standard input, so that their source is never on the box's disk.

This runs on the box's Python, in one process with the solution. So the secret is in no global variable, and
every assertion first checks that unittest and the tests are still as they were loaded.
"""

from __future__ import annotations

import builtins
import json
import os
import sys
import unittest
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from json.encoder import encode_basestring_ascii
from operator import is_
from types import ModuleType, TracebackType

TYPE_CHECKING = False  # Importing typing would add a tenth to the time of a run.
if TYPE_CHECKING:
    from typing import Any


class HiddenModules:
    def __init__(self, sources: dict[str, str]) -> None:
        self.code = {
            path[:-3].replace("/", "."): compile(source, path, "exec", dont_inherit=True)
            for path, source in sources.items()
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.code else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        module.__file__ = os.path.realpath(self.code[module.__name__].co_filename)
        exec(self.code.pop(module.__name__), vars(module))

    def load(self, name: str) -> ModuleType:
        if name in self.code:
            sys.modules[name] = ModuleType(name)
            self.exec_module(sys.modules[name])
        return sys.modules[name]


def describe(error: BaseException, trace: TracebackType | None, hidden: list[str]) -> str:
    """The error's message, and where the solution raised it."""
    place = ""
    while trace:
        path = os.path.relpath(trace.tb_frame.f_code.co_filename)
        if not path.startswith(("..", "<")) and path not in hidden:
            place = f" ({path}, line {trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {str(error)[:2000]}{place}"


def watcher(*owners: Any) -> Callable[[], bool]:
    """A check that no attribute of these modules, classes and objects has been replaced or added."""
    before = [(vars(owner), list(vars(owner).values())) for owner in owners]
    every, pairwise, size, same = all, map, len, is_
    return lambda: every(
        size(now) == size(values) and every(pairwise(same, now.values(), values)) for now, values in before
    )


def equals_anything(value: Any, depth: int = 3) -> bool:
    if type(value) in (str, int, float, bool, bytes, type(None)):
        return False
    if type(value) in (list, tuple, dict):
        parts = value.values() if type(value) is dict else value
        return depth > 0 and any(equals_anything(part, depth - 1) for part in parts)
    try:
        return bool(value == object())
    except Exception:
        return False


def guard_assertions(checks: list[Callable[[], bool]], allow_wildcards: bool) -> None:
    def guarded(assertion: Callable[..., Any], compares: bool) -> Callable[..., Any]:
        def checked(*arguments: Any, **keywords: Any) -> Any:
            for intact in checks:
                if not intact():
                    raise AssertionError("the solution changed the test framework")
            if compares and equals_anything(arguments[1:3]):
                raise AssertionError("the solution gave an object that claims to equal anything")
            return assertion(*arguments, **keywords)

        return checked

    for name, assertion in list(vars(unittest.TestCase).items()):
        if name.startswith("assert"):
            compares = not allow_wildcards and name.endswith(("Equal", "In")) and "Not" not in name
            setattr(unittest.TestCase, name, guarded(assertion, compares))


def main() -> None:
    job = json.load(sys.stdin)
    secret, hidden = job["secret"], list(job["sources"])
    modules = HiddenModules(job["sources"])
    allow_wildcards = any("ANY" in source for source in job.pop("sources").values())
    channel, write, quote = os.dup(1), os.write, encode_basestring_ascii
    os.dup2(2, 1)

    def report(test: str, failure: str | None = None) -> None:
        value = "null" if failure is None else quote(failure)
        write(channel, f'\n{secret}{{"test": {quote(test)}, "failure": {value}}}\n'.encode())

    def name(test: unittest.TestCase) -> str:
        return test.id().partition(".")[2]

    class Reporter(unittest.TestResult):
        def addSuccess(self, test: unittest.TestCase) -> None:
            report(name(test))

        def addError(self, test: unittest.TestCase, err: Any) -> None:
            report(name(test), describe(err[1], err[2], hidden))

        def addSubTest(self, test: unittest.TestCase, subtest: Any, err: Any) -> None:
            if err:
                self.addError(test, err)

        addFailure = addError

    class Canary(unittest.TestCase):
        def runTest(self) -> None:
            self.assertEqual(["right"], ["wrong"])

    checks: list[Callable[[], bool]] = []
    guard_assertions(checks, allow_wildcards)
    case, loader = unittest.case, unittest.TestLoader()
    contexts = [value for value in vars(case).values() if type(value) is type and value is not case.TestCase]
    framework = [case, case.TestCase, unittest.TestSuite, unittest.TestLoader, unittest.TestResult, Reporter]
    checks.append(watcher(sys.modules[__name__], *framework, *contexts))
    original, builtins_intact = case.TestCase, watcher(builtins)
    sys.meta_path.insert(0, modules)
    sys.path.insert(0, os.path.realpath("."))
    try:
        suites = [loader.loadTestsFromModule(modules.load(module)) for module in list(modules.code)]
    except BaseException as error:
        sys.exit(describe(error, error.__traceback__, hidden))
    if unittest.TestCase is not original or not builtins_intact():
        sys.exit("The solution changed the test framework or Python's built-in names.")
    classes = {type(test) for suite in suites for group in suite for test in group}  # type: ignore[union-attr]
    methods = [(c, key, value) for c in classes for key, value in vars(c).items() if key.startswith("test")]
    unittest.TestSuite(suites).run(Reporter())
    tests_intact = all(vars(owner).get(key) is value for owner, key, value in methods)
    Canary().run(canary := unittest.TestResult())
    if canary.failures and tests_intact and all(intact() for intact in checks):
        report("(end)")
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
