"""Dependencies and data in whole commands."""

import pytest

import siftloop
from siftloop.api.evaluate import evaluate
from siftloop.core.errors import InputError
from siftloop.store.folder import RunFolder
from tests.support.project import cli, make_project, write


def test_data_comes_from_the_scored_folder_or_else_from_agent_path(tmp_path):
    agent = {"command": ["cat", "{agent}/data/answer"], "data": ["data"]}
    config = make_project(tmp_path, rows=2, agent=agent, files={"agent/data/answer": "1"})
    write(tmp_path, {"with/main.sh": "", "with/data/answer": "2", "without/main.sh": ""})
    for folder, scores in (("with", [0, 1]), ("without", [1, 0])):
        assert [task.score for task in evaluate(config, tmp_path / folder).tasks] == scores
    (tmp_path / "without/data").symlink_to(tmp_path)
    with pytest.raises(InputError, match="would show the agent the tasks"):
        evaluate(config, tmp_path / "without")


def test_a_slow_installation_says_so_once(tmp_path, fresh_cache):
    config = make_project(tmp_path, rows=1, agent={"setup": ["sleep", "2.1"]})
    assert "Installing what the agent needs" in cli("eval", config).stderr
    assert "Installing" not in cli("eval", config).stderr


def test_read_only_cannot_show_the_tasks_checkouts_in_the_cache(tmp_path, monkeypatch):
    (caches := tmp_path / "caches").mkdir()
    monkeypatch.setenv("SIFTLOOP_CACHE", str(caches / "siftloop"))
    with pytest.raises(InputError, match="must stay hidden"):
        evaluate(make_project(tmp_path / "project", sandbox={"read_only": [str(caches)]}))


def test_a_failed_name_look_up_is_reported(tmp_path):
    agent = {"command": ["sh", "-c", "echo 'Error: getaddrinfo EAI_AGAIN wiki.invalid' >&2; echo 1"]}
    (warning,) = evaluate(make_project(tmp_path, rows=2, agent=agent)).warnings
    assert 'add "wiki.invalid" to sandbox.allow_hosts' in warning


def test_the_improver_has_the_libraries_and_a_broken_setup_rejects_only_the_child(tmp_path, fresh_cache):
    files = {
        "agent/setup.sh": "mkdir node_modules; cd node_modules; seq 300 | xargs touch",
        "improve.sh": "ls node_modules | wc -l; grep -o '`sh setup.sh` is run'\n"
        "echo 'echo No. >&2; false' > setup.sh",
    }
    search = {"max_proposals": 1, "judge": False}
    config = make_project(tmp_path, rows=4, agent={"setup": ["sh", "setup.sh"]}, search=search, files=files)
    run = siftloop.run(config, tmp_path / "run")
    assert (run.state, run.best) == ("finished", "c0")
    assert "Its dependencies could not be installed: No." in run.candidates[1].reason
    (child,) = RunFolder(run.path).state().search.start.children
    assert child.rationale == "300\n`sh setup.sh` is run"
