"""Input past each stated limit is refused by the real command, within a cap on its memory and CPU time."""

import os
import resource
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.project import AGENT, cli, make_project
from tests.support.provider import Provider

CAPS = {resource.RLIMIT_DATA: 500 << 20, resource.RLIMIT_CPU: 15}
NESTED = "[" * 100_000 + "]" * 100_000


def capped(folder, *args):
    def cap():
        for kind, most in CAPS.items():
            resource.setrlimit(kind, (most, most))

    # OpenBLAS sets memory aside for each core.
    env = {"OPENBLAS_NUM_THREADS": "1", "SIFTLOOP_BACKOFF_S": "0.001"}
    return cli(*args, cwd=folder, env=env, preexec_fn=cap)


def refusal(folder):
    done = capped(folder, "run")
    assert done.returncode == 2, done.stderr
    assert len(done.stderr) < 1000 and not (folder / "runs").exists()
    return done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [("tasks.csv", "limit of 200 MB"), ("agent/skill.txt", "more than 50 MB"), ("siftloop.toml", "1 MB")],
)
def test_a_huge_file(tmp_path, name, words):
    make_project(tmp_path)
    os.truncate(tmp_path / name, 20 << 30)
    assert words in refusal(tmp_path)


def test_a_table_of_far_too_many_rows(tmp_path):
    make_project(tmp_path, files={"tasks.csv": b"input,expected\n" + b"1+1,2\n" * 25_000_000})
    try:
        assert "limit of 200,000 rows" in refusal(tmp_path)
    finally:
        (tmp_path / "tasks.csv").unlink()


def test_an_agent_of_too_many_files(tmp_path):
    make_project(tmp_path)
    for number in range(10_001):
        os.link(tmp_path / "agent/skill.txt", tmp_path / f"agent/{number}.txt")
    assert "10,000 files" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "tasks.jsonl",
            f'{{"input": "1", "expected": "1"}}\n{{"input": {NESTED}, "expected": "1"}}',
            "line 2",
        ),
        ("siftloop.toml", f"search = {NESTED}", "siftloop.toml"),
    ],
    ids=["table", "configuration"],
)
def test_deep_nesting(tmp_path, name, text, words):
    make_project(tmp_path, tasks={"path": "tasks.jsonl"}, files={name: text})
    assert words in refusal(tmp_path)


@contextmanager
def model_that_sends(chunks):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.writelines(chunks)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("chunks", "words"),
    [([b" " * 2**20] * 20_000, "128 MB"), ([f'{{"choices": {NESTED}}}'.encode()], "not the JSON of a model")],
    ids=["20 GB", "nested"],
)
def test_a_reply_past_a_limit(tmp_path, chunks, words):
    with model_that_sends(chunks) as url:
        make_project(
            tmp_path,
            rows=1,
            models={"agent": {"name": "m", "base_url": url, "price": {"input": 0}}},
            agent={"command": ["python3", "-S", "{agent}/main.py", "{model}"]},
            files={"agent/main.py": AGENT},
        )
        done = capped(tmp_path, "eval")
    assert words in done.stdout + done.stderr, done


def test_a_request_that_is_nested_too_deeply(tmp_path):
    agent = AGENT.replace(
        "json.dumps(body)", """json.dumps(body)[:-1] + ', "x":' + "[" * 99 + "]" * 99 + "}" """
    )
    agent = agent.partition("answer = ")[0] + "sys.exit(connection.getresponse().read().decode())"
    with Provider() as provider:
        make_project(tmp_path, provider, files={"agent/main.py": agent})
        assert "nested more than 64 deep" in refusal(tmp_path)
    assert not provider.requests
