import pytest

from siftloop.core.config import AgentConfig
from siftloop.core.sandbox import File
from siftloop.jobs.guard import RejectedError, vet_child

PARENT = {
    "main.py": File(b"a\r\nb\r\n"),
    "prompts/system.md": File(b"Be brief.\n"),
    ".gitignore": File(b"*.log\n"),
}


@pytest.mark.parametrize(
    ("left", "editable", "reason"),
    [
        (PARENT, ["**"], "changes nothing"),
        (PARENT | {"run.log": File(b"noise")}, ["**"], "changes nothing"),
        (PARENT | {"main.py": File(b"a\nb\n")}, ["**"], "changes nothing"),
        (PARENT | {"main.py": File(b"c"), "prompts/new.md": File(b"")}, ["prompts/"], "outside.*main.py"),
        ({"prompts/system.md": File(b"")}, ["prompts/"], "outside.*main.py"),
        (PARENT | {"main.py": File(b"a\r\nb\r\n", True)}, ["**", "!main.py"], "outside"),
        (PARENT | {"a\nb": File(b"")}, ["**"], "unusable name"),
        ({}, ["**"], "every file"),
    ],
)
def test_rejections(left, editable, reason):
    with pytest.raises(RejectedError, match=reason):
        vet_child(PARENT, left, AgentConfig(path=".", editable=editable))


def test_a_change_across_files_stays_whole_and_crlf_stays_crlf():
    left = PARENT | {"main.py": File(b"a\nc\n"), "run.sh": File(b"x\n", True), "index/a": File(b"")}
    child = vet_child(PARENT, left, AgentConfig(path=".", data=["index"]))
    assert child == PARENT | {"main.py": File(b"a\r\nc\r\n"), "run.sh": File(b"x\n", True)}
