from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.labels import RunningLabelScore, label_scores, worse_labels


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([*"abcd", None])), min_size=1))
def test_the_mean_of_the_scores_is_the_metric(answers):
    expected, given = zip(*answers, strict=True)
    hits = {label: answers.count((label, label)) for label in expected}
    recall = fmean(hits[label] / expected.count(label) for label in hits)
    f1 = fmean(2 * hits[label] / (expected.count(label) + given.count(label)) for label in hits)
    assert fmean(label_scores("balanced_accuracy", answers)) == pytest.approx(recall, abs=1e-9)
    assert fmean(label_scores("macro_f1", answers)) == pytest.approx(f1, abs=1e-9)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1"])
@pytest.mark.parametrize("says", [lambda n: "ok", lambda n: "fraud" if n % 12 == 5 or n % 4 == 0 else "ok"])
def test_scores_given_one_by_one_come_close_to_it(metric, says):
    answers = [("fraud" if n % 12 == 5 else "ok", says(n)) for n in range(240)]
    running, scores = RunningLabelScore(metric, [label for label, _ in answers]), []
    for answer in answers:
        scores.append(running.score("c1", answer))
        running.count("c1", answer[1])
    assert fmean(scores) == pytest.approx(fmean(label_scores(metric, answers)), abs=0.03)


def test_only_a_label_that_clearly_fell_is_named():
    rows = [("lost", 1, 0)] * 3 + [("fell", 1, 0)] * 6 + [("fell", 1, 1)] * 2
    rows += [("luck", 1, 0)] * 5 + [("luck", 0, 1)] * 2 + [("rose", 0, 1)] * 9
    assert worse_labels(rows) == {"fell": {"before": 1, "after": 0.25}, "lost": {"before": 1, "after": 0}}
