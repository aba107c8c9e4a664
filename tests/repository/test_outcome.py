import pytest

from siftloop.core.sandbox import Exit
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
