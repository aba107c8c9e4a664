"""A run folder of every released format, with what `status` said of it then. Never rewrite these."""

import json
import subprocess
from pathlib import Path

import pytest

import siftloop
from siftloop.cli.main import main
from siftloop.store.folder import RunFolder
from siftloop.store.journal import FORMAT_VERSION

FORMATS = Path(__file__).with_name("formats")


def is_within(old, new):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == pytest.approx(new)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_run_of_each_format_opens_whole(tmp_path, version):
    subprocess.run(["tar", "-xf", FORMATS / f"{version}.tar.gz", "-C", tmp_path], check=True)
    run, folder = siftloop.open_run(tmp_path / "run"), RunFolder(tmp_path / "run")
    assert is_within(json.loads((FORMATS / f"{version}.json").read_text()), run.to_dict())
    assert any(trace.calls for trace in [folder.trace(job.end.trace) for job in folder.state().jobs])
    assert (run.export(tmp_path / "best") / "skill.txt").read_text() != "4\n"
    assert main(["report", str(run.path), "--out", str(tmp_path / "report.html")]) == 0


@pytest.mark.parametrize("phase", ["searching", "confirming"])
def test_a_run_of_the_first_release_that_was_killed_resumes(tmp_path, phase):
    subprocess.run(["tar", "-xf", FORMATS / "1-interrupted.tar.gz", "-C", tmp_path], check=True)
    folder = RunFolder(tmp_path / phase)
    before = folder.state()
    assert siftloop.open_run(folder.path).state == "interrupted"
    assert before.unfinished and before.searching == (phase == "searching")
    run, after = siftloop.resume(folder.path), folder.state()
    assert (run.state, run.verdict.tasks) == ("finished", 12) and run.verdict.gain > 0
    assert all(after.jobs[job.number].end == job.end for job in before.jobs if job.end)
