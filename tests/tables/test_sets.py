import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.core.tasks import Task
from siftloop.tasks.catalog import load_tasks, make_benchmark
from siftloop.tasks.split import split_tasks, tasks_digest

TABLE = "id,input,expected\ngo/a,1,x\ngo/b,2,x\npy/a,3,x\npy/[b],4,x\n"


def ids(tasks):
    return [task.id for task in tasks]


def split(tasks, others=None, **keys):
    return split_tasks(tasks, others, TasksConfig(path="t", **keys))


@pytest.mark.parametrize("listed", ['["go__a", "py/[b]"]', "\ufeff# chosen\r\ngo/a\r\n\r\n py/[b]\r\n"])
def test_only_takes_a_file_of_ids(load, tmp_path, listed):
    (tmp_path / "ids").write_text(listed, encoding="utf-8")
    assert ids(load(TABLE, only="ids").tasks) == ["go/a", "py/[b]"]


def test_only_takes_patterns_and_rest_is_what_they_leave(load, tmp_path):
    loaded = load(TABLE, only=["go/*"], holdout="rest")
    assert (ids(loaded.tasks), ids(loaded.others)) == (["go/a", "go/b"], ["py/a", "py/[b]"])
    assert (loaded.kind, loaded.paths) == ("table", (tmp_path / "tasks.csv",))
    with pytest.raises(InputError, match="'rust/\\*' matches no task"):
        load(TABLE, only=["go/*", "rust/*"])


def test_a_second_set_may_reuse_ids_but_not_inputs(load, tmp_path):
    (tmp_path / "second.csv").write_text("id,input,expected\n1,HELLO  there,x\n2,new,x\n")
    loaded = load("id,input,expected\n1,other,x\n2,hello there,x\n", holdout="second.csv")
    result = split(loaded.tasks, loaded.others)
    assert (set(result.search), result.held_out) == ({"1", "2"}, ("held-out/2",))
    assert "1 of 2" in result.warnings[0]
    assert tmp_path / "second.csv" in loaded.paths


def test_a_users_own_kind(tmp_path):
    (tmp_path / "own_kind.py").write_text(
        "from siftloop.core.tasks import Task\n"
        "class Own:\n"
        "    def __init__(self, config): ...\n"
        "    def load(self, path): return [Task(id='one', instruction=path.name)]\n"
        "    prepare = pose = solve = grade = load\n"
    )
    with pytest.raises(InputError, match="not laid out as a known kind"):
        load_tasks(TasksConfig(path=tmp_path), tmp_path)
    config = TasksConfig(path=tmp_path, benchmark="own_kind:Own")
    loaded = load_tasks(config, tmp_path)
    assert ids(loaded.tasks) == ["one"]
    assert type(make_benchmark(loaded.kind, config, tmp_path)) is type(loaded.benchmark)


@given(st.lists(st.integers(0, 15), min_size=2).filter(lambda g: len(set(g)) > 1), st.floats(0.01, 0.99))
def test_a_split_is_whole_keeps_groups_together_and_ignores_order(groups, share):
    tasks = [Task(id=str(n), instruction="", group=f"g{group}") for n, group in enumerate(groups)]
    result = split(tasks, holdout=share)
    assert result.search and result.held_out
    assert sorted(result.search + result.held_out) == sorted(ids(tasks))
    assert not {groups[int(n)] for n in result.search} & {groups[int(n)] for n in result.held_out}
    random.Random(0).shuffle(tasks)
    assert split(tasks, holdout=share) == result


def test_the_share_and_the_seed():
    tasks = [Task(id=str(n), instruction="") for n in range(100)]
    assert len(split(tasks, holdout=0.3).held_out) == 30
    assert set(split(tasks).held_out) != set(split(tasks, split_seed=1).held_out)
    assert split(tasks, holdout=0).held_out == ()
    with pytest.raises(InputError, match="only one distinct task"):
        split(tasks[:1])


def test_a_task_with_items_stands_on_both_sides():
    result = split([Task(id="set", instruction="", items=tuple("abcdefgh"))], holdout=0.25)
    assert (result.search, result.held_out, len(result.sealed_items)) == (("set",), ("set",), 2)


def test_ids_and_digest_ignore_row_order(load):
    rows = ["a,1", "a,2", "b,1"]
    forth, back = (load("\n".join(["input,expected", *order])).tasks for order in (rows, rows[::-1]))
    assert forth == back[::-1]
    assert (
        tasks_digest(forth) == tasks_digest(back) != tasks_digest(load("input,expected\na,1\na,2\nb,2").tasks)
    )


def test_the_digest_follows_content_and_not_place(tmp_path):
    def of(name):
        return tasks_digest([Task(id="t", instruction="", assets={"tests": tmp_path / name})])

    (tmp_path / "a").mkdir()
    (tmp_path / "a/test.py").write_text("1")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert of("a") == of("b")
    (tmp_path / "b/test.py").write_text("2")
    assert of("a") != of("b")
