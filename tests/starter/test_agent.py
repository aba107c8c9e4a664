"""The starter agent as a program of its own, against a scripted provider."""

import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from siftloop.jobs.improver import STARTER_FOLDER
from tests.support.provider import KEY, Failure, Provider, Reply, text_of

each_api = pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "gemini"])
PYTHON = os.environ.get("STARTER_PYTHON", sys.executable)


def shell(command):
    return Reply(None, tools=[("shell", {"command": command})])


@pytest.fixture
def run(tmp_path):
    """Gives the finished process and the provider. The script is a function, or a list of replies."""

    def run(script, api="openai", instruction="Do the task.", **env):
        if api == "responses":
            api, env = "openai", env | {"SIFTLOOP_RESPONSES": "1"}
        replies = iter(script) if isinstance(script, list) else None
        with Provider((lambda body: next(replies)) if replies else script, key=KEY) as provider:
            settings = {
                "PATH": os.environ["PATH"],
                "SIFTLOOP_MODEL": "scripted",
                "SIFTLOOP_API": api,
                f"{api.upper().replace('GEMINI', 'GOOGLE_GEMINI')}_BASE_URL": provider.model(api=api)[
                    "base_url"
                ],
                f"{api.upper()}_API_KEY": KEY,
            }
            done = subprocess.run(
                [PYTHON, "-BS", STARTER_FOLDER / "main.py"],
                input=instruction,
                cwd=tmp_path,
                env=settings | env,
                capture_output=True,
                encoding="utf-8",
            )
        return done, provider

    return run


@each_api
def test_it_uses_tools_and_prints_only_its_final_message(run, tmp_path, api):
    (tmp_path / "a.txt").write_bytes(b"one\r\ntwo\r\n")
    edit = ("edit", {"path": "a.txt", "old": "one\ntwo", "new": "one\nthree"})
    steps = [Reply("Editing.", tools=[edit, ("shell", {"command": "echo $((6 * 7))"})]), "Café ☕"]
    done, provider = run(steps, api, instruction="Ändere a.txt", LC_ALL="C")
    assert (done.returncode, done.stdout) == (0, "Café ☕\n")
    assert (tmp_path / "a.txt").read_bytes() == b"one\r\nthree\r\n"
    assert "Ändere a.txt" in text_of(provider.requests[0])
    assert "Edited a.txt.\n42\n" in text_of(provider.requests[1])


@each_api
def test_a_bad_call_goes_back_to_the_model(run, api):
    done, provider = run([Reply(tools=[("shell", ["ls"])]), "done"], api)
    assert done.stdout == "done\n"
    assert "Error: shell takes a JSON object" in text_of(provider.requests[1])


@each_api
def test_a_call_cut_off_at_the_output_limit_is_not_run(run, tmp_path, api):
    def script(body):
        body["max_tokens"] = 10
        write = ("write", {"path": "half.py", "content": "def " * 50})
        return "done" if "cut off" in text_of(body) else Reply(tools=[write])

    done, _ = run(script, api)
    assert done.stdout == "done\n"
    assert not (tmp_path / "half.py").exists()


@pytest.mark.parametrize(
    ("api", "unusable"), [("openai", None), ("anthropic", None), ("openai", "<think>Let me see")]
)
def test_an_empty_reply_is_asked_for_again_but_not_for_ever(run, api, unusable):
    assert run([Reply(unusable), "4"], api)[0].stdout == "4\n"
    done, provider = run(lambda body: Reply(unusable), api)
    assert (done.returncode, done.stdout.strip(), len(provider.requests)) == (0, "", 3)


def test_thinking_is_no_part_of_the_answer(run):
    assert run(["<think>2 + 2</think>\n4"])[0].stdout == "4\n"


@each_api
def test_steps_are_limited(run, api):
    done, provider = run(
        lambda body: "so far" if "out of steps" in text_of(body) else Reply(tools=[("x", {})]), api
    )
    assert (done.returncode, done.stdout, len(provider.requests)) == (0, "so far\n", 41)


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("openai", Failure(400, "Reduce the length of the messages.", "context_length_exceeded")),
        ("openai", Failure(400, "The request exceeds the available context size.")),
        ("anthropic", Failure(400, "prompt is too long: 210000 tokens > 200000 maximum")),
    ],
)
def test_a_full_context_loses_the_oldest_steps_and_keeps_the_task(run, api, refusal):
    done, provider = run([*(shell(f"echo step{n}") for n in range(4)), refusal, "done"], api)
    assert done.stdout == "done\n"
    last = provider.requests[-1]
    assert [f"step{n}" in text_of(last) for n in range(4)] == [False, False, True, True]
    (task,) = [message for message in last["messages"] if message["role"] != "system"]
    assert "Do the task." in text_of(task)

    done, _ = run(lambda body: refusal, api)
    assert done.returncode == 1 and "too long for the model" in done.stderr


def test_anthropic_caches_the_prompt_and_the_latest_message(run):
    _, provider = run([shell("true"), shell("true"), "done"], "anthropic")
    for body in provider.requests:
        assert "cache_control" in body["system"][-1]
        assert "cache_control" in body["messages"][-1]["content"][-1]
        assert json.dumps(body).count("cache_control") == 2


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
@pytest.mark.parametrize("thought", ["Look first.", ""])
def test_reasoning_goes_back_as_it_came(run, field, thought):
    _, provider = run([replace(shell("true"), more={field: thought}), "done"])
    assert provider.requests[1]["messages"][2][field] == thought


def test_reasoning_is_kept_from_a_server_that_refuses_it(run):
    refusal = Failure(400, "messages.2: property 'reasoning' is unsupported")
    done, provider = run([replace(shell("true"), more={"reasoning": "Hm."}), refusal, "done"])
    assert done.stdout == "done\n" and "reasoning" not in provider.requests[2]["messages"][2]


def test_a_model_that_takes_tools_only_in_responses_gets_them_there_with_its_reasoning(run):
    refusal = Failure(400, "Function tools are not supported in /v1/chat/completions. Use /v1/responses.")
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"}
    done, provider = run([refusal, replace(shell("echo hi"), more=thought), "done"])
    assert (done.stdout, provider.paths[1:]) == ("done\n", ["/v1/responses"] * 2)
    assert provider.requests[2]["input"][1] == thought and provider.requests[2]["store"] is False


def test_gemini_gets_its_thought_signatures_back(run):
    _, provider = run([shell("true"), "done"], "gemini")
    assert provider.requests[1]["contents"][1]["parts"][0]["thoughtSignature"]


def test_claude_behind_a_router_is_asked_to_cache(run):
    _, provider = run([shell("true"), "done"], SIFTLOOP_MODEL="anthropic/claude-sonnet-5.5")
    assert [json.dumps(body).count("cache_control") for body in provider.requests] == [2, 2]


def test_a_model_that_runs_out_of_room_to_think_gets_more(run):
    thinks = Reply(None, output_tokens=3000)
    done, provider = run(
        lambda body: thinks if body["max_tokens"] < 3000 else "done",
        "anthropic",
        SIFTLOOP_MAX_OUTPUT_TOKENS="1000",
    )
    assert (done.stdout, [body["max_tokens"] for body in provider.requests]) == ("done\n", [1000, 2000, 4000])


def test_alone_it_outlasts_a_rate_limit(run):
    assert run([Failure(429), "done"])[0].stdout == "done\n"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"SIFTLOOP_MODEL": ""}, "Set SIFTLOOP_MODEL"),
        ({"SIFTLOOP_API": "other"}, "openai, anthropic or gemini"),
        ({"OPENAI_API_KEY": "wrong"}, "status 401"),
        ({"instruction": " "}, "standard input"),
    ],
)
def test_it_says_why_it_cannot_work(run, change, cause):
    done, provider = run(["unused"], **change)
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr
    assert len(provider.requests) <= 1


def test_it_is_written_for_python_3_8():
    for file in STARTER_FOLDER.glob("*.py"):
        assert ast.parse(file.read_text(), feature_version=(3, 8)).body


@pytest.mark.heavy
def test_its_types_check(tmp_path):
    shutil.copytree(STARTER_FOLDER, tmp_path / "agent")
    mypy = [sys.executable, "-m", "mypy", "--strict", "agent"]
    done = subprocess.run(mypy, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_small_files_that_the_task_names_are_shown_with_it(run, tmp_path):
    files = {
        "wordy.py": "THE STUB",
        "other.py": "NOT NAMED",
        "big.txt": "LARGE" * 9999,
        ".env.local": "SECRET",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    _, provider = run(["Done."], instruction="Edit `wordy.py`. See big.txt, .env.local and gone.py.")
    sent = text_of(provider.requests[0])
    assert [name for name, text in files.items() if text[:9] in sent] == ["wordy.py"]
