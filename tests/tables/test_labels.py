"""One row in six is fraud. The start catches all of it, with false alarms; its child always says "ok"."""

import pytest

import siftloop
from tests.support.project import make_project

START = "read n; if [ $((n % 6)) = 0 ] || [ $((n % 2)) = 1 ]; then echo fraud; else echo ok; fi"
TABLE = "id,input,expected\n" + "".join(f"t{n},{n},{'ok' if n % 6 else 'fraud'}\n" for n in range(48))


def project(folder, **tasks):
    files = {
        "tasks.csv": TABLE,
        "agent/main.sh": START,
        "improve.sh": "echo 'echo ok' > main.sh",
        "lazy/main.sh": "echo ok",
    }
    return make_project(folder, files=files, tasks=tasks, search={"strategy": "race", "max_proposals": 1})


def test_the_result_names_a_label_that_was_lost(tmp_path):
    verdict = siftloop.compare(project(tmp_path), before=tmp_path / "agent", after=tmp_path / "lazy").verdict
    assert verdict.worse_labels == {"fraud": {"before": 1, "after": 0}} and "'fraud'" in verdict.reason


@pytest.mark.parametrize(
    ("metric", "score"), [("balanced_accuracy", 0.7), ("macro_f1", (16 / 40 + 32 / 56) / 2)]
)
def test_a_label_metric_is_the_score(tmp_path, metric, score):
    assert siftloop.evaluate(project(tmp_path, metric=metric)).score == pytest.approx(score)


def test_under_it_the_search_keeps_the_agent_that_catches_the_rare_label(tmp_path):
    result = siftloop.run(project(tmp_path, metric="balanced_accuracy"), tmp_path / "run")
    assert result.verdict.outcome == "unchanged"
