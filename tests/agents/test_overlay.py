"""Instructions as the candidate: which files those are, and how they are laid on and taken off."""

import os

import pytest

import siftloop
from siftloop.core.config import AgentConfig, SandboxConfig
from siftloop.core.sandbox import BoxSpec, File
from siftloop.jobs.guard import RejectedError, vet_child
from siftloop.jobs.overlay import laid_over
from siftloop.sandbox.choose import open_sandbox
from siftloop.store.source import read_source
from tests.support.coding import commit, git, make_repository
from tests.support.project import cli, make_project, write

SNAPSHOT = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} ';'; git ls-files -v"
SORTED = f"({SNAPSHOT}; cat .git/info/exclude) | sort"


def test_the_candidate_is_the_teams_instructions_alone(tmp_path):
    wanted = ["CLAUDE.md", "web/CLAUDE.md", ".claude/settings.json", ".agents/skills/a/SKILL.md"]
    others = ["calc.py", "CLAUDE.local.md", ".claude/settings.local.json", ".claude/.env", "build/CLAUDE.md"]
    others += [".claude/worktrees/fix/.git", ".claude/worktrees/fix/calc.py", "node_modules/x/CLAUDE.md"]
    write(tmp_path, {**dict.fromkeys(wanted + others, "x"), ".gitignore": "build/\n"})
    (tmp_path / "CLAUDE.md").rename(tmp_path / "AGENTS.md")
    (tmp_path / "CLAUDE.md").symlink_to("AGENTS.md")
    (tmp_path / ".claude/skills").symlink_to("../.agents/skills")
    (tmp_path / ".claude/everything").symlink_to("..")
    files, [warning] = read_source(AgentConfig(path=tmp_path, cli="claude-code"))
    assert set(files) == {*wanted[:3], ".claude/skills/a/SKILL.md"}
    assert ": .claude/.env, .claude/everything. " in warning


def test_a_child_stays_within_the_overlay():
    agent, parent = AgentConfig(path=".", cli="codex"), {"AGENTS.md": File(b"a")}
    child = parent | {".agents/skills/a/SKILL.md": File(b"b")}
    assert vet_child(parent, child | {".codex/config.local.toml": File(b"")}, agent) == child
    with pytest.raises(RejectedError, match=r"outside agent.overlay: 'calc.py'"):
        vet_child(parent, child | {"calc.py": File(b"")}, agent)


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
async def test_the_checkouts_own_instructions_are_away_meanwhile_and_then_as_they_were(tmp_path, kind):
    old = {"AGENTS.md": "old", ".claude/gone.md": "old", ".agents/skills/a.md": "old", "a b/AGENTS.md": "old"}
    checkout = make_repository(tmp_path / "checkout", 0, old | {"lib/app.py": ""})
    (checkout / "CLAUDE.md").symlink_to("AGENTS.md")
    (checkout / ".claude/skills").symlink_to("../.agents/skills")
    commit(checkout, "Link")
    laid = ["CLAUDE.md", ".claude/skills/a.md", ".claude/new/deep/-x y.md", "web/CLAUDE.md", "lib/CLAUDE.md"]
    candidate = dict.fromkeys([*laid, "other.py"], File(b"new\n"))
    async with open_sandbox(SandboxConfig(kind=kind)) as sandbox, sandbox.open(BoxSpec()) as box:

        async def shell(script):
            return (await box.exec(["sh", "-c", script], timeout_s=60)).stdout.decode()

        await box.put(box.workdir, checkout)
        before = await shell(SORTED)
        async with laid_over(box, candidate, ["CLAUDE.md", "AGENTS.md", ".claude/**"]):
            seen = await box.get(box.workdir, lambda name: name.endswith((".md", "other.py")))
            assert seen == dict.fromkeys(laid, File(b"new\n")) | {".agents/skills/a.md": File(b"old")}
            assert await shell("echo work > lib/app.py; git status --short 2>&1") == " M lib/app.py\n"
            await shell("git checkout -q .; echo mine >> CLAUDE.md; rm -r web")
        assert await shell(SORTED) == before


@pytest.fixture
def codex(tmp_path, monkeypatch):
    """A stand-in, installed as npm would, which answers from its instructions."""
    package = tmp_path / "prefix/lib/node_modules/@openai/codex"
    script = '#!/bin/sh\ngrep -q sums AGENTS.md && [ ! -e "${0%/*}/../../other" ] && echo $(($(cat)))\ntrue\n'
    write(package, {"package.json": "{}", "node_modules/x": "", "bin/codex": script, "../other/secret": ""})
    (package / "bin/codex").chmod(0o755)
    (tmp_path / "prefix/bin").mkdir()
    (tmp_path / "prefix/bin/codex").symlink_to(package / "bin/codex")
    monkeypatch.setenv("PATH", f"{tmp_path}/prefix/bin:{os.environ['PATH']}")
    return {"name": "m", "base_url": "http://127.0.0.1:9/v1", "price": {"input": 0, "output": 0}}


def test_an_installed_tool_is_found_and_the_branch_changes_the_file_behind_a_link(tmp_path, codex):
    folder = make_repository(tmp_path / "repository", 0, {"docs/guide.md": "Be brief.\n"})
    (folder / "AGENTS.md").symlink_to("docs/guide.md")
    commit(folder, "Link")
    project = make_project(
        folder,
        rows=14,
        agent={"command": None, "path": None, "cli": "codex"},
        improver={"command": ["sh", "-c", "echo 'Do sums.' >> AGENTS.md; cat"]},
        models={"agent": codex},
        search={"max_proposals": 1, "judge": False},
    )
    run = siftloop.run(project, out=tmp_path / "run")
    assert run.verdict.outcome == "better"
    assert cli("export", run.path, "--branch", "better").returncode == 0
    assert git(folder, "diff", "--name-only", "main", "better") == "docs/guide.md"
    told = git(folder, "log", "-1", "--format=%B", "better")
    assert "Codex" in told and "`.agents/**`" in told and "{agent}" not in told and "any file" not in told


@pytest.mark.parametrize("table", ["agent", "improver"])
def test_a_tool_that_is_missing_or_has_the_wrong_model_is_named_at_the_start(tmp_path, codex, table):
    def start(**model):
        tables = {table: {"command": None, "cli": "codex"}, "models": {"agent": codex | model}}
        siftloop.run(make_project(tmp_path, files={"agent/AGENTS.md": "x"}, **tables), out=tmp_path / "run")

    with pytest.raises(siftloop.InputError, match='Codex needs a model with api = "openai"'):
        start(api="anthropic")
    (tmp_path / "prefix/bin/codex").write_text("#!/absent/shim\n")
    with pytest.raises(siftloop.InputError, match=f"(?s)The {table} does not start.*@openai/codex"):
        start()
