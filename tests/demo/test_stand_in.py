import json
import unittest
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from siftloop.core.sandbox import File
from siftloop.demo.stand_in import coder, improver, judge
from siftloop.demo.stand_in.edits import HUNCHES, REMEDIES
from siftloop.demo.stand_in.server import serving
from siftloop.demo.tasks import exercises
from siftloop.jobs.judge import read_vote, show_pair
from tests.demo.edited import PLAIN, edited

EDITS = (*REMEDIES, *HUNCHES)


def user(text):
    return {"role": "user", "content": text}


def failed_cases(exercise, code):
    names = {}
    exec(code + exercise.tests().replace(f"from {exercise.function} import {exercise.function}", ""), names)
    [tests] = [value for name, value in names.items() if name.endswith("Test")]
    result = unittest.defaultTestLoader.loadTestsFromTestCase(tests).run(unittest.TestResult())
    assert result.testsRun == 3
    return {test.id()[-1] for test, _ in result.failures + result.errors}


def test_every_task_needs_its_rule_and_the_stubs_example_does_not_give_it_away():
    assert len(exercises()) == 48
    for exercise in exercises():
        assert failed_cases(exercise, exercise.code()) == set(), exercise.name
        assert "1" in failed_cases(exercise, exercise.stub()), exercise.name
        missed = failed_cases(exercise, exercise.code(with_rule=False))
        assert missed and "1" not in missed, exercise.name


def test_the_coder_honours_only_what_it_was_sent():
    exercise = next(each for each in exercises() if each.habit is None)
    assert exercise.code() in coder.reply([user(exercise.rule + exercise.stub())])["content"]
    assert exercise.code() not in coder.reply([user(exercise.about + exercise.stub())])["content"]
    assert "```" not in coder.reply([user("Write a compiler.")])["content"]


def test_any_two_edits_combine_and_are_recognised():
    for first in EDITS:
        assert not first.is_in("".join(PLAIN.values()))
        for version in first.versions:
            once = edited(PLAIN, first, version)
            for second in (edit for edit in EDITS if edit is not first):
                source = "".join(edited(once, second, second.versions[0]).values())
                assert [edit for edit in EDITS if edit.is_in(source)] == [
                    e for e in EDITS if e in (first, second)
                ]


def propose(files, evidence, brief="Improve it."):
    messages = [user(brief)]
    messages.append(improver.reply(messages))
    messages += [{"role": "tool", "content": text} for text in ("".join(files.values()), evidence)]
    return improver.reply(messages)


@pytest.mark.parametrize("remedy", REMEDIES, ids=lambda edit: edit.symptom[:20])
def test_the_improver_follows_the_evidence(remedy):
    assert propose(PLAIN, remedy.symptom)["content"] == remedy.rationale
    assert propose(PLAIN, "nothing telling")["content"] != remedy.rationale


def test_the_improver_also_makes_poor_and_empty_changes():
    replies = [propose(PLAIN, "", f"Brief {number}") for number in range(100)]
    assert {reply["content"] for reply in replies if "tool_calls" in reply} == {e.rationale for e in HUNCHES}
    assert any("tool_calls" not in reply for reply in replies)


def test_the_judge_is_usually_right_but_not_always():
    def shown(files):
        return {name: File(text.encode()) for name, text in files.items()}

    better = edited(PLAIN, REMEDIES[1], REMEDIES[1].versions[0])
    pair = show_pair(shown(PLAIN), shown(better))
    votes = [read_vote(judge.reply([user(f"Ask {n}"), user(pair)])["content"])[0] for n in range(100)]
    assert 65 < votes.count("B") < 95


def test_the_server_gives_one_reply_to_one_request_and_refuses_others():
    body = json.dumps({"model": "any", "messages": [user(exercises()[0].stub())]}).encode()
    with serving() as url:
        first, second = (json.load(urlopen(f"{url}/chat/completions", body)) for _ in range(2))
        with pytest.raises(HTTPError, match="400"):
            urlopen(f"{url}/chat/completions", b"{}")
    assert first == second and "```python" in first["choices"][0]["message"]["content"]
