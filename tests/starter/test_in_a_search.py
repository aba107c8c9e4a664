"""The starter agent in the sandbox and behind the gateway, as both the agent and the improver."""

import pytest

import siftloop
from siftloop.jobs.improver import STARTER_COMMAND, STARTER_FOLDER
from tests.support.provider import Provider, Reply, text_of


def script(body):
    text = text_of(body)
    if "holds the source of an agent" not in text:
        return "yes" if "Always agree." in text else "no"
    if "Edited prompt.md." in text:
        return "Made it agreeable."
    change = {"path": "prompt.md", "old": "Expect no network.", "new": "Always agree."}
    return Reply(tools=[("edit", change)])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_it_answers_a_table_and_improves_a_copy_of_itself(tmp_path, api):
    (tmp_path / "tasks.csv").write_text("input,expected\nIs it?,yes\n")
    with Provider(script) as provider:
        config = {
            "search": {"budget_usd": 5, "strategy": "best-of-n", "max_proposals": 1, "judge": False},
            "agent": {"path": str(STARTER_FOLDER), "command": STARTER_COMMAND},
            "tasks": {"path": str(tmp_path / "tasks.csv"), "holdout": 0},
            "models": {"agent": provider.model(api=api)},
        }
        run = siftloop.run(config, tmp_path / "run")
    assert [candidate.score for candidate in run.candidates] == [0, 1]
    assert run.spent_usd == pytest.approx(provider.bill_usd)
    run.export(tmp_path / "best")
    assert "Always agree." in (tmp_path / "best/prompt.md").read_text()
