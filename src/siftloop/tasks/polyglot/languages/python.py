"""Python: the standard library's unittest, in one process."""

import json
from pathlib import Path

from siftloop.core.sandbox import Exit, Mount
from siftloop.tasks.polyglot.exercise import text_of
from siftloop.tasks.polyglot.languages.base import Language, SuiteRun, runner


class Python(Language):
    probe = "python3 --version"
    install = "Python 3 (Debian: apt install python3)"
    test_patterns = ("*_test.py", "test_*.py")
    runners = ("run_unittest.py",)

    def mounts(self, kit: Path) -> list[Mount]:
        return []

    async def test(self, run: SuiteRun) -> Exit:
        tests = run.exercise.tests
        sources = {name: text_of(file) for name, file in tests.items() if name.endswith(".py")}
        if data := {name: file for name, file in tests.items() if name not in sources}:
            await run.box.put(run.box.workdir, data)
        job = json.dumps({"secret": run.secret, "sources": sources})
        return await run.exec("python3", "-IB", "-Xutf8", "-c", runner("run_unittest.py"), stdin=job)
