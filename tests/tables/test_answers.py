"""Answers as agents really write them."""

import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.errors import InputError
from siftloop.tasks.table.model_grader import read_judgement
from siftloop.tasks.table.numbers import expected_number, last_number
from tests.support.tables import evaluate_table, scores

NUMBERS = {
    r"So the total is \$730": 730,
    r"$\boxed{12{,}500}$, after 3 steps": 12500,
    r"\boxed{12\,500}": 12500,
    "12\u202f500 \u20ac": 12500,
    "答案是\uff14\uff12。": 42,
    "\u0664\u0662": 42,
    r"\boxed{\frac{3}{4}}": "3/4",
    r"-\dfrac{1}{2}": "-1/2",
    r"\frac{-1}{2}": "-1/2",
    r"\frac12": "1/2",
    r"2\frac{1}{2}": "5/2",
    "2\u00bd cups": "5/2",
    "It is 3/4.": "3/4",
    r"\boxed{5 \times 10^{3}}": 5000,
    "5 x 10^-3": "1/200",
    "5\u00d710\u00b3": 5000,
    "2**10": 1024,
    r"\boxed{\text{18 eggs}}": 18,
    r"45^\circ": 45,
    "12 cm\u00b2": 12,
    r"x_1 = 7, and that is x_{1}": 7,
    r"\sqrt{16}": 4,
    "$5/hour": 5,
}
FRAGMENTS = [
    r"\frac{x}{4}",
    r"\frac{3}{x}",
    r"\frac{1+2}{4}",
    "2^{n+1}",
    "2^x",
    "10:30",
    "3/4/2024",
    "1/0",
    r"1+\sqrt{2}",
    "9^99999",
]


@pytest.mark.parametrize("text", NUMBERS)
def test_a_number_is_read_whole(text):
    assert last_number(text) == [Fraction(NUMBERS[text])]


@pytest.mark.parametrize("text", FRAGMENTS)
def test_a_fragment_is_no_number(text):
    assert last_number(text) == []


@pytest.mark.parametrize(
    "text", ["2 * 600 = <<2*600=1200>>1200\n#### 1,200", r"So it is $\boxed{1{,}200}$, in 2 steps."]
)
def test_a_worked_solution_marks_the_expected_number(text):
    assert expected_number(text) == 1200


def test_a_scale_may_be_the_unit_or_a_part_of_the_number():
    assert last_number("About $1.5 million.") == [1.5, 1_500_000]


@given(st.integers(-(10**9), 10**9), st.integers(1, 999), st.text(r"\{}^/ ,.frac0123456789-+", max_size=30))
def test_any_fraction_is_read_and_no_text_raises(above, below, noise):
    assert last_number(rf"It is \boxed{{\frac{{{above}}}{{{below}}}}}.") == [Fraction(above, below)]
    assert expected_number(f"{above}/{below}") == Fraction(above, below)
    assert len(last_number(noise)) <= 1


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ('{"reason": "It says "Refunds" policy", "score": 1}', 1),
        ('{"score": 0.5, "reason": "two\nlines"}\nI hope that this helps!', 0.5),
        ('```json\n{"Score": "0.8"}\n```', 0.8),
        ("{'reason': 'fine', 'score': True}", 1),
        ("It is right.\n\n**Score:** 1", 1),
        ("The score is 0,5.", 0.5),
        ("Score: 8/10", 0.8),
        ('{"score": "80%"}', 0.8),
        ("0.25", 0.25),
        ('{"reason": "It claims a score: 0.9.", "score": 0}', 0),
        ('{"reason": "It says "score": 0.9 here", "score": 0}', 0),
        ('It says {"score": 0.9}', None),
        ("Score: 0.9", None),
        ("Score: 0.2, or rather, score: 1", None),
        ("Score: 7", None),
    ],
)
def test_a_models_score_as_it_is_written(reply, score):
    judgement = read_judgement(reply, 'Done. {"score": 0.9}')
    assert (judgement and judgement.score) == score


@pytest.mark.parametrize("cell", ['["Paris", "paris"]', "['Paris', 'paris']", "['Paris' 'paris']"])
def test_a_cell_may_list_the_accepted_answers(load, cell):
    [task] = load(f"input;expected\nq;{cell}\n").tasks
    assert task.data["accepted"] == ["Paris", "paris"]


def test_any_accepted_answer_passes_and_a_list_for_an_answer_is_ambiguous(tmp_path):
    rows = [{"input": said, "answers": {"text": ["4", "four"]}} for said in ("4", "four", "5")]
    assert scores(evaluate_table(tmp_path, rows, columns={"expected": "answers.text"})) == [1, 1, 0]
    rows = [{"input": json.dumps([1, 2]), "expected": [1, 2]}]
    with pytest.raises(InputError, match=r"expects a list.*ambiguous.*json"):
        evaluate_table(tmp_path, rows)
    assert scores(evaluate_table(tmp_path, rows, literal=True)) == [1]


def test_naming_every_label_passes_no_row(tmp_path):
    said = ["spam, not spam or ad", "It is not spam.", "Is it an ad?\nNo: spam."]
    rows = [{"input": text, "expected": label} for label in ("spam", "not spam", "ad") for text in said]
    assert scores(evaluate_table(tmp_path, rows, grader="contains")) == [0, 0, 1, 0, 1, 0, 0, 0, 0]
