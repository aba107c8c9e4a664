import pytest

from siftloop.core.files import write_files
from siftloop.core.sandbox import File
from siftloop.store.archive import Archive

AWKWARD = {
    ".gitattributes": File(b"* export-ignore text=auto\n"),
    'a b/"é\\.txt': File(b"one\r\ntwo\r\n"),
    "-rf": File(b"\0\xff\ndata 3\n"),
    "empty": File(b""),
    "bin/run": File(b"#!/bin/sh\n", executable=True),
}


@pytest.fixture
def archive(tmp_path):
    archive = Archive(tmp_path / "archive.git")
    archive.create()
    return archive


def test_files_come_back_byte_for_byte(archive):
    assert archive.files(archive.commit("start", AWKWARD, "A\0message")) == AWKWARD


def test_equal_content_has_one_tree_whatever_its_history(archive):
    start = archive.commit("start", AWKWARD, "start")
    child = archive.commit("job-1", {"only": File(b"x\n")}, "child", start)
    undone = archive.commit("job-2", AWKWARD, "undo", child)
    first, second, third = archive.trees([start, child, undone])
    assert first == third != second
    assert "+x" in archive.diffs([(start, child)])[0]


@pytest.mark.parametrize("name", ["../outside", "/tmp/outside", "sub/.git/config"])
def test_a_shared_run_cannot_write_outside_an_export(tmp_path, name):
    with pytest.raises(ValueError, match="does not name a file"):
        write_files({name: File(b"")}, tmp_path / "export")


@pytest.mark.parametrize(
    ("theirs", "merged"),
    [
        ({"a": b"1\n2\n3\n4\nfive\n", "new": b"x"}, {"a": b"one\n2\n3\n4\nfive\n", "new": b"x"}),
        ({"a": b"uno\n2\n3\n4\n5\n", "old": b""}, None),
        ({"old": b""}, None),
    ],
)
def test_two_changes_merge_unless_they_touch_the_same_lines(archive, theirs, merged):
    def files(texts):
        return {name: File(data) for name, data in texts.items()}

    start = archive.commit("start", files({"a": b"1\n2\n3\n4\n5\n", "old": b""}), "start")
    ours = archive.commit("job-1", files({"a": b"one\n2\n3\n4\n5\n", "old": b""}), "ours", start)
    found, conflicts = archive.merge(ours, archive.commit("job-2", files(theirs), "theirs", start))
    assert (found, conflicts) == (files(merged), []) if merged else conflicts == ["a"]
