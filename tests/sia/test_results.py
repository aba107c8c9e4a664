import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import File
from siftloop.sia.benchmark.results import NoScoreError, read_results
from siftloop.sia.benchmark.samples import Samples, count_answers, find_samples, without_repeats

FOUR = Samples(("1", "2", "3", "4"), "id")


@pytest.mark.parametrize(
    ("results", "name", "value"),
    [
        ({"metric_name": "f1", "metric_value": 0.7, "n_samples": 4}, "f1", 0.7),
        ({"metric_name": "accuracy", "metric_value": 1.0, "n_samples": 1}, "accuracy", 0.25),
        ({"total_questions": 4, "correct": 1, "missing": 3, "accuracy": 1.0}, "accuracy", 0.25),
        ({"accuracy": 0.75, "n_correct": 3, "n_total": 4, "per_class": {"a": 1}}, "accuracy", 0.75),
        ({"summary": {"total_questions": 2, "correct": 2, "accuracy": 100.0}}, "accuracy", 0.5),
        ({"summary": {"accuracy": 100}, "items": [{"id": 2, "status": "CORRECT"}]}, "accuracy", 0.25),
        (
            {"accuracy": 0.5, "details": [{"id": 1, "correct": False}, {"id": 1.0, "correct": True}]},
            "accuracy",
            0,
        ),
        ({"accuracy": 0.75, "details": [{"id": 3, "correct": False}]}, "accuracy", 0.75),
        ({"accuracy": "48.99%"}, "accuracy", 0.4899),
        ({"accuracy_percent": 0.5}, "accuracy", 0.005),
        ({"score": 3.5, "accuracy": 3.5, "error": None, "lower_is_better": False}, "score", 3.5),
        ({"rmse": 12.5, "n_samples": 4}, "rmse", 12.5),
        ({"error": 0.3}, "error", 0.3),
        ({"accuracy": 50}, "accuracy", 50),  # Divided by 100, it would lose to an unmarked 0.9%.
        ({"accuracy": 0.6, "correct": 3, "total": 4}, "accuracy", 0.6),
        ({"pass_rate": 1, "cases": [{"id": 1, "passed": True}]}, "pass_rate", 0.25),
        ({"mean_f1": 25, "per_question": [{"id": n, "f1": n / 10} for n in (1, 2, 3, 4)]}, "mean_f1", 25),
    ],
)
def test_every_shape_and_scale_is_read_over_all_samples(results, name, value):
    reading = read_results(results, FOUR)
    assert (reading.name, reading.value) == (name, pytest.approx(value))


@pytest.mark.parametrize(
    "results",
    [
        {"metric_name": "rmse", "metric_value": 0.0, "n_samples": 1},
        {"accuracy": 0.99, "n_correct": 99, "n_total": 100},
        {"score": 0, "error": "It did not compile."},
        {"accuracy": float("nan")},
        {"error": "No submission."},
        {"message": "No submission.", "n_samples": 0},
        {"mae": 0.1, "details": [{"id": 1, "abs_error": 0.1}]},
    ],
)
def test_a_figure_that_cannot_be_put_right_is_no_score(results):
    with pytest.raises(NoScoreError):
        read_results(results, FOUR)


def test_the_user_names_the_metric_where_it_is_not_clear():
    results = {"mse": 2.0, "scores": {"poisson": 0.3}, "seconds": 9}
    with pytest.raises(GradingError, match=r"tasks\.metric"):
        read_results(results)
    with pytest.raises(GradingError, match="Did you mean 'mse'"):
        read_results(results, metric="msee")
    assert read_results(results, metric="scores.poisson").value == 0.3
    assert read_results(results, metric="mse").lower_is_better


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1))
def test_only_the_first_answer_to_a_real_sample_counts(answers):
    rows = [{"question_id": id, "is_correct": right} for id, right in [(1, False), *answers]]
    first = dict(reversed([(1, False), *answers]))
    own = sum(row["is_correct"] for row in rows) / len(rows)
    reading = read_results({"accuracy": own, "details": rows}, FOUR)
    assert reading.value == sum(first.get(id, False) for id in (1, 2, 3, 4)) / 4


@given(st.sampled_from(["a.csv", "a.json", "a.jsonl"]), st.binary() | st.text().map(str.encode))
def test_a_file_with_no_repeats_passes_unchanged(name, data):
    assert without_repeats(name, data, FOUR) == data


def test_repeats_are_dropped_however_the_id_is_spelt():
    assert without_repeats("a.csv", b"id,label\n1,a\n01,b\n1.0,c\n2,d\n", FOUR).split() == [
        b"id,label",
        b"1,a",
        b"2,d",
    ]
    assert json.loads(without_repeats("a.json", b'[{"id": 1}, {"id": "1"}]', FOUR)) == [{"id": 1}]
    nested = without_repeats("a.json", b'{"by": "me", "answers": [{"id": 1}, {"id": 1}]}', FOUR)
    assert json.loads(nested) == {"by": "me", "answers": [{"id": 1}]}


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"named.csv": b"id,y\n1,a\n2,\n3,0\n9,a\n"}, 2),
        ({"named.csv": b"id,y\n1,a\n", "all.json": b'{"1": 0, "2": 0, "3": 0, "4": 0}'}, 1),
        ({"part.jsonl": b'{"id": 1, "y": 0}', "all.json": b'{"y": {"1": 0, "2": 0, "3": null}}'}, 2),
        ({"named.csv": b"a\nb\nc\nd\n", "classes.json": b'{"1": "a"}'}, None),
    ],
)
def test_answers_are_counted_in_the_file_that_the_evaluator_reads(files, count):
    assert count_answers({name: File(data) for name, data in files.items()}, FOUR, ["named.csv"]) == count


@pytest.mark.parametrize(
    ("name", "text"),
    [("y.csv", "id;y\na;1,5\nb;2\n"), ("y.CSV", "id,y\na,1\n  \nb,2\n"), ("y.csv", "file\ty\na\t1\nb\t1\n")],
)
def test_labels_and_submissions_are_read_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    samples = find_samples(tmp_path, {name})
    assert samples.ids == ("a", "b")
    header, row = text.splitlines()[:2]
    assert without_repeats(name, f"{header}\n{row}\n{row}".encode(), samples).decode().split("\r\n")[:-1] == [
        header,
        row,
    ]


def test_samples_come_from_the_file_that_the_evaluator_names(tmp_path):
    (tmp_path / "labels.csv").write_bytes(b"\xef\xbb\xbfPassengerId,label\r\n7_1,a\r\n8_1,b\r\n")
    (tmp_path / "other.json").write_text('{"a": 1, "b": 2, "c": 3}')
    assert find_samples(tmp_path, {"labels.csv"}) == (("7_1", "8_1"), "PassengerId")
    assert find_samples(tmp_path, set()) is None
