"""From the configuration to a gateway, or to a sentence that says what to change."""

import asyncio
import json
import socket
import ssl
import subprocess
import sys

import pytest

from siftloop.core.endings import Ending
from siftloop.core.errors import InputError
from siftloop.gateway.models import models_of
from siftloop.gateway.secrets import Secrets
from siftloop.gateway.server import Gateway
from tests.support.gateway import configured
from tests.support.project import write
from tests.support.provider import KEY, Provider, text_of

LOCAL = {"name": "mine", "base_url": "http://127.0.0.1:1/v1", "price": {"input": 0, "output": 0}}
KEYS = {"OPENAI_API_KEY": "openai-key-1", "ANTHROPIC_API_KEY": "anthropic-key-1"}


def gateway_for(model, environ=KEYS, **tables):
    return Gateway(configured(models={"agent": model}, **tables), ["agent", "judge", "strong_judge"], environ)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "gemini-2.5-pro"}, "GEMINI_API_KEY is not set"),
        ({"name": "mine"}, "models.agent.base_url"),
        (LOCAL | {"api": "opnai"}, "models.agent.api is 'opnai'. Choose one of anthropic, azure"),
        (LOCAL | {"price": None}, r"\[models.agent\].*input = 0, output = 0"),
        (LOCAL | {"price": {"input": 1}}, "no output price"),
        (LOCAL | {"also": {"other": {}}}, r'No price.*also."other"'),
        (LOCAL | {"base_url": "localhost:8080"}, "must be an address"),
        (LOCAL | {"api_key_env": "MY_KEY"}, "MY_KEY is not set"),
        (LOCAL | {"api_key_env": KEY}, "^models.agent.api_key_env takes the name"),
        (LOCAL | {"headers": {"X-A": "a\r\nb: c"}}, "not a valid header"),
        (LOCAL | {"params": {"model": "other"}}, "cannot be pinned"),
        (LOCAL | {"params": {"web_search_options": {}}}, "without a bound"),
        (LOCAL | {"ca_file": "missing.pem"}, "ca_file"),
        ({"name": "gpt-5-mini", "params": {"service_tier": "priority"}}, "with this service_tier"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(InputError, match=message):
        gateway_for(model)


def test_each_key_goes_to_its_own_provider_only():
    def resolved(model):
        return list(models_of(configured(models={"agent": model}), "agent", Secrets(KEYS)).values())

    also = {"claude-haiku-4-5": {}, "text-embedding-3-small": {}}
    _, small, embedder = resolved({"name": "claude-sonnet-4-5", "params": {"top_k": 5}, "also": also})
    assert (small.base_url, small.params) == ("https://api.anthropic.com", {"top_k": 5})
    assert small.headers["x-api-key"] == "anthropic-key-1"
    assert (embedder.headers["authorization"], embedder.params) == ("Bearer openai-key-1", {})
    assert "authorization" not in resolved(LOCAL | {"base_url": "https://models.example/v1"})[0].headers


def test_a_key_is_not_inherited_by_a_model_on_another_host():
    also = {
        "near": {"price": LOCAL["price"]},
        "far": {"price": LOCAL["price"], "base_url": "https://a.example"},
    }
    config = configured(models={"agent": LOCAL | {"api_key_env": "OPENAI_API_KEY", "also": also}})
    models = models_of(config, "agent", Secrets(KEYS))
    assert [name for name, model in models.items() if "authorization" in model.headers] == ["mine", "near"]


def test_all_free():
    assert gateway_for(LOCAL).all_free
    assert not gateway_for(LOCAL | {"also": {"gpt-5-mini": {}}}).all_free


def test_scrub_removes_every_secret_however_it_is_escaped():
    environ = {"KEY": 'odd"key/0123', "CRM": "crm-token-1", "TEAM": "team-secret-1"}
    headers = {"X-Auth": "Bearer header-secret", "X-Team": "${TEAM}", "X-Title": "research-team"}
    services = {"crm": {"url": "http://127.0.0.1:1", "url_env": "CRM_URL", "token_env": "CRM"}}
    gateway = gateway_for(LOCAL | {"api_key_env": "KEY", "headers": headers}, environ, services=services)
    text = json.dumps([*environ.values(), "header-secret", "research-team"])
    assert json.loads(gateway.scrub(text.encode())) == [*["[secret]"] * 4, "research-team"]


async def test_a_guessed_secret_alters_nothing_between_an_agent_and_its_model(start):
    env = {"SORT_KEY": "priority", "STOP_TOKEN": "FINAL_ANSWER", "DB_PASSWORD": "overdraft"}
    agent = {"path": ".", "command": ["true"], "env": env}
    job = await start(text_of, tables={"agent": agent}, headers={"X-Routing-Key": "research"})
    words = "priority FINAL_ANSWER overdraft research"
    assert words in (await job.post(messages=[{"role": "user", "content": words}]))[1]
    assert job.gateway.scrub_text(words) == "priority FINAL_ANSWER [secret] research"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", f"MODE=fast\r\nexport ANY='{KEY}'\r\n"),
        ("data/deep/settings.json", json.dumps({"key": KEY})),
        ("data/notes.txt", "The other provider's is xai-0123456789abcdef"),
        ("data/.env.local", "ANTHROPIC_API_KEY=sk-ant-never-exported-0123"),
    ],
)
def test_data_that_holds_a_providers_key_is_refused(tmp_path, name, text):
    write(tmp_path, {name: text})
    agent = {"path": tmp_path, "command": ["true"], "data": [name.partition("/")[0]]}
    model, environ = LOCAL | {"api_key_env": "MINE"}, {"MINE": KEY, "XAI_API_KEY": "xai-0123456789abcdef"}
    with pytest.raises(InputError, match=f"{name} holds the key"):
        gateway_for(model, environ, agent=agent)
    write(tmp_path, {name: "OPENAI_API_KEY=sk-your-key-here"})
    assert gateway_for(model, environ, agent=agent)


async def test_a_role_without_a_model_has_its_calls_refused(start):
    job = await start(tables={"models": {}})
    assert (job.session.model, (await job.post(model="gpt-5"))[0]) == ("", 404)
    assert "[models.agent]" in job.session.warnings[0]


async def test_a_connection_can_be_handed_over(start):
    job = await start()
    inside, outside = socket.socketpair()
    await job.gateway.accept(outside)
    reader, writer = await asyncio.open_connection(sock=inside)
    writer.write(f"GET /v1/models HTTP/1.0\r\nx-api-key: {job.session.token}\r\n\r\n".encode())
    assert b"scripted" in await reader.read()
    writer.close()


@pytest.mark.heavy
async def test_a_company_certificate_authority(start, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    assert (await (await start(Provider(tls=tls), ca_file=certificate)).post())[0] == 200
    job = await start(Provider(tls=tls))
    await job.post()
    assert job.session.fault.result().ending == Ending.PROVIDER_REFUSED
    assert "models.agent.ca_file" in job.session.fault.result().detail


def test_imports_stay_light():
    code = f"""
import sys, siftloop.gateway.transcript
assert "aiohttp" not in sys.modules
from siftloop.core.config import Config
from siftloop.gateway.server import Gateway
Gateway(Config(tasks={{"path": "t"}}, models={{"agent": {LOCAL}}}), ["agent"], {{}})
assert "genai_prices" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
