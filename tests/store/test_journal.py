import gc
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core import events as ev
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError
from siftloop.core.jobs import Child, Compare, Propose, Scored, Trial, Voted
from siftloop.store.folder import RunFolder
from siftloop.store.git import git
from siftloop.store.journal import FORMAT_VERSION, Journal

numbers = st.floats(0, 1e6)
jobs = (
    st.builds(Trial, st.text(), st.text())
    | st.builds(Propose, st.text())
    | st.builds(Compare, st.text(), st.text())
)
results = (
    st.builds(Scored, st.dictionaries(st.text(), numbers))
    | st.builds(Child, st.none(), st.text())
    | st.builds(Voted, st.none() | st.text(), st.text())
)
events = (
    st.builds(ev.JobStarted, numbers, st.integers(0, 99), jobs)
    | st.builds(
        ev.JobEnded, numbers, st.integers(0, 99), st.sampled_from(Ending), st.just("count"), results, numbers
    )
    | st.builds(ev.Allowed, numbers, numbers)
    | st.builds(ev.Warned, numbers, st.text())
)
BEGAN = ev.Began(0, ev.Plan(strategy="x", tasks=("a",)), ev.Limits(budget_usd=1, max_job_usd=1), "abc")


@given(st.lists(st.lists(events, max_size=4), max_size=3), st.lists(events, max_size=3), st.binary())
def test_exactly_what_was_committed_comes_back(batches, uncommitted, blob):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a b?#%.sqlite")
        with closing(Journal(path, writable=True)) as journal:
            key = journal.add_blob(blob)
            journal.commit()
            for batch in batches:
                for event in batch:
                    journal.append(event)
                journal.commit()
            for event in uncommitted:
                journal.append(event)
        with closing(Journal(path)) as journal:
            committed = [event for batch in batches for event in batch]
            assert list(journal.events()) == committed
            assert list(journal.events(skip=2)) == committed[2:]
            assert journal.blob(key) == blob


def test_a_reader_follows_a_writer_and_a_second_writer_is_refused(tmp_path):
    reader = RunFolder(tmp_path / "run")
    with RunFolder(tmp_path / "run").creating() as journal:
        journal.append(BEGAN)
        journal.commit()
        assert reader.state().warnings == []
        journal.append(ev.Warned(1, "news"))
        journal.commit()
        assert reader.state().warnings == ["news"]
        assert reader.has_writer()
        with pytest.raises(InputError, match="in use"), RunFolder(tmp_path / "run").writing():
            pass
    assert not reader.has_writer()


@pytest.mark.parametrize(
    ("change", "message"),
    [(f"PRAGMA user_version = {FORMAT_VERSION + 1}", "Upgrade"), ("UPDATE events SET body = '{'", "damaged")],
)
def test_a_journal_that_cannot_be_read_is_named(tmp_path, change, message):
    with RunFolder(tmp_path).creating() as journal:
        journal.append(BEGAN)
        journal.commit()
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as db, db:
        db.execute(change)
    with pytest.raises(InputError, match=message):
        RunFolder(tmp_path).state()


def test_a_run_killed_before_its_first_event_can_be_started_again(tmp_path):
    with RunFolder(tmp_path).creating():
        pass
    with RunFolder(tmp_path).creating() as journal:
        journal.append(BEGAN)
        journal.commit()
    assert RunFolder(tmp_path).state().plan == BEGAN.plan


def test_git_takes_nothing_of_a_new_run_and_an_older_one_gains_no_file(tmp_path):
    git("init", "--quiet", tmp_path)
    (path := tmp_path / "run").mkdir()
    with RunFolder(path).creating() as journal:
        journal.append(BEGAN)
        journal.commit()
    assert not git("status", "--porcelain", cwd=tmp_path)
    (path / ".gitignore").unlink()
    with RunFolder(path).writing():
        RunFolder(path).state()
    assert not (path / ".gitignore").exists()


def test_the_users_own_gitignore_is_not_overwritten(tmp_path):
    (tmp_path / ".gitignore").write_text("*.log\n")
    with pytest.raises(InputError, match="not empty"), RunFolder(tmp_path).creating():
        pass
    assert (tmp_path / ".gitignore").read_text() == "*.log\n"


def test_reading_a_few_events_does_not_walk_a_frozen_heap(tmp_path, monkeypatch):
    with RunFolder(tmp_path).creating() as journal:
        journal.append(BEGAN)
        journal.commit()
    monkeypatch.setattr(gc, "get_freeze_count", lambda: pytest.fail("It counted the frozen objects."))
    assert RunFolder(tmp_path).state().plan == BEGAN.plan and gc.isenabled()
