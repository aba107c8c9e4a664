"""One real search, from the command line to an exported agent."""

import json
import shutil
import subprocess
from types import SimpleNamespace

import pytest

import siftloop
from siftloop.store.folder import RunFolder
from tests.support.project import IMPROVER, OFFLINE_AGENT, adder, cli, make_project
from tests.support.provider import KEY, Provider

TELLING_IMPROVER = IMPROVER + 'cat >&2; find "$1" -type f -exec cat {} + >&2; env >&2\n'


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    with Provider(adder, key=KEY) as provider:
        make_project(
            folder,
            provider,
            files={"improve.sh": TELLING_IMPROVER, "agent/.env": f"KEY={KEY}", "notes.md": "Stay polite."},
            models={"agent": provider.model(api_key_env="TEST_KEY")},
            improver={"command": ["sh", "improve.sh", "{evidence}"], "guidance": "notes.md"},
        )
        result = cli("run", "--out", "run", cwd=folder, env={"TEST_KEY": KEY})
        assert result.returncode == 0, result.stderr
        yield SimpleNamespace(
            folder=folder, run=folder / "run", result=result, provider=provider, bill=provider.bill_usd
        )


def traces(run):
    folder = RunFolder(run)
    return [(record.job, folder.trace(record.end.trace)) for record in folder.state().jobs]


def test_it_ends_with_the_gain_the_cost_and_what_to_type(done):
    for words in ("Better: on 12 held-out tasks", "Cost per task", "Spent $", "siftloop export run "):
        assert words in done.result.stdout


def test_status_has_the_documented_fields_and_matches_the_bill(done):
    status = json.loads(cli("status", done.run, "--json").stdout)
    assert (status["state"], status["strategy"], status["proposals"]) == ("finished", "sift", 3)
    assert set(status["spent_by"]) == {"propose", "judge", "trial", "verdict"}
    assert status["spent_usd"] == pytest.approx(done.bill) == sum(status["spent_by"].values())
    assert {"id", "parent", "state", "reason", "trials", "score", "estimate"} <= set(status["candidates"][0])
    verdict = status["verdict"]
    assert verdict["gain"] == pytest.approx(verdict["after_score"] - verdict["before_score"])
    assert 0 < verdict["interval"][0] <= verdict["gain"] <= verdict["interval"][1]


def test_the_improver_sees_failures_answers_and_guidance_but_no_held_out_task(done):
    plan = RunFolder(done.run).state().plan
    seen = "".join(trace.stderr for job, trace in traces(done.run) if job.kind == "propose")
    assert "Stay polite." in seen
    assert any(f"Expected: {int(task[1:]) + 1}\n" in seen for task in plan.tasks)
    assert not any(f"Expected: {int(task[1:]) + 1}\n" in seen for task in plan.held_out)


def test_the_key_is_nowhere_in_the_run_or_any_prompt(done):
    state = RunFolder(done.run).state()
    sources = [RunFolder(done.run).archive.files(c.commit) for c in state.search.candidates]
    assert KEY not in repr([traces(done.run), state.config, sources, done.provider.requests, done.result])


def test_the_export_runs_alone_and_its_diff_applies_to_the_start(done, tmp_path):
    shutil.copytree(done.run, tmp_path / "moved")
    assert cli("export", "moved", "best", cwd=tmp_path).returncode == 0
    assert cli("export", "moved", "start", "--candidate", "c0", cwd=tmp_path).returncode == 0
    assert cli("export", "moved", "best", cwd=tmp_path).returncode == 2
    run = siftloop.open_run(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved")
    subprocess.run(["git", "apply", "../best.diff"], cwd=tmp_path / "start", check=True)
    subprocess.run(["diff", "-r", "start", "best"], cwd=tmp_path, check=True)
    scored = cli("eval", "--agent", tmp_path / "best", "--json", cwd=done.folder, env={"TEST_KEY": KEY})
    search_score = next(c.score for c in run.candidates if c.id == run.best)
    assert json.loads(scored.stdout)["score"] == pytest.approx((search_score + run.verdict.after_score) / 2)
    assert (done.folder / "agent/skill.txt").read_text() == "4\n"


def test_replay_arrives_at_the_same_state_with_no_call(done, tmp_path):
    calls = len(done.provider.requests)
    again = siftloop.replay(done.run, tmp_path / "again")
    assert again.to_dict() | {"path": ""} == siftloop.open_run(done.run).to_dict() | {"path": ""}
    assert traces(again.path) == traces(done.run)
    assert (again.export(tmp_path / "best") / "skill.txt").read_text() != "4\n"
    assert len(done.provider.requests) == calls


@pytest.mark.parametrize("change", ["tasks.split_seed=1", "models.agent.name=other", "tasks.timeout_s=5"])
def test_a_resume_refuses_by_name_what_would_make_scores_incomparable(done, change):
    result = cli("resume", done.run, "--budget", "2", "--set", change)
    assert result.returncode == 2
    assert change.split("=")[0] in result.stderr


def test_a_resume_may_slow_the_agents_calls(done):
    slower = "models.agent.requests_per_minute=30"
    assert cli("resume", done.run, "--set", slower, env={"TEST_KEY": KEY}).returncode == 0


def test_a_resume_refuses_changed_tasks(done, tmp_path):
    (tmp_path / "t.csv").write_text((done.folder / "tasks.csv").read_text().replace(",3\n", ",4\n"))
    result = cli(
        "resume", done.run, "--budget", "2", "--set", f"tasks.path={tmp_path}/t.csv", env={"TEST_KEY": KEY}
    )
    assert (result.returncode, "changed since the run began" in result.stderr) == (2, True)


async def test_the_api_works_inside_a_running_loop_and_a_finished_run_can_be_given_more(tmp_path):
    first = siftloop.run(make_project(tmp_path, search={"max_proposals": 1}), out=tmp_path / "run")
    assert siftloop.resume(first) == first
    more = siftloop.resume(first, overrides=["search.max_proposals=2"])
    assert (first.proposals, more.proposals) == (1, 2)
    assert (more.best, more.verdict) == (first.best, first.verdict)


def test_a_secret_in_the_configuration_is_not_recorded_and_a_resume_still_has_it(tmp_path):
    script = f'echo "$SEARCH_API_KEY" >&2; [ ${{#SEARCH_API_KEY}} = {len(KEY)} ] || exit 1\n{OFFLINE_AGENT}'
    config = make_project(
        tmp_path, rows=4, files={"agent/main.sh": script}, agent={"env": {"SEARCH_API_KEY": KEY}}
    )
    siftloop.run(config, out=tmp_path / "run", overrides=["search.max_proposals=0"])
    run = siftloop.resume(tmp_path / "run", overrides=["search.max_proposals=1"])
    assert run.candidates[1].score == 1
    assert KEY not in repr([traces(run.path), RunFolder(run.path).state().config])
    config.unlink()
    with pytest.raises(siftloop.InputError, match=r"--set agent\.env\.SEARCH_API_KEY"):
        siftloop.resume(run, overrides=["search.max_proposals=2"])


def test_a_configuration_of_another_name_is_not_mistaken_for_siftloop_toml(tmp_path):
    script = f"[ ${{#SEARCH_API_KEY}} = {len(KEY)} ] || exit 1\n{OFFLINE_AGENT}"
    for key in (KEY, f"{KEY}-for-production"):
        agent = {"path": ".", "env": {"SEARCH_API_KEY": key}}
        config = make_project(tmp_path, rows=2, files={"main.sh": script, "skill.txt": "4"}, agent=agent)
        if key == KEY:
            config.rename(tmp_path / "staging.toml")
    run = siftloop.run(tmp_path / "staging.toml", tmp_path / "run", overrides=["search.max_proposals=0"])
    assert siftloop.resume(run, overrides=["search.max_proposals=1"]).candidates[1].score == 1
