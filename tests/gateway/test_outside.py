"""Services and allowed hosts, played by a server of our own."""

import asyncio
import base64
import urllib.request

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from siftloop.core.endings import Ending
from siftloop.gateway.transcript import render

TOKEN = "crm-real-token"


@pytest.fixture
async def site():
    """Echoes each request, with the statuses in `site.statuses` first."""

    async def echo(request):
        server.seen.append((request.method, request.path_qs, request.headers, await request.read()))
        status = server.statuses.pop(0) if server.statuses else 200
        return web.Response(status=status, text=repr(server.seen[-1]), headers={"location": "/api/next"})

    async with RawTestServer(echo) as server:
        server.seen, server.statuses = [], []
        yield server


@pytest.fixture
async def crm(start, site):
    service = {"url": str(site.make_url("/api")), "url_env": "CRM_URL", "token_env": "CRM_TOKEN"}
    services = {"crm": service | {"methods": ["get", "POST"]}}
    return await start(tables={"services": services}, environ={"CRM_TOKEN": TOKEN})


async def test_a_service_gets_the_real_token_and_the_agent_never_does(crm, site):
    url, stand_in = f"{crm.env['CRM_URL']}/users?q=a%26b", crm.env["CRM_TOKEN"]
    basic, real_basic = (base64.b64encode(f"me:{token}".encode()).decode() for token in (stand_in, TOKEN))
    seen = ""
    for query, headers in [
        ("", {}),
        ("", {"X-Api-Key": stand_in}),
        (f"&token={stand_in}&name={stand_in}", {}),
        ("", {"Authorization": f"Basic {basic}"}),
    ]:
        async with crm.http.get(url + query, headers=headers) as reply:
            seen += await reply.text()
            assert reply.headers["location"] == f"{crm.env['CRM_URL']}/next"

    assert site.seen[0][2]["authorization"] == f"Bearer {TOKEN}"
    assert site.seen[1][2]["X-Api-Key"] == TOKEN
    assert site.seen[2][1] == f"/api/users?q=a%26b&token={TOKEN}&name={stand_in}"
    assert site.seen[3][2]["authorization"] == f"Basic {real_basic}"
    seen += render(crm.session.calls) + repr(crm.env)
    assert "GET crm:/users" in seen
    assert TOKEN not in seen
    assert real_basic not in seen


async def test_other_methods_and_paths_are_refused(crm, site):
    async with crm.http.delete(f"{crm.env['CRM_URL']}/users/1") as reply:
        assert reply.status == 405
    async with crm.http.get(f"{crm.env['CRM_URL']}/..%2fadmin") as reply:
        assert reply.status == 403
    assert not site.seen
    assert "services.crm.methods" in crm.session.warnings[0]


@pytest.mark.parametrize(
    ("method", "statuses", "tries", "ending"),
    [
        ("GET", [503, 500, 404], 3, None),
        ("GET", [503] * 20, 7, Ending.PROVIDER_DOWN),
        ("POST", [429, 502], 2, Ending.PROVIDER_DOWN),
        ("GET", [401], 1, Ending.PROVIDER_REFUSED),
    ],
)
async def test_an_outage_of_a_service_is_not_the_agents_failure(crm, site, method, statuses, tries, ending):
    site.statuses += statuses
    async with crm.http.request(method, crm.env["CRM_URL"]) as reply:
        assert reply.status == (403 if ending else 404)
    assert len(site.seen) == tries
    assert (crm.session.fault.result().ending if crm.session.fault.done() else None) == ending


async def connect(job, port, token, host="127.0.0.1"):
    reader, writer = await asyncio.open_connection(*job.address.split(":"))
    login = base64.b64encode(f"job:{token}".encode()).decode()
    writer.write(f"CONNECT {host}:{port} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode())
    return int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer


async def test_an_allowed_host_is_reached_plainly_and_by_tunnel(start, site):
    job = await start(tables={"sandbox": {"allow_hosts": [f"127.0.0.1:{site.port}"]}})
    async with job.http.post(site.make_url("/a?b=c"), data=b"sent", proxy=job.env["http_proxy"]) as reply:
        assert "sent" in await reply.text()
    assert job.session.token not in repr(site.seen)
    assert "proxy-authorization" not in site.seen[0][2]

    status, reader, writer = await connect(job, site.port, job.session.token)
    writer.write(b"GET /tunnelled HTTP/1.1\r\nHost: site\r\n\r\n")
    assert status == 200
    assert await reader.readuntil(b"'/tunnelled'")
    await job.session.__aexit__()
    await reader.read()
    assert reader.at_eof()
    writer.close()


async def test_any_other_host_is_blocked_with_the_key_that_would_allow_it(start, site):
    job = await start(tables={"sandbox": {"allow_hosts": ["127.0.0.1:1", "*.example"]}})
    async with job.http.get(site.make_url("/"), proxy=job.env["HTTP_PROXY"]) as reply:
        assert reply.status == 403
    async with job.http.get(site.make_url("/"), proxy=f"http://{job.address}") as reply:
        assert reply.status == 407
    for token, expected in ((job.session.token, 403), ("guess", 407)):
        status, _, writer = await connect(job, site.port, token)
        writer.close()
        assert status == expected

    assert not site.seen
    place = f"127.0.0.1:{site.port}"
    assert job.session.warnings == [
        f'A connection to {place} was blocked. To allow it, add "{place}" to sandbox.allow_hosts.'
    ]


async def test_the_machines_own_proxy_is_used_for_allowed_hosts(start):
    async def company_proxy(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + head)
        writer.close()

    async with await asyncio.start_server(company_proxy, "127.0.0.1", 0) as server:
        environ = {"HTTPS_PROXY": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        job = await start(tables={"sandbox": {"allow_hosts": ["*.localhost"]}}, environ=environ)
        status, reader, writer = await connect(
            job, server.sockets[0].getsockname()[1], job.session.token, "a.localhost"
        )
        assert (status, (await reader.read()).startswith(b"CONNECT a.localhost:")) == (200, True)
        writer.close()


async def test_a_client_that_ignores_no_proxy_still_reaches_its_model(start):
    job = await start()
    request = urllib.request.Request(f"{job.env['OPENAI_BASE_URL']}/models")
    request.add_header("Authorization", f"Bearer {job.env['OPENAI_API_KEY']}")
    request.set_proxy(job.address, "http")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"scripted" in await asyncio.to_thread(lambda: opener.open(request).read())
