import json
import socket
from http.client import HTTPConnection
from urllib.parse import quote, urlsplit

import pytest

from siftloop.store.folder import RunFolder


@pytest.fixture(scope="module")
def ask(viewing, runs):
    with viewing(runs("finished"), runs("paused")) as (url, _):
        assert url.startswith("http://127.0.0.1:")

        def request(path, method="GET", token=None, **headers):
            connection = HTTPConnection(urlsplit(url).netloc)
            connection.request(
                method, (urlsplit(url).path[:-1] if token is None else token) + path, headers=headers
            )
            response = connection.getresponse()
            response.body = response.read()
            connection.close()
            return response

        yield request


def test_it_serves_the_page_and_texts_under_a_strict_policy(ask):
    page = ask("/")
    assert page.status == 200 and page.getheader("Content-Security-Policy").startswith("default-src 'none'")
    assert dict(json.loads(ask("/texts/0/change/c1").body))["Diff"].startswith("diff --git a/main.py")
    figures = ask("/figures")
    assert [run["name"] for run in json.loads(figures.body)["runs"]] == ["finished", "paused"]
    assert ask(f"/figures?after={quote(json.loads(figures.body)['version'])}").status == 204


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9", 200), ("example.test", 403), ("127.0.0.1.example.test", 403), ("", 403)],
)
def test_only_loopback_names_are_answered(ask, host, status):
    assert ask("/figures", Host=host).status == status


@pytest.mark.parametrize(
    "path",
    ["/journal.sqlite", "/../lock", "/texts/0/change/..%2flock", "/texts/2/change/c1", "/texts/0/trace/-1"],
)
def test_nothing_else_is_served(ask, path):
    assert ask(path).status == 404


@pytest.mark.parametrize("token", ["", "/guess", "/%C3%A9"])
def test_nothing_is_served_without_the_token(ask, token):
    for path in ("/", "/figures", "/texts/0/change/c1"):
        response = ask(path, token=token)
        assert response.status == 403 and b"whole address" in response.body


def test_it_only_reads(ask):
    assert {ask("/", method).status for method in ("POST", "PUT", "DELETE")} == {405}


def test_sealed_traces_cannot_be_asked_for(ask, runs):
    jobs = RunFolder(runs("paused")).state().jobs
    assert jobs[-1].job.held_out and ask(f"/texts/1/trace/{jobs[-1].number}").status == 404
    search_trial = ask("/texts/1/trace/0").body
    assert b"search answer" in search_trial and b"evaluator log" not in search_trial


def test_a_port_that_cannot_be_used_is_explained(command, runs):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70000):
            status, _, error = command("view", runs("alone"), "--port", port)
            assert status == 2 and "--port" in error
