import pytest

from siftloop.core.sandbox import Exit, File
from siftloop.tasks.repository.outcome import PassRule, SuiteResult

BEFORE = SuiteResult(Exit(1), 1.0, {"t::old": "passed", "t::new": "failed"})
FIXED = SuiteResult(Exit(0), 1.0, {"t::old": "passed", "t::new": "passed"})


@pytest.mark.parametrize(
    "rule",
    [PassRule.from_fix(BEFORE, [FIXED]), PassRule.without_fix(BEFORE, may_skip=True)],
    ids=["with a fix", "without"],
)
def test_every_known_test_must_be_reported_as_passed(rule):
    assert rule.is_met(FIXED)
    for tests in ({}, {"t::old": "passed"}, {"t::old": "passed", "t::new": "skipped"}, BEFORE.tests):
        assert not rule.is_met(SuiteResult(Exit(0), 1.0, tests))
    assert not rule.is_met(SuiteResult(Exit(1), 1.0, FIXED.tests))


def test_feedback_names_only_real_tests_and_built_in_errors():
    hidden = {"t.py": File(b"def test_sum():\n    assert answer() == 42\n")}
    output = b"FAIL: test_is_42\nFAIL: test_sum\nIs42Error\nE   KeyError: 42\nIs42Exception\n"
    assert PassRule().explain(SuiteResult(Exit(42, output), 1.0, {}), hidden) == (
        "The tests failed. Failed: test_sum. Errors raised: KeyError."
    )
    report = dict.fromkeys(["t::adds up[42]", "is42::test_sum[42]", "t::is_42"], "failed")
    report |= {f"t::made_up_{n}": "passed" for n in range(41)} | {"t::old": "passed"}
    rule = PassRule(passing=frozenset({"t::old", "t::adds up[42]"}))
    assert rule.explain(SuiteResult(Exit(1), 1.0, report), hidden) == (
        "The tests failed. 1 of 2 passed. Failed: t::adds up, test_sum."
    )
