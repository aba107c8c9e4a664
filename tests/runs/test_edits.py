"""What a resume says of edits that it does not take up."""

import os
import time

import siftloop
from tests.support.project import make_project, write


def test_a_resume_names_an_edited_agent_new_rows_and_an_edited_configuration(tmp_path):
    search = {"strategy": "best-of-n", "max_proposals": 0}
    run = siftloop.run(make_project(tmp_path, rows=2, search=search), tmp_path / "run")
    assert siftloop.resume(run, overrides=["search.max_proposals=1"]).warnings == run.warnings
    config = make_project(tmp_path, rows=5, search=search | {"workers": 7})
    write(tmp_path, {"agent/skill.txt": "9"})
    os.utime(config, (time.time() + 5,) * 2)
    agent, rows, settings = siftloop.resume(run, overrides=["search.max_proposals=2"]).warnings[
        len(run.warnings) :
    ]
    assert "(skill.txt)" in agent and "now has 3 more" in rows and "search.workers" in settings
