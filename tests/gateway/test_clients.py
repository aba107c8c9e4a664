"""Real clients in the sandbox, through the gateway, for one turn with a tool call."""

import json

import pytest

import siftloop
from tests.support import clients
from tests.support.project import make_project
from tests.support.provider import KEY, Provider, Reply

pytestmark = pytest.mark.heavy

BIN = clients.HOME / "bin"
COMMAND = "echo $((6 * 7))00"
CODEX = """\
export CODEX_HOME=$(mktemp -d)
codex exec --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox -c model_provider=gateway \\
    -c "model_providers.gateway={name='gateway',base_url='$OPENAI_BASE_URL',env_key='OPENAI_API_KEY'}" \\
    -c web_search=disabled -c analytics.enabled=false -c check_for_update_on_startup=false \\
    -c features.plugins=false -c features.apps=false -
"""
CLAUDE_CODE = """\
export CLAUDE_CONFIG_DIR=$(mktemp -d) CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
claude -p --model "$SIFTLOOP_MODEL" --allowedTools Bash
"""
GEMINI_CLI = """\
export GEMINI_CLI_HOME=$(mktemp -d) GEMINI_CLI_TRUST_WORKSPACE=true
mkdir "$GEMINI_CLI_HOME/.gemini"
echo '{"security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": false}}' > "$GEMINI_CLI_HOME/.gemini/settings.json"
gemini -m "$SIFTLOOP_MODEL" --yolo -p "$(cat)"
"""
TOOL = '''\
import json, os, subprocess, sys
model, task = os.environ["SIFTLOOP_MODEL"], sys.stdin.read()

def shell(command: str) -> str:
    """Run a command."""
    return subprocess.getoutput(command)
'''
AGENTS_SDK = """\
from agents import Agent, Runner, function_tool, set_tracing_disabled
set_tracing_disabled(True)
print(Runner.run_sync(Agent(name="test", model=model, tools=[function_tool(shell)]), task).final_output)
"""
GOOGLE_GENAI = """\
from google import genai
client = genai.Client()
assert client.models.count_tokens(model=model, contents=task).total_tokens
assert client.models.embed_content(model=model, contents=task).embeddings
print(client.models.generate_content(model=model, contents=task, config={"tools": [shell]}).text)
"""
LITELLM = """\
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
import litellm
schema = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "shell", "parameters": schema}}]
messages, name = [{"role": "user", "content": task}], f"{os.environ['SIFTLOOP_API']}/{model}"
while (message := litellm.completion(name, messages, tools=tools).choices[0].message).tool_calls:
    call = message.tool_calls[0]
    result = shell(**json.loads(call.function.arguments))
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
print(message.content)
"""
SHELL = ("shell", {"command": COMMAND})


@pytest.mark.parametrize(
    ("program", "api", "model", "tool"),
    [
        pytest.param(CODEX, "openai", "gpt-6.3-astra", ("exec_command", {"cmd": COMMAND}), id="codex"),
        pytest.param(CLAUDE_CODE, "anthropic", "claude-sonnet-5-5", ("Bash", SHELL[1]), id="claude-code"),
        pytest.param(
            GEMINI_CLI, "gemini", "gemini-3.8-flash", ("run_shell_command", SHELL[1]), id="gemini-cli"
        ),
        pytest.param(TOOL + AGENTS_SDK, "openai", "gpt-6-luna", SHELL, id="openai-agents"),
        pytest.param(TOOL + GOOGLE_GENAI, "gemini", "gemini-3.8-flash", SHELL, id="google-genai"),
        pytest.param(TOOL + LITELLM, "openai", "gpt-6-luna", SHELL, id="litellm-openai"),
        pytest.param(TOOL + LITELLM, "anthropic", "claude-haiku-5-5", SHELL, id="litellm-anthropic"),
        pytest.param(TOOL + LITELLM, "gemini", "gemini-3.8-flash", SHELL, id="litellm-gemini"),
    ],
)
def test_a_client_calls_a_tool_and_answers(tmp_path, monkeypatch, program, api, model, tool):
    def script(body):
        return "The answer is 4200." if "4200" in json.dumps(body) else Reply(None, [tool])

    monkeypatch.setenv("MADE_UP_KEY", KEY)
    with Provider(script, key=KEY) as provider:
        config = make_project(
            tmp_path,
            files={"agent/main": program, "tasks.csv": "input,expected\nRun the command.,answer is 4200\n"},
            agent={
                "command": [str(BIN / "python") if program.startswith(TOOL) else "sh", "{agent}/main"],
                "env": {"PATH": f"{BIN}:/usr/bin:/bin"},
            },
            models={"agent": provider.model(model, api, api_key_env="MADE_UP_KEY")},
            tasks={"grader": "contains", "timeout_s": 180},
            search={"budget_usd": 10},
            sandbox=clients.shown(),
        )
        result = siftloop.evaluate(config)
    assert (result.score, result.warnings) == (1, []), result
    assert result.spent_usd == pytest.approx(provider.bill_usd)
