"""The real OpenAI Agents SDK, installed as the agent's own dependency, against a scripted model."""

import json
import tomllib

import pytest

import siftloop
from tests.support import sdk_agent
from tests.support.project import cli, write
from tests.support.provider import KEY, Provider

pytestmark = pytest.mark.heavy


def test_a_package_with_a_table_of_messages_goes_from_init_to_a_verdict(tmp_path):
    write(tmp_path, sdk_agent.package(14))
    config, env = tmp_path / "siftloop.toml", {"OPENAI_API_KEY": KEY}
    with Provider(sdk_agent.model, key=KEY) as provider:
        said = cli("init", "--model", "local", "--base-url", provider.url, cwd=tmp_path, env=env).stdout
        assert "ORDERS_URL" in said and "To do" not in said
        assert tomllib.loads(config.read_text())["agent"] == {"path": ".", "entry": "support.agent:answer"}
        config.write_text(config.read_text().replace("max_proposals = 20", "max_proposals = 1"))
        done = cli("run", "--json", cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    verdict = json.loads(done.stdout)["verdict"]
    assert (verdict["outcome"], verdict["before_score"], verdict["after_score"]) == ("better", 0, 1)
    assert "blocked" not in done.stderr and "refused" not in done.stderr


def test_an_agent_object_needs_no_function(tmp_path):
    write(tmp_path, sdk_agent.package(1) | {"src/support/prompt.md": sdk_agent.RULE})
    with Provider(sdk_agent.model) as provider:
        config = {
            "agent": {"path": str(tmp_path), "entry": "support.agent:agent"},
            "tasks": {"path": str(tmp_path / "evals/support.jsonl"), "columns": {"input": "messages"}},
            "models": {"agent": provider.model()},
            "search": {"budget_usd": 1},
        }
        assert siftloop.evaluate(config).score == 1
