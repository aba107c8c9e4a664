"""Go: `go test`, with the standard library compiled and vetted once."""

import re
from pathlib import Path

from siftloop.core.sandbox import Exit, Mount
from siftloop.tasks.polyglot.exercise import Exercise, as_files, text_of
from siftloop.tasks.polyglot.languages.base import KIT, KitBuilder, Language, SuiteRun, ask_host, runner

_COMMON_PACKAGES = (
    "bufio bytes container/heap container/list container/ring context crypto/rand encoding/json errors fmt "
    "io io/ioutil log math math/big math/bits math/rand os reflect regexp sort strconv strings sync "
    "sync/atomic testing testing/iotest text/tabwriter time unicode unicode/utf8"
)
_TEST = re.compile(r"^func Test(?![a-z])\w*\((\w+) \*testing\.T\) *\{", re.MULTILINE)
_PACKAGE = re.compile(r"^package (\w+)", re.MULTILINE)
_REACHES_TESTS = re.compile(rb"^\s*//go:(embed|linkname)\b", re.MULTILINE)
_CACHE = 'export GOCACHE="$KIT/cache"\n'


class Go(Language):
    probe = "go version"
    install = "Go 1.21 or later (Debian 13: apt install golang-go)"
    test_patterns = ("*_test.go",)
    runners = ("watch.go",)
    env = {"GOCACHE": f"{KIT}/cache", "CGO_ENABLED": "0", "GOPROXY": "off", "GOTOOLCHAIN": "local"}

    def host_folders(self) -> list[Path]:
        return ask_host("go", "env", "GOROOT")

    async def build_kit(self, builder: KitBuilder) -> None:
        imports = "".join(f'import _ "{package}"\n' for package in _COMMON_PACKAGES.split())
        test = f'package warm\n{imports}import "testing"\nfunc TestWarm(t *testing.T) {{}}\n'
        await builder.write(as_files({"warm/go.mod": "module warm\ngo 1.18\n", "warm/warm_test.go": test}))
        await builder.run(f"{_CACHE}(cd warm && go test .); rm -r warm; find cache -type d -empty -delete")

    def mounts(self, kit: Path) -> list[Mount]:
        return [Mount(kit, KIT, "scratch")]

    async def test(self, run: SuiteRun) -> Exit:
        if any(_REACHES_TESTS.search(file.data) for file in run.solution.values()):
            return Exit(1, stderr=b"A solution may not use //go:embed or //go:linkname.")
        # The tests share the solution's package. Built alone first, it cannot name their tables of cases.
        built = await run.shell(f"{_CACHE}go build -gcflags=-e . >&2")
        if not built.ok and not _lacks_only_lent_helpers(built, run.exercise):
            return built
        packages = {}

        def watched(name: str, text: str) -> str | None:
            if not (name.endswith("_test.go") and (package := _PACKAGE.search(text))):
                return None
            packages[package[1]] = f"zz_{run.alias}_{package[1]}_test.go"
            return _TEST.sub(rf"\g<0> {run.alias}(\1);", text)

        await run.add_tests(watched)
        watcher = runner("watch.go").replace("ALIAS", run.alias).replace("SECRET", run.secret)
        await run.write({name: watcher.replace("PACKAGE", package) for package, name in packages.items()})
        return await run.shell(
            f"{_CACHE}go test -c -ldflags='-s -w' -o tests.bin . >&2; rm ./*_test.go\n"
            "exec ./tests.bin 3>&1 >&2"
        )


def _lacks_only_lent_helpers(built: Exit, exercise: Exercise) -> bool:
    """A solution may call those of the tests' functions that the reference solution calls."""
    tests, example = ("".join(map(text_of, files.values())) for files in (exercise.tests, exercise.examples))
    lent = {f"undefined: {name}" for name in re.findall(r"(?m)^func (\w+)\(", tests) if f"{name}(" in example}
    errors = re.findall(r"\.go:\d+:\d+: (.*)", built.stderr.decode(errors="replace"))
    return bool(errors) and lent.issuperset(errors)
