"""What a child's installation, and a Node agent at work, can reach."""

import socket
import subprocess
import sys

import pytest

import siftloop
from siftloop.api.evaluate import evaluate
from siftloop.environments.installer import SetupError
from tests.environments.test_setup import FETCH, SETUP
from tests.support.package_index import serve_index
from tests.support.project import make_project

pytestmark = pytest.mark.usefixtures("fresh_cache")


@pytest.fixture
def web(monkeypatch):
    """Stands for the public web: the user's own proxy, on a machine that resolves no outside name."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **options):
        if host != "127.0.0.1":
            raise socket.gaierror
        return look_up(host, *args, **options)

    with serve_index(("file", b"public")) as server:
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        for name in ("HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, f"http://{server.host}")
        yield server


@pytest.mark.parametrize("allowed", [[], ["solutions.invalid"]])
def test_only_the_users_own_agent_installs_from_anywhere(tmp_path, web, allowed):
    files = {
        "agent/setup.sh": f"{FETCH} http://tools.invalid/file",
        "improve.sh": "sed -i s/tools/solutions/ setup.sh",
    }
    tables = {"search": {"max_proposals": 1, "judge": False}, "sandbox": {"allow_hosts": allowed}}
    config = make_project(tmp_path, rows=4, agent={"setup": SETUP}, files=files, **tables)
    run = siftloop.run(config, tmp_path / "run")
    assert web.paths == [f"http://{host}/file" for host in ("tools.invalid", *allowed)]
    assert run.candidates[1].state == ("admitted" if allowed else "rejected")
    assert ('add "solutions.invalid" to sandbox.allow_hosts' in " ".join(run.warnings)) != bool(allowed)


def test_a_child_that_leaves_the_setup_alone_keeps_what_it_fetched(tmp_path, web):
    files = {"agent/setup.sh": f"{FETCH} http://tools.invalid/file", "improve.sh": "echo 9 > skill.txt"}
    search = {"max_proposals": 1, "judge": False}
    config = make_project(tmp_path, rows=4, agent={"setup": SETUP}, files=files, search=search)
    assert siftloop.run(config, tmp_path / "run").candidates[1].state == "admitted"


@pytest.mark.heavy
async def test_a_child_reaches_the_indexes_that_the_tools_name_and_none_that_it_names(bench, web):
    script = "from pip._internal.models.index import PyPI; print(PyPI.netloc, PyPI.file_storage_domain)"
    hosts = subprocess.check_output([sys._base_executable, "-c", script], text=True).split()
    hosts.append(subprocess.check_output(["npm", "config", "get", "registry"], text=True).split("/")[2])
    async with bench(setup=SETUP) as run:
        await run({"setup.sh": "\n".join(f"{FETCH} http://{host}/file" for host in hosts)}, is_child=True)
        own = {".yarnrc": 'registry "https://own.invalid"', "setup.sh": f"{FETCH} http://own.invalid/file"}
        with pytest.raises(SetupError, match=r"own\.invalid was blocked"):
            await run(own, is_child=True)
    assert web.paths == [f"http://{host}/file" for host in hosts]


NODE_AGENT = """
const own = require("http").createServer((_, reply) => reply.end("own")).listen(0, async () => {
  const read = (url) => fetch(url).then((reply) => reply.text(), () => "");
  const urls = [`http://localhost:${own.address().port}`, process.env.WIKI, "https://blocked.invalid"];
  console.log((await Promise.all(urls.map(read))).join(" "));
  own.close();
});
"""


@pytest.mark.heavy
def test_nodes_fetch_reaches_allowed_hosts_and_a_blocked_one_is_reported(
    tmp_path, company_index, monkeypatch
):
    company_index.login, company_index.wheels["page"] = None, b"wiki"
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "ca.pem"))
    agent = {"command": ["node", "{agent}/main.js"], "env": {"WIKI": f"https://{company_index.host}/page"}}
    files = {"agent/main.js": NODE_AGENT, "tasks.csv": "input,expected\na,own wiki\n"}
    sandbox = {"allow_hosts": [company_index.host]}
    result = evaluate(make_project(tmp_path / "project", agent=agent, sandbox=sandbox, files=files))
    assert result.score == 1, result
    (warning,) = result.warnings
    assert 'add "blocked.invalid" to sandbox.allow_hosts' in warning
