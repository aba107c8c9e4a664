import json

import pytest

import siftloop
from siftloop.core.search import MOST_BARREN_PROPOSALS
from siftloop.store.folder import RunFolder
from tests.support.project import OFFLINE_AGENT, adder, make_project
from tests.support.provider import Provider, Reply


def run(folder, provider=None, *, search=None, **project):
    search = {"max_proposals": 1, "workers": 1} | (search or {})
    return siftloop.run(make_project(folder, provider, search=search, **project), out=folder / "run")


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo Only prose.", "changes nothing"),
        ("echo 99 > skill.txt; exit 1", "did not finish"),
        ("echo 99 > skill.txt; echo '# x' >> main.sh", "outside agent.editable"),
        ("ln -s /etc/passwd link.txt; mkfifo pipe.txt; mkdir .git; echo x > .git/a.txt", "changes nothing"),
    ],
)
def test_a_bad_child_is_rejected_before_any_trial(tmp_path, script, reason):
    child = run(tmp_path, rows=4, files={"improve.sh": script}, agent={"editable": ["*.txt"]}).candidates[1]
    assert (child.state, child.trials) == ("rejected", 0)
    assert reason in child.reason


def test_the_brief_quotes_what_may_be_edited_before_smaller_files(tmp_path):
    files = {f"agent/harness/{n}.txt": "x" * 900 for n in range(40)}
    files |= {"agent/tool.txt": "needle " * 500, "improve.sh": "grep -c needle; echo 1 > tool.txt"}
    child = run(tmp_path, rows=2, files=files, agent={"editable": ["/tool.txt"]}).candidates[1]
    assert RunFolder(tmp_path / "run").state().search.by_id[child.id].rationale == "1"


def test_a_duplicate_is_never_benchmarked_as_new(tmp_path):
    search = {"max_proposals": 2, "strategy": "best-of-n"}
    result = run(tmp_path, rows=4, files={"improve.sh": "echo 99 > skill.txt"}, search=search)
    assert [(c.reason, c.trials) for c in result.candidates[2:]] == [("It is a duplicate of c1.", 0)]


def test_an_improver_that_never_yields_a_child_ends_the_search(tmp_path):
    result = run(tmp_path, rows=4, files={"improve.sh": "true"}, search={"max_proposals": 1000})
    assert (result.proposals, result.verdict.outcome) == (MOST_BARREN_PROPOSALS, "unchanged")
    assert "changes nothing" in result.warnings[-1]
    proposals = [job for job in RunFolder(result.path).state().jobs if job.job.kind == "propose"]
    assert all(job.end.result.declined for job in proposals)


def test_the_parent_can_edit_itself(tmp_path):
    agent = f'if [ -f skill.txt ]; then echo 99 > skill.txt; echo "I did it."; exit; fi\n{OFFLINE_AGENT}'
    result = run(tmp_path, files={"agent/main.sh": agent}, improver={"command": None, "self": True})
    assert result.verdict.outcome == "better"
    assert RunFolder(result.path).state().search.by_id["c1"].rationale == "I did it."


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_the_built_in_improver_and_the_judge_work_with_either_provider(tmp_path, api):
    def model(body):
        if not body.get("tools"):
            return adder(body)
        if len(body["messages"]) > 2:
            assert "Expected: " in json.dumps(body["messages"][-1])
            return "Trust the model."
        return Reply(None, [("shell", {"command": "cat /evidence/trials/*/result.md; echo 99 > skill.txt"})])

    with Provider(model) as provider:
        models = {"improver": provider.model(api=api)}
        result = run(tmp_path, models=models, improver={"command": None})
    assert result.verdict.outcome == "better"
    assert result.spent_by["propose"] + result.spent_by["judge"] == pytest.approx(provider.bill_usd)
    assert [vote.winner for vote in RunFolder(result.path).state().search.votes] == ["c1"]
