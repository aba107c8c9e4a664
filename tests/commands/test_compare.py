import json
import shutil

import pytest

import siftloop
from tests.support.project import AGENT, OFFLINE_AGENT, adder, make_project, start_cli, write
from tests.support.provider import Failure, Provider


def version(folder, skill):
    shutil.copytree("agent", folder)
    write(folder, {"skill.txt": f"{skill}\n"})
    return folder


def test_a_clear_gain_stops_early_and_at_the_same_task_with_any_number_of_workers(tmp_path):
    make_project(tmp_path, rows=300)
    after = version("new", 290)
    one, many = (
        siftloop.compare(before="agent", after=after, overrides=[f"search.workers={n}"]) for n in (1, 8)
    )
    assert one.verdict == many.verdict
    assert one.stopped_early and one.state == "finished"
    assert one.verdict.outcome == "better" and one.verdict.tasks < 20
    assert 0 < one.verdict.interval[0] < one.verdict.gain <= one.verdict.interval[1]


def test_worse_fails_a_job_only_on_request(tmp_path, command):
    make_project(tmp_path, rows=10)
    sides = ("--before", version("old", 100), "--after", version("new", 2))
    plain, gate = command("compare", *sides), command("compare", *sides, "--fail-if-worse", "--json")
    assert (plain.returncode, gate.returncode) == (0, 1)
    assert plain.stdout.startswith("Worse: on 10 tasks new scores 20.0% against 100.0%")
    verdict = json.loads(gate.stdout)
    assert verdict["outcome"] == "worse" and verdict["interval"][1] < 0


def test_equal_agents_use_every_task_and_identical_ones_none(tmp_path, command):
    make_project(tmp_path, rows=8)
    write(version("copy", 4), {"notes.md": "no effect"})
    verdict = siftloop.compare(before="agent", after="copy").verdict
    assert (verdict.outcome, verdict.tasks, verdict.gain) == ("inconclusive", 8, 0)
    same = command("compare", "--before", "agent", "--after", version("same", 4), "--fail-if-worse")
    assert same.returncode == 0 and "nothing was run" in same.stdout


def test_revisions_are_read_without_the_tasks_that_lie_among_them(tmp_path, git, command):
    spy = 'if [ -e "$1/tasks.csv" ]; then exit 1; fi\n'
    files = {"main.sh": spy + OFFLINE_AGENT, "skill.txt": "0\n", ".gitignore": "skill.txt\n"}
    make_project(tmp_path, rows=8, agent={"path": "."}, files=files)
    git("add", "--force", ".")
    git("commit", "-m", "Weak")
    write(tmp_path, {"skill.txt": "100\n"})
    git("commit", "-am", "Strong")
    write(tmp_path, {"skill.txt": "3\n"})
    index = (tmp_path / ".git/index").read_bytes()
    assert siftloop.compare(before="HEAD~1", after="main").verdict.gain == 1
    assert siftloop.compare(before="HEAD~1", after=".").verdict.gain == 3 / 8
    assert (tmp_path / ".git/index").read_bytes() == index
    git("branch", "agent")
    assert "both a folder and" in command("compare", "--before", "agent", "--after", "HEAD").stderr
    assert "neither a folder nor" in command("compare", "--before", "v9", "--after", "HEAD").stderr


def test_a_side_with_other_data_is_refused(tmp_path):
    make_project(tmp_path, rows=6, agent={"data": ["skill.txt"]})
    with pytest.raises(siftloop.InputError, match=r"another skill\.txt"):
        siftloop.compare(before="agent", after=version("new", 100))


def test_the_budget_holds_and_says_what_it_cut(tmp_path, command):
    with Provider(adder) as provider:
        make_project(tmp_path, provider, rows=100)
        sides = ("--before", "agent", "--after", version("new", 5))
        result = command("compare", *sides, "--budget", "0.0007", "--json")
        assert 0 < provider.bill_usd <= 0.0007
        assert 0 < json.loads(result.stdout)["tasks"] < 100 and "budget ran out" in result.stderr
        for budget, tasks in (("0.00001", range(1)), ("0.00065", range(1, 6))):
            gate = command("compare", *sides, "--budget", budget, "--fail-if-worse", "--json")
            assert gate.returncode == 1 and json.loads(gate.stdout)["tasks"] in tasks


def test_an_outage_is_no_verdict(tmp_path, command):
    with Provider(lambda body: Failure(401, "Bad key")) as provider:
        make_project(tmp_path, provider)
        result = command("compare", "--before", "agent", "--after", version("new", 5), "--json")
    assert result.returncode == 3 and json.loads(result.stdout)["outcome"] == "unconfirmed"


@pytest.mark.parametrize(("skill", "outcome"), [(100, "cheaper"), (0, "worse")])
def test_cheaper_needs_the_score_to_hold(tmp_path, skill, outcome):
    with Provider(adder) as provider:
        search = {"objective": "cost", "tolerance": 0.6}
        make_project(tmp_path, provider, rows=60, search=search, files={"agent/skill.txt": "100"})
        no_model = "import sys\nanswer = eval(sys.stdin.read())\n" + AGENT[AGENT.index("skill =") :]
        write(version("new", skill), {"main.py": f"import os\n{no_model}"})
        result = siftloop.compare(before="agent", after="new")
    assert result.verdict.outcome == outcome and result.stopped_early
    assert result.verdict.after_usd_per_task == 0 < result.verdict.before_usd_per_task


def by_model(body):
    return adder(body) if body["model"] == "good" else "0"


def test_each_revision_runs_with_its_own_model_and_an_outsiders_may_not_move_the_keys(tmp_path, git, command):
    with Provider(by_model) as provider:
        for branch, model in [
            ("main", provider.model("good")),
            ("cheap", provider.model("bad")),
            ("moved", provider.model("good") | {"base_url": f"{provider.root}/other"}),
        ]:
            git("checkout", "-qB", branch)
            make_project(tmp_path, provider, rows=7, models={"agent": model}, files={"agent/skill.txt": "99"})
            git("add", ".")
            git("commit", "-m", branch)
        git("checkout", "-q", "main")
        gate = command("compare", "--before", "main", "--after", "cheap", "--fail-if-worse")
        refused = command("compare", "--before", "main", "--after", "moved")
    assert gate.returncode == 1 and "differ in models.agent.name" in gate.stdout
    assert refused.returncode == 2 and "models.agent.base_url" in refused.stderr


def test_two_models_in_markdown(tmp_path, command):
    with Provider(by_model) as provider:
        make_project(tmp_path, provider, rows=7, files={"agent/skill.txt": "99"})
        sides = ("--before-set", "models.agent.name=@all|`x`", "--after-set", "models.agent.name=good")
        result = command("compare", *sides, "--markdown")
        assert "Use --set" in command("compare", "--after-set", "tasks.grader=contains").stderr
    assert result.returncode == 0 and result.stdout.startswith("### siftloop: better\n")
    assert "| Model | `@all\\|'x'` | `good` |\n| Score | 0.0% | 100.0% |" in result.stdout


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_does_not_pass_the_gate(tmp_path, unbuffered):
    make_project(tmp_path, rows=6, files={"agent/skill.txt": "9", "worse/main.sh": "echo no"})
    flags = ("--after", "worse", "--fail-if-worse")
    with start_cli("compare", *flags, env={"PYTHONUNBUFFERED": unbuffered}) as process:
        process.stdout.close()
        assert (process.wait(), "Error" in process.stderr.read()) == (1, False)
