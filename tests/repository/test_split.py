"""No search task's checkout may hold a held-out task's fix."""

import json
from itertools import pairwise

import pytest

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.split import split_tasks
from tests.repository.conftest import Project


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """Tasks a0 to a5 and b0 to b5, from two repositories, oldest first."""
    made = []
    for name in "ab":
        project = Project(tmp_path_factory.mktemp("split") / name)
        commits = [project.commit(name, {"test_it.py": str(n)}) for n in range(7)]
        shared = {"repo": str(project.path), "test_command": "true", "hidden_tests": "test_it.py"}
        made += [
            shared | {"id": f"{name}{n}", "input": f"{name}{n}", "commit": old, "fix_commit": new}
            for n, (old, new) in enumerate(pairwise(commits))
        ]
    return made


@pytest.fixture
def split(tmp_path):
    def made(rows, **keys):
        (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
        loaded = load_tasks(config := TasksConfig(path=path, **keys), tmp_path)
        return split_tasks(loaded.tasks, loaded.others, config)

    return made


@pytest.mark.parametrize("seed", range(3))
def test_each_repositorys_newest_commits_are_held_out(split, rows, seed):
    made = split(rows[::-1] if seed else rows, split_seed=seed)
    assert (sorted(made.held_out), made.warnings) == (["a3", "a4", "a5", "b3", "b4", "b5"], ())


def test_an_old_twin_of_a_held_out_task_is_on_neither_side(split, rows):
    made = split([rows[0] | {"input": "a5"}, *rows[1:6]])
    assert (sorted(made.search), sorted(made.held_out)) == (["a1", "a2", "a3"], ["a4", "a5"])


def test_a_chosen_split_loses_the_tasks_whose_fixes_the_search_sees(split, rows):
    made = split(rows[:6], only=["a1", "a3"], holdout="rest")
    assert sorted(made.held_out) == ["a4", "a5"]
    assert "leaves out 2 of 4" in made.warnings[0]
    with pytest.raises(InputError, match="Hold out the newest"):
        split(rows[:6], only=["a5"], holdout="rest")
