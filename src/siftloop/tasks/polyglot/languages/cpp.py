"""C++: g++ with the exercises' own flags, and Catch2 compiled once."""

import re
from functools import cache

from siftloop.core.sandbox import Exit, File, Files
from siftloop.tasks.polyglot.exercise import as_files, text_of
from siftloop.tasks.polyglot.languages.base import KitBuilder, Language, SuiteRun, runner

_CATCH = "test/catch.hpp"
_COMPILE = (
    "g++ -std=c++17 -Wall -Wextra -Wpedantic -Werror -pthread -pipe -DEXERCISM_RUN_ALL_TESTS "
    "-fno-diagnostics-show-caret -ftrack-macro-expansion=0 -fmax-errors=10"
)
_BUILD_KIT = f"""
echo '#include "{_CATCH}"' >framework.hpp
{_COMPILE} -x c++-header framework.hpp
g++ -std=c++17 -pthread -c catch_main.cpp; rm catch_main.cpp
for flag in -fuse-ld=gold -ltbb; do
  if echo 'int main() {{}}' | g++ -x c++ - $flag -o /dev/null 2>/dev/null; then echo $flag; fi
done >link-flags
"""
_BUILD = f"""
for source; do {_COMPILE} -x c++ -c "$source" -o "$(echo "$source" | tr / _).o" >&2; done
"""
# Catch2 turns that warning off with a pragma, which a precompiled header forgets.
_TEST_ALL = f"""
{_COMPILE} -Wno-parentheses -include "$KIT/framework.hpp" -c "$@" >&2; rm "$@"
g++ -s -pthread "$KIT/catch_main.o" ./*.o $(cat "$KIT/link-flags") -o tests.bin >&2; rm ./*.o
exec ./tests.bin 3>&1 >&2
"""
_LOCAL_INCLUDE = re.compile(r'^#include "(?!test/catch|boost/).*', re.MULTILINE)
_CANARY = '\nTEST_CASE("(end)") { REQUIRE(1 + 1 == 3); }\n'


class Cpp(Language):
    probe = (
        "g++ --version\n"
        "echo '#include <boost/version.hpp>' | g++ -E -dM -x c++ - 2>/dev/null | grep BOOST_VERSION || true"
    )
    install = "g++ and Boost's headers (Debian: apt install g++ libboost-dev)"
    test_patterns = ("*_test.cpp",)
    runners = ("catch_main.cpp",)

    def framework(self, support: Files) -> Files:
        return {name: file for name, file in support.items() if name == _CATCH}

    async def build_kit(self, builder: KitBuilder) -> None:
        await builder.write(as_files({"catch_main.cpp": runner("catch_main.cpp")}))
        await builder.run(_BUILD_KIT)

    async def test(self, run: SuiteRun) -> Exit:
        sources = [name for name in run.solution if name.endswith(".cpp")]
        # The tests see Catch2 first, so a header that no source starts with is also checked on its own.
        first = {m[1] for n in sources if (m := re.search(r"#\s*include\s*(\S+)", text_of(run.solution[n])))}
        declared = [name for name in run.solution if name in run.exercise.stubs]
        headers = [name for name in declared if name not in sources and f'"{name}"' not in first]
        checks = {f"{run.alias}_{n}.cpp": f'#include "{name}"\n' for n, name in enumerate(headers)}
        await run.write(checks)
        if not (built := await run.shell(f"{_BUILD}rm -f {run.alias}_*", *sources, *checks)).ok:
            return built
        save, restore = _macro_guard(run.exercise.support[_CATCH])
        tests: dict[str, str] = {}
        for name, file in run.exercise.tests.items():
            if name.endswith(".cpp"):
                text = text_of(file).replace(f'#include "{_CATCH}"', "")
                guarded = _LOCAL_INCLUDE.sub(lambda line: f"{save}\n{line[0]}\n{restore}", text)
                # Under a name that the solution's header cannot include.
                tests[f"{run.alias}{len(tests)}.cpp"] = (
                    f'#line 1 "{name}"\n{guarded}{"" if tests else _CANARY}'
                )
        await run.add_tests(lambda name, _: "" if name.endswith(".cpp") else None)
        await run.write(tests)
        return await run.shell(_TEST_ALL, *tests, stdin=run.secret)


@cache
def _macro_guard(catch: File) -> tuple[str, str]:
    """Lines to put around an include, so that it cannot redefine Catch2's macros."""
    macros = sorted(set(re.findall(r"#\s*define ([A-Z]\w+)\(", text_of(catch))))
    save = "\n".join(f'#pragma push_macro("{macro}")' for macro in macros)
    return save, save.replace("push_macro", "pop_macro")
