from siftloop.core.endings import Ending
from siftloop.core.failures import GradedTrial, digest_failures, render_failures
from siftloop.core.trace import Trace


def answered(*pairs):
    return [
        GradedTrial(f"t{n}", float(expected == answer), answer=answer, expected=expected)
        for n, (expected, answer) in enumerate(pairs)
    ]


def counts(trials, grouping):
    return {group.name: (group.failed, group.of) for group in digest_failures(trials).by(grouping)}


def test_confused_labels_are_counted_apart_from_answers_in_the_wrong_form():
    trials = answered(
        *[("billing", "refund")] * 3,
        *[("refund", "refund"), ("refund", "It is Refund."), ("billing", ""), ("billing", "well " * 40)],
    )
    assert counts(trials, "label") == {
        'expected "billing", answered "refund"': (3, None),
        "gave the right label in another case or among other text": (1, None),
        "gave no answer": (1, None),
        "gave a long answer that is no label": (1, None),
    }
    assert render_failures(digest_failures(trials), most_groups=1, most_examples=2) == (
        "6 of 7 trials failed.\n"
        "By confused labels:\n"
        '- expected "billing", answered "refund": 3 (t0, t1, ...)\n'
        "- 3 more: 3"
    )


def test_free_answers_are_grouped_by_shape_only_where_shapes_recur():
    dates = [(f"2020-01-0{n}", "?") for n in range(3)]
    sums = [("1.50 EUR", "1.50 EUR"), ("2.75 USD", "2.75 USD"), ("3.10 GBP", "3")]
    assert counts(answered(*dates, *sums), "shape") == {"9999-99-99": (3, 3), "9.99 A": (1, 3)}
    prose = answered(*[("word " * n, "?") for n in range(1, 9)])
    assert not counts(prose, "shape") and not counts(prose, "label")


def test_errors_that_differ_in_numbers_and_paths_are_one_group():
    def crash(n, stderr):
        return GradedTrial(f"t{n}", 0, Ending.CRASHED, "It exited with status 1.").with_trace(
            Trace(stderr=stderr)
        )

    python = "Traceback:\n  raise OSError(x)\nOSError: [Errno {0}] no '/tmp/box-{0}/a.txt' at 0x7f{0}\n"
    node = "TypeError: x is undefined\n    at onError (/a.js:1:2)\n\nNode.js v20.1.0\n"
    trials = [crash(1, python.format(2)), crash(2, python.format(13)), crash(3, node), crash(4, "")]
    assert counts(trials, "error") == {
        "OSError: [Errno N] no 'PATH' at N": (2, None),
        "TypeError: x is undefined": (1, None),
        "It exited with status N.": (1, None),
    }
    assert counts(trials, "ending") == {"crashed": (4, None)}


def test_failed_tests_are_grouped_by_the_kind_of_error_that_the_grader_names():
    said = [
        "test_a: AssertionError: 'x' != 'y'",
        "test_b: AssertionError: 1 != 2",
        "SyntaxError: bad",
        "Wrong.",
    ]
    trials = [GradedTrial(f"t{n}", 0).with_trace(Trace(feedback=text)) for n, text in enumerate(said)]
    assert counts(trials, "error") == {
        "the grader reports AssertionError": (2, None),
        "the grader reports SyntaxError": (1, None),
    }


def test_slices_count_their_passes_too_and_nothing_is_said_without_a_failure():
    trials = [GradedTrial(f"t{n}", float(n > 1), slice="de" if n < 3 else "en") for n in range(5)]
    assert counts(trials, "slice") == {"de": (2, 3)}
    assert render_failures(digest_failures(trials[2:])) == ""
