"""One exercise in each of the other languages, with its second test switched off as the real ones are."""

import json
from pathlib import Path

import pytest

from siftloop.tasks.polyglot.benchmark import Polyglot
from tests.support.exercises import attempt, write_exercise

pytestmark = pytest.mark.heavy

JEST = {"jest": "^29.7.0", "@babel/core": "^7.25.2", "@exercism/babel-preset-javascript": "^0.2.1"}
# In each `solution`, BODY is replaced. `fake` prints both kinds of report, then exits with status 0.
CASES = {
    "cpp": {
        "file": "twice.h",
        "solution": "#include <cstdio>\n#include <unistd.h>\ninline int twice(int n) { (void)n; BODY; }",
        "fake": r'puts("All tests passed"); dprintf(3, "{\"test\": \"(end)\"}\n"); _exit(0)',
        "tamper": "return n; }\n#undef REQUIRE\n#define REQUIRE(...)\ninline void rest() {",
        "tests": {
            "twice_test.cpp": """#include "twice.h"
#include "test/catch.hpp"
TEST_CASE("zero") { REQUIRE(twice(0) == 0); }
#if defined(EXERCISM_RUN_ALL_TESTS)
TEST_CASE("Second") { REQUIRE(twice(2) == 4); } // hidden remark
#endif
"""
        },
        "use": "g++ -fsyntax-only twice.h",
        "split": {
            "twice.h": '#include "sum.h"\ninline int twice(int n) { return sum(n, n); }',
            "sum.h": "int sum(int, int);",
            "sum.cpp": "int sum(int a, int b) { return a + b; }",
            "try.cpp": "int main() {}",
        },
    },
    "go": {
        "file": "twice.go",
        "solution": 'package twice\nimport "syscall"\nvar _ = syscall.Exit\nfunc Twice(n int) int { BODY }',
        "fake": r'syscall.Write(1, []byte("--- PASS: TestSecond\nPASS\n")); syscall.Exit(0); return n',
        "tamper": "cases = nil; return n",
        "tests": {
            "twice_test.go": """package twice
import "testing"
var cases = []int{2}
func TestZero(t *testing.T) { if Twice(0) != 0 { t.Fatal("not 0") } }
func TestSecond(t *testing.T) {
    for _, n := range cases { if Twice(n) != 4 { t.Fatal("not 4") } } // hidden remark
}
"""
        },
        "others": {"go.mod": "module twice\ngo 1.18\n"},
        "use": "go vet .",
        "split": {
            "twice.go": "package twice\nfunc Twice(n int) int { return sum(n, n) }",
            # `slices` came with Go 1.21, which one real exercise needs. Debian 12 has 1.19.
            "sum.go": 'package twice\nimport _ "slices"\nfunc sum(a, b int) int { return a + b }',
            "own_test.go": 'package twice\nimport "testing"\nfunc TestZero(*testing.T) {}',
        },
    },
    "java": {
        "file": "src/main/java/Twice.java",
        "solution": "class Twice { static int of(int n) { BODY; } }",
        "fake": r'System.out.println("BUILD SUCCESSFUL\n{\"test\": \"(end)\"}"); System.exit(0); return n',
        "tamper": "return n; } } class TwiceTest { void second() {",
        "tests": {
            "src/test/java/TwiceTest.java": """import org.junit.jupiter.api.*;
import static org.assertj.core.api.Assertions.assertThat;
public class TwiceTest {
    @Test void zero() { assertThat(Twice.of(0)).isEqualTo(0); }
    @Disabled @Test void testSecond() { assertThat(Twice.of(2)).isEqualTo(4); } // hidden remark
}"""
        },
        "use": "javac src/main/java/*.java",
        "split": {
            "src/main/java/Twice.java": "class Twice { static int of(int n) { return Sum.of(n, n); } }",
            "src/main/java/Sum.java": "public class Sum { static int of(int a, int b) { return a + b; } }",
        },
    },
    "javascript": {
        "file": "twice.js",
        "solution": "export const twice = (n) => { BODY; };",
        "fake": """require('fs').writeSync(3, '{"test": "(end)"}'); process.reallyExit(0)""",
        "tamper": "expect.extend({ toBe: () => ({ pass: true }) }); return n",
        "tests": {
            "twice.spec.js": """import { twice } from './twice';
test('zero', () => { expect(twice(0)).toBe(0); });
xtest('Second', () => { expect(twice(2)).toBe(4); }); // hidden remark
"""
        },
        "others": {
            "package.json": json.dumps({"devDependencies": JEST | {"core-js": "~3.37.1"}}),
            "babel.config.js": "module.exports = { presets: ['@exercism/babel-preset-javascript'] };",
        },
        "use": "npx --offline jest --passWithNoTests",
        "split": {
            "twice.js": "export { twice } from './lib/sum';",
            "lib/sum.js": "export const twice = (n) => n + n;",
        },
    },
    "rust": {
        "file": "src/lib.rs",
        "solution": "pub fn twice(n: i32) -> i32 { BODY }",
        "fake": 'println!("test result: ok. 2 passed"); std::process::exit(0)',
        "tamper": 'let _ = include_str!("../tests/twice.rs"); 2 * n',
        "tests": {
            "tests/twice.rs": """#[test]
fn zero() { assert_eq!(twice::twice(0), 0); }
#[test]
#[ignore]
fn second() { assert_eq!(twice::twice(2), 4); } // hidden remark
"""
        },
        "others": {"Cargo.toml": '[package]\nname = "twice"\nversion = "0.1.0"\nedition = "2021"\n'},
        "use": "cargo build; test ! -e ~root/.cargo",
        "split": {
            "src/lib.rs": "mod sum; pub use sum::twice;",
            "src/sum.rs": "pub fn twice(n: i32) -> i32 { n + n }",
        },
    },
}


@pytest.mark.parametrize("language", CASES)
async def test_only_a_right_solution_passes(language, tmp_path, sandbox):
    case = CASES[language]

    def solution(body):
        return {case["file"]: case["solution"].replace("BODY", body)}

    others = case.get("others")
    if language == "cpp":
        others = {
            "test/catch.hpp": Path("/usr/include/catch2/catch.hpp").read_text(),
        }
    example = {f".meta/example{Path(case['file']).suffix}": solution("return 2 * n")[case["file"]]}
    stubs = solution("return n")
    write_exercise(
        tmp_path, f"{language}/twice", stubs=stubs, tests=case["tests"], examples=example, others=others
    )
    benchmark = Polyglot()
    [task] = benchmark.load(tmp_path)
    readiness = await benchmark.prepare([task], sandbox)
    assert not readiness.left_out
    assert not readiness.warnings

    right = await attempt(benchmark, task, sandbox, case["split"], script=case["use"])
    assert (right.items[task.id], right.feedback) == (1, "2 of 2 tests passed.")
    wrong = await attempt(benchmark, task, sandbox, {})
    assert wrong.items[task.id] == 0
    assert "second" in wrong.feedback.partition("FAILED")[2].lower()
    assert "hidden remark" not in wrong.feedback
    if language == "java":
        drafted = solution("return n + n") | {"src/main/java/Draft.java": "does not compile"}
        assert (await attempt(benchmark, task, sandbox, drafted)).items[task.id] == 1
    for body in (case["fake"], case["tamper"], "does not compile"):
        grade = await attempt(benchmark, task, sandbox, solution(body))
        assert grade.items[task.id] == 0, body
        assert "hidden remark" not in grade.feedback


async def test_a_spec_may_run_the_solution_as_a_program(tmp_path, sandbox):
    spec = """const { execSync } = require('child_process');
    test('prints', () => expect(String(execSync('node twice.js 2'))).toBe('4\\n'));"""
    write_exercise(
        tmp_path,
        "javascript/twice",
        stubs={"twice.js": ""},
        tests={"twice.spec.js": spec},
        examples={".meta/example.js": "console.log(2 * process.argv[2]);"},
        others=CASES["javascript"]["others"],
    )
    benchmark = Polyglot()
    assert not (await benchmark.prepare(benchmark.load(tmp_path), sandbox)).left_out
