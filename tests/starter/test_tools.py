import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


def edit(tools, before, old, new):
    Path("file").write_bytes(before)
    result = tools.run("edit", {"path": "file", "old": old, "new": new})
    return result, Path("file").read_bytes()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb\n", "a\nx\ny\n", b"a\r\nx\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\nc\nd\n", "c", "x", b"a\r\nb\nx\nd\n"),
        (b"a  \r\nb\r\n", "a\nb", "x\ny", b"x\r\ny\r\n"),
        (b"a\nb\n", "a \nb", "x\ny", b"x\ny\n"),
        (b"\xef\xbb\xbfcaf\xe9 = 1", "= 1", "= 2", b"\xef\xbb\xbfcaf\xe9 = 2"),
        (b"f(.*)\n", "(.*)", r"(\1\n)", b"f(\\1\\n)\n"),
    ],
)
def test_an_edit_changes_only_what_it_names(tools, before, old, new, after):
    assert edit(tools, before, old, new) == ("Edited file.", after)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("if x:\n  go()", "pass", "differs from the file in whitespace. The file has:\nif x:\n\tgo()"),
        ("go()", "stop()", "occurs 2 times"),
        ("absent", "x", "does not occur"),
        ("", "x", "is empty"),
        ("if x", "if x", "nothing changed"),
        ("if x", "\ud800", "can't encode"),
    ],
)
def test_a_doubtful_edit_is_refused_with_its_reason(tools, old, new, reason):
    before = b"if x:\n\tgo()\ngo()\n"
    result, after = edit(tools, before, old, new)
    assert result.startswith("Error") and reason in result
    assert after == before


LINES = st.lists(st.text("ab \t\\.", max_size=4), min_size=1, max_size=4).map("\n".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(head=LINES, middle=LINES, tail=LINES, new=LINES)
def test_an_edit_does_the_same_to_lf_and_crlf_files(tools, head, middle, tail, new):
    old = f"<{middle}>"
    for ending in ("\n", "\r\n"):
        before, after = (f"{head}{text}{tail}\n".replace("\n", ending).encode() for text in (old, new))
        assert edit(tools, before, old, new)[1] == after


def test_write_makes_folders_and_keeps_a_files_conventions(tools):
    tools.run("write", {"path": "deep/new.txt", "content": "a\nb\n"})
    assert Path("deep/new.txt").read_bytes() == b"a\nb\n"
    script = Path("script")
    script.write_bytes(b"\xef\xbb\xbfold\r\n")
    script.chmod(0o755)
    tools.run("write", {"path": "script", "content": "a\nb\n"})
    assert script.read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"
    assert os.access(script, os.X_OK)


@pytest.mark.parametrize(
    ("name", "arguments", "reason"),
    [
        ("browse", {}, "shell, edit, write"),
        ("shell", None, "command"),
        ("shell", {"command": ["ls"]}, "command"),
        ("shell", {"command": "a\0b"}, "null byte"),
        ("edit", {"path": "file"}, "path, old, new"),
        ("edit", {"path": "absent", "old": "a", "new": "b"}, "No such file"),
        ("write", {"path": ".", "content": ""}, "directory"),
    ],
)
def test_a_bad_call_is_explained(tools, name, arguments, reason):
    result = tools.run(name, arguments)
    assert result.startswith("Error") and reason in result


@pytest.mark.parametrize("key", ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"])
def test_the_shell_gives_both_streams_and_the_status_but_has_no_key(tools, monkeypatch, key):
    monkeypatch.setenv(key, "made-up")
    result = tools.shell(rf"cat; echo out${key}; printf '\377' >&2; exit 3")
    assert result == "out\n\ufffd\n[exit status 3]"


def test_long_output_keeps_both_ends(tools):
    result = tools.shell("echo first; yes | head -c 5000000; echo last")
    assert result.startswith("first\n") and result.endswith("last\n[exit status 0]")
    assert f"{5_000_011 - tools.MAX_OUTPUT} bytes left out" in result
    assert len(result) < tools.MAX_OUTPUT + 100


@pytest.mark.parametrize("endless", ["wait", "yes", "exec >&- 2>&-; wait"])
def test_a_command_past_its_limit_ends_with_its_children(tools, endless):
    tools.SHELL_TIMEOUT_S = 0.5
    result = tools.shell(f"sleep 600 >/dev/null 2>&1 & echo $!; {endless}")
    assert result.endswith("[stopped after 0.5 s]")
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(result.split()[0]))
        psutil.wait_procs([child], timeout=0.3)
        assert child.status() == psutil.STATUS_ZOMBIE


def test_a_background_job_does_not_hold_up_the_shell(tools):
    pid, status = tools.shell("sleep 600 & echo $!").splitlines()
    os.kill(int(pid), signal.SIGKILL)
    assert status == "[exit status 0]"
