"""examples/ticket-router, on the real `openai` SDK for Node, a scripted Azure and a stand-in for the CRM."""

import csv
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.provider import KEY, Provider, Reply, text_of

pytestmark = pytest.mark.heavy
CRM_TOKEN = "crm-0123456789abcdef"
SWITCH = """sed -i 's/"gpt-6.2-sol"/"gpt-6-luna"/' src/models.ts"""


class Crm(BaseHTTPRequestHandler):
    def do_GET(self):
        is_known = self.headers["Authorization"] == f"Bearer {CRM_TOKEN}"
        self.send_response(200 if is_known and self.path.startswith("/api/customers/C") else 401)
        self.end_headers()
        self.wfile.write(b'{"plan": "gold"}')

    def log_message(self, *_):
        pass


@pytest.fixture
def crm():
    with ThreadingHTTPServer(("127.0.0.1", 0), Crm) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/api"
        server.shutdown()


@pytest.mark.parametrize("small_is_as_good", [True, False])
def test_cheaper_only_if_the_score_holds(example, search, crm, small_is_as_good):
    folder = example("ticket-router")
    with (folder / "tickets.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.reader(file, delimiter=";"))[3:]
    queues = {body: queue for *_, body, queue in rows}
    solved = {"text": "A solved ticket.", "queue": "sales", "vector": [1] * 8}
    (folder / "agent/index.json").write_text(json.dumps([solved]))

    def azure(body):
        text = text_of(body)
        if "source of an agent" in text:
            assert "the help desk parses it" in text
            is_first = len(body["messages"]) < 3
            return Reply(tools=[("shell", {"command": SWITCH})]) if is_first else "Use the small model."
        assert "Plan: gold" in text and "A solved ticket." in text
        return (
            queues[text.splitlines()[-1]] if small_is_as_good or body["model"] == "gpt-6.2-sol" else "billing"
        )

    with Provider(azure, key=KEY) as provider:
        env = {"AZURE_OPENAI_ENDPOINT": provider.root, "AZURE_OPENAI_API_KEY": KEY, "CRM_TOKEN": CRM_TOKEN}
        # Half the rows and twice the tolerance, to halve the time.
        settings = {
            "tasks.only": [row[0] for row in rows[:56]],
            "tasks.holdout": 0.7,
            "search.tolerance": 0.1,
        }
        settings |= {"services.crm.url": crm, "search.max_proposals": 1, "search.workers": 3}
        status = search(folder, settings, env)

    verdict, (start, child) = status["verdict"], status["candidates"]
    assert start["score"] == 1 and child["trials"], status
    used = {path.split("/")[3] for path in provider.paths}
    assert used == {"gpt-6.2-sol", "gpt-6-luna", "text-embedding-3-small"}
    if small_is_as_good:
        assert (verdict["outcome"], verdict["after_score"]) == ("cheaper", 1), status
        assert verdict["after_usd_per_task"] < verdict["before_usd_per_task"] / 3
    else:
        assert (verdict["outcome"], status["best"]) == ("unchanged", "c0"), status
