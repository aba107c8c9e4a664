"""A record that takes longer to write than a proposal should wait."""

import asyncio
import csv
from contextlib import aclosing

import pytest

from siftloop.core.config_file import parse_config
from siftloop.core.events import JobStarted
from siftloop.core.jobs import Propose
from siftloop.core.tasks import Task
from siftloop.jobs.record import SearchRecord, patience_for
from siftloop.store.folder import RunFolder
from tests.support.big_run import write_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return RunFolder(write_run(tmp_path_factory.mktemp("run"), candidates=3, tasks=4, trials=450))


@pytest.fixture
async def record(run, tmp_path):
    state = RunFolder(run.path).state()
    state.apply(JobStarted(0, len(state.jobs), Propose("c0", shows=state.plan.tasks)))
    tasks = {task: Task(id=task, instruction="Solve it.") for task in state.plan.tasks}
    async with aclosing(SearchRecord(tmp_path, run, state, tasks)) as record:
        yield record


def folders(top):
    return [
        top / row["folder"] for row in csv.DictReader((top / "record/index.csv").read_text().splitlines())
    ]


async def test_the_index_is_whole_at_once_and_the_parents_folders_come_first(record, tmp_path):
    await record.update(["c0"], patience_s=0)
    assert len(folders(tmp_path)) == 450 and not record.is_whole
    await record.update([], patience_s=None)
    assert len(folders(tmp_path)) == 450 and all((each / "result.md").exists() for each in folders(tmp_path))
    sources = [name for name in record.growing.announced(0)[0] if name.startswith("candidates/")]
    assert sources == ["candidates/c0", "candidates/c2", "candidates/c1"]


async def test_for_those_who_wait_a_row_always_has_its_folder_even_after_a_cancelled_proposal(
    record, tmp_path
):
    first = asyncio.create_task(record.update([], patience_s=None))
    await asyncio.sleep(0)
    first.cancel()
    assert folders(tmp_path) == []
    await record.update([], patience_s=None)
    assert len(folders(tmp_path)) == 450 and all(each.exists() for each in folders(tmp_path))


@pytest.mark.parametrize(
    ("tables", "waits"),
    [
        ({}, False),
        ({"improver": {"command": ["true"]}}, True),
        ({"search": {"executor": "ray"}}, True),
        ({"sandbox": {"kind": "own:Sandbox"}}, True),
    ],
)
def test_a_script_and_a_box_that_gets_a_copy_wait_for_all_of_it(tmp_path, tables, waits):
    assert (patience_for(parse_config({"tasks": {"path": "t.csv"}, **tables}, tmp_path, ())) is None) == waits
