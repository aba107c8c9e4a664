"""Changes that add up, from real git merges to the user's branch."""

import subprocess

import siftloop
from siftloop.core.jobs import Merge
from siftloop.store.folder import RunFolder
from tests.support.project import make_project

STRATEGY = """\
import siftloop as sl

class Merging:
    '''Three siblings. Git merges the second into the first, and the improver has to bring the third in.'''
    def next(self, state):
        edits = ("1s/.*/one/", "9s/.*/two/", "1s/.*/three/")
        steps = [
            *(sl.Propose("c0", theme=f"EDIT {edit}") for edit in edits),
            sl.Merge("c1", "c2"),
            sl.Merge("c4", "c3"),
            sl.Propose("c4", donor="c3", theme="EDIT 1s/$/ three/"),
        ]
        done = len(state.candidates) - 1 + len(state.conflicts)
        return steps[done] if done < len(steps) else None

    def standings(self, state):
        return sl.Standings(state.candidates[-1].id)
"""
IMPROVER = """\
cat > /tmp/brief; sed -i "$(sed -n 's/.*EDIT //p' /tmp/brief)" notes.txt
echo Edit.; grep -x +three /tmp/brief; true
"""


def test_merges_by_git_and_by_the_improver_reach_the_branch_with_both_parents(tmp_path):
    def git(*args):
        command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *args]
        return subprocess.run(
            command, cwd=tmp_path / "agent", check=True, capture_output=True, text=True
        ).stdout

    files = {"merging.py": STRATEGY, "improve.sh": IMPROVER, "agent/notes.txt": "\n".join("123456789") + "\n"}
    search = {"strategy": "merging:Merging", "max_proposals": 4, "workers": 1}
    config = make_project(tmp_path, rows=4, files=files, search=search)
    for args in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(*args)
    run = siftloop.run(config, out=tmp_path / "run")
    search = RunFolder(run.path).state().search
    assert search.conflicts == [Merge("c4", "c3")] and "+three" in search.by_id["c5"].rationale
    run.export_branch("better")
    assert git("show", "better:notes.txt").split() == ["one", "three", *"2345678", "two"]
    firsts = [git("show", f"better{way}:notes.txt").split()[::8] for way in ("^", "^^", "^^2", "^2")]
    assert firsts == [["one", "two"], ["one", "9"], ["1", "two"], ["three", "9"]]
