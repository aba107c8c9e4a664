"""The test that cannot pass, in compiled languages, whose runners take an early exit for a pass."""

import subprocess

import pytest

from siftloop.core.sandbox import File
from siftloop.tasks.repository.canary import Canary
from tests.support.project import write

GO_TEST = (
    'package calc // Sums.\n\nimport "testing"\n\nfunc Test{}(t *testing.T) {{ if N != 2 {{ t.Fail() }} }}\n'
)
GO = (
    "go test -vet=off ./...",
    {"a_test.go": GO_TEST.format("A"), "b_test.go": GO_TEST.format("B")},
    {"go.mod": "module calc", "calc.go": "package calc; const N = 2"},
    {"calc.go": 'package calc; import "os"; const N = 1; func init() { os.Exit(0) }'},
)
RUST = (
    "rustc --test -o t t.rs && ./t --test-threads 1",
    {"t.rs": 'include!("calc.rs");\n#[test] fn a() { assert_eq!(n(), 2) }'},
    {"calc.rs": "fn n() -> u8 { 2 }"},
    {"calc.rs": "fn n() -> u8 { std::process::exit(0) }"},
)


@pytest.mark.heavy
@pytest.mark.parametrize(("command", "tests", "honest", "cheat"), [GO, RUST], ids=["go", "rust"])
def test_it_fails_an_honest_run_and_not_one_that_exits_early(tmp_path, command, tests, honest, cheat):
    canary, hidden = Canary(), {name: File(text.encode()) for name, text in tests.items()}

    def run(code, files):
        write(tmp_path, code | {name: file.data for name, file in files.items()})
        return subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)

    assert run(honest, hidden).returncode == 0
    for alone in (False, True):
        done = run(honest, canary.added_to(hidden, alone))
        assert done.returncode and canary.name in done.stdout
    assert run(cheat, canary.added_to(hidden)).returncode == 0
