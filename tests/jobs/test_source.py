import os
import subprocess

import pytest

from siftloop.core.config import AgentConfig
from siftloop.core.errors import InputError
from siftloop.store.folder import RunFolder
from siftloop.store.source import MOST_BYTES, read_source
from tests.support.project import write


def read(folder, hidden=(), **settings):
    return read_source(AgentConfig(path=folder, command=["x"], **settings), hidden)


def test_secrets_litter_tasks_and_links_out_stay_out(tmp_path):
    agent = tmp_path / "agent"
    names = [
        "main.py",
        ".env",
        ".env.example",
        "sub/local.txt",
        "__pycache__/a.pyc",
        "tasks.csv",
        "index.bin",
    ]
    write(agent, dict.fromkeys(names, "x") | {"sub/.gitignore": "local.txt\n", "../outside": "x"})
    for link, target in {
        "alias.py": "main.py",
        "out": "../outside",
        "key": ".env",
        "rows": "tasks.csv",
    }.items():
        (agent / link).symlink_to(target)
    os.mkfifo(agent / "pipe")
    files, [warning] = read(agent, [agent / "tasks.csv"], data=["index.bin"])
    assert set(files) == {"main.py", "alias.py", ".env.example", "sub/.gitignore"}
    assert ".env, key, out, sub/local.txt." in warning
    assert "agent.data" in warning


@pytest.mark.parametrize(
    ("rules", "kept"), [("*.txt\n", {"main.py"}), ("agent/\n", {"main.py", "notes.txt"})]
)
def test_the_enclosing_repositorys_rules_hold_unless_they_ignore_the_whole_agent(tmp_path, rules, kept):
    write(tmp_path, {".gitignore": rules, "agent/main.py": "", "agent/notes.txt": ""})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert set(read(tmp_path / "agent")[0]) == kept


def test_a_large_file_is_refused_unread_and_data_may_not_hold_the_tasks(tmp_path):
    write(tmp_path, {"main.py": "", "data/big.bin": "", "data/tasks.csv": ""})
    os.truncate(tmp_path / "data/big.bin", MOST_BYTES * 1000)
    with pytest.raises(InputError, match=r"big\.bin.*agent\.data"):
        read(tmp_path)
    with pytest.raises(InputError, match="would show the agent the tasks"):
        read(tmp_path, [tmp_path / "data/tasks.csv"], data=["data"])


def test_earlier_runs_in_the_agents_folder_are_passed_over_in_silence(tmp_path):
    (tmp_path / "main.py").write_text("")
    with RunFolder(tmp_path / "runs/first").creating():
        pass
    files, warnings = read(tmp_path)
    assert (list(files), warnings) == (["main.py"], [])
