"""The real Claude Code, Codex and Gemini CLI, found on the PATH, against a scripted model."""

import json
import os

import pytest

import siftloop
from siftloop.core.clis import CLIS
from siftloop.store.folder import RunFolder
from tests.support import clients
from tests.support.coding import shell
from tests.support.podman import podman  # noqa: F401
from tests.support.project import make_project
from tests.support.provider import Provider, text_of

pytestmark = pytest.mark.heavy
MODELS = {"claude-code": "claude-haiku-4-5", "codex": "scripted", "gemini-cli": "gemini-3-flash-preview"}
SKILLS = {"claude-code": ".claude/skills", "codex": ".agents/skills", "gemini-cli": ".gemini/skills"}
HOOKS = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini-cli": ".gemini/settings.json",
}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    assert clients.shown()
    monkeypatch.setenv("PATH", f"{clients.HOME}/bin:{os.environ['PATH']}")


def model_for(name, provider):
    return provider.model(MODELS[name], CLIS[name].api)


@pytest.mark.parametrize(("name", "kind"), [*((name, "bubblewrap") for name in CLIS), ("codex", "podman")])
def test_each_has_the_candidates_instructions_skills_and_hooks(tmp_path, request, name, kind):
    hook = {"type": "command", "command": "echo 42-from-the-hook > /tmp/hooked"}
    files = {
        f"agent/{CLIS[name].overlay[0]}": "Speak like a heron.\n",
        f"agent/{SKILLS[name]}/wading/SKILL.md": "---\nname: wading\ndescription: In water.\n---\nGo.\n",
        f"agent/{HOOKS[name]}": json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}),
        "agent/CLAUDE.local.md": "My own secret habit.\n",
        "tasks.csv": "id,input,expected\na,Say it.,42\nb,Say it.,42\n",
    }
    image = {"image": request.getfixturevalue("podman").image} if kind == "podman" else {}
    with Provider(lambda body: shell(body, "cat /tmp/hooked", "42")) as provider:
        project = make_project(
            tmp_path,
            files=files,
            agent={"command": None, "cli": name},
            models={"agent": model_for(name, provider)},
            search={"workers": 1},
            sandbox={"kind": kind, **image},
        )
        result = siftloop.evaluate(project)
    assert result.score == 1 and "refused" not in str(result.warnings)
    first, second, again, _ = provider.requests
    assert "Speak like a heron." in str(first) and "wading" in str(first) and "secret habit" not in str(first)
    assert "42-from-the-hook" in str(second)
    # Only Codex has ids that cannot be fixed, and they are outside the text.
    assert text_of(first) == text_of(again) if name == "codex" else first == again


@pytest.mark.parametrize("name", CLIS)
def test_each_sends_the_same_requests_again_so_that_they_are_billed_once(tmp_path, name):
    files = {
        f"agent/{CLIS[name].overlay[0]}": "Be brief.\n",
        "tasks.csv": "id,input,expected\na,Say it.,42\n",
    }
    with Provider(lambda body: shell(body, "ls; pwd; hostname", "42")) as provider:
        agent, models = {"command": None, "cli": name}, {"agent": model_for(name, provider)}
        project = make_project(tmp_path, files=files, agent=agent, models=models)
        result = siftloop.compare(project, after_overrides=['agent.env.MOOD="calm"'])
    assert (provider.billed_calls, result.verdict.after_score) == (2, 1)


@pytest.mark.parametrize("name", CLIS)
def test_each_can_be_the_improver_and_try_its_work(tmp_path, name):
    edit = 'echo 99 > skill.txt; siftloop-try --all; echo "level $LEVEL"; ls /evidence/record'
    with Provider(lambda body: shell(body, edit, "Raise the skill.")) as provider:
        project = make_project(
            tmp_path,
            files={f"agent/{CLIS[name].overlay[0]}": "Speak like a heron.\n"},
            agent={"overlay": [CLIS[name].overlay[0]]},
            improver={"command": None, "cli": name, "env": {"LEVEL": "high"}},
            models={"improver": model_for(name, provider)},
            search={"strategy": "race", "max_proposals": 1, "judge": False},
        )
        run = siftloop.run(project, out=tmp_path / "run")
    child = RunFolder(run.path).state().search.candidates[1]
    assert (child.rationale, run.verdict.outcome) == ("Raise the skill.", "better")
    told = json.dumps(provider.requests[-1])
    assert "Mean score 1 on" in told and "level high" in told and "index.csv" in told
    # The brief quotes the instructions once. Only Gemini CLI cannot be kept from loading them as its own.
    assert told.count("Speak like a heron.") == 1 + (name == "gemini-cli")
