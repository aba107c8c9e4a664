"""Fields that the gateway has no rule for, and its rules beside the SDKs' request types."""

import ast
import typing
from uuid import uuid4

import pytest
from anthropic.types.beta import message_create_params
from openai.types import embedding_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from pydantic.alias_generators import to_camel
from typing_extensions import get_type_hints, is_typeddict

from siftloop.gateway.endpoint import LIMIT_FIELDS, TIER_FIELDS
from siftloop.gateway.protocols import ROUTES
from siftloop.gateway.protocols.gemini import GENERATE
from tests.support import clients


async def as_child(job, route="chat/completions", **fields):
    async with job.gateway.open("agent", job.purse) as child:
        return await job.post(route, {"authorization": f"Bearer {child.token}"}, **fields)


async def test_a_child_sends_an_unknown_field_only_as_the_start_did(start):
    job = await start(own=True)
    cheap = {"sort": "price", "max_price": {"prompt": 1}}
    assert (await as_child(job, provider=cheap))[0] == 400
    await job.post(provider=cheap, keep_special=False)
    assert (await as_child(job, provider=cheap, keep_special=False))[0] == 200
    assert [(body["provider"], body["keep_special"]) for body in job.provider.requests] == [
        (cheap, False)
    ] * 2

    for dearer in (
        {"provider": cheap | {"sort": "throughput"}},
        {"provider": cheap | {"max_price": {"prompt": 99}}},
        {"provider": {"sort": "price"}},
        {"provider": cheap | {"order": ["dear"]}},
        {"turbo": True},
        {"reasoning": {"depth": "ultra"}},
        {"tools": [{"type": "oracle"}]},
        {"messages": [{"role": "user", "content": [{"type": "hologram"}]}]},
    ):
        status, text = await as_child(job, **dearer)
        assert (status, "as the starting agent has not" in text) == (400, True), dearer
    assert len(job.provider.requests) == 2


async def test_what_differs_between_the_starts_own_calls_may_differ_for_a_child(start):
    job = await start(own=True)
    for number in range(8):
        await job.post(trace={"id": str(uuid4()), "title": f"task {number}", "turn": number})
    await job.post(session=str(uuid4()))
    fields = {"trace": {"id": str(uuid4()), "title": "another", "turn": 3}, "session": str(uuid4())}
    assert (await as_child(job, **fields))[0] == 200


async def test_a_child_cannot_add_to_a_pinned_field(start):
    job = await start(params={"provider": {"sort": "price"}})
    assert (await job.post(provider={"sort": "latency"}))[0] == 200
    assert (await job.post(provider={"order": ["dear"]}))[0] == 400


async def test_any_unknown_field_reaches_a_free_model(start):
    job = await start(price={"input": 0, "output": 0})
    await job.post(mirostat=2)
    assert job.provider.requests[0]["mirostat"] == 2


def members(hint):
    if is_typeddict(hint) or isinstance(hint, str):
        yield hint
    else:
        for inner in typing.get_args(hint):
            yield from members(inner)


@pytest.mark.parametrize(
    ("path", "params", "left_to_the_start"),
    [
        ("chat/completions", completion_create_params.CompletionCreateParamsStreaming, "moderation"),
        (
            "responses",
            response_create_params.ResponseCreateParamsStreaming,
            "moderation access_programs image storage_routing clock",
        ),
        ("embeddings", embedding_create_params.EmbeddingCreateParams, ""),
        (
            "messages",
            message_create_params.MessageCreateParamsStreaming,
            "billing_policy fallback_credit_token resumption server_timeout_minutes",
        ),
    ],
)
def test_every_field_and_tool_of_the_sdks_has_been_judged(path, params, left_to_the_start):
    """When an SDK gains one, read what it costs, and give it a rule or list it here."""
    route, hints = ROUTES[f"/v1/{path}"], get_type_hints(params)
    sent_as_headers = {"betas", "user_profile_id", "workspace_id"}
    fields = hints.keys() - route.fields - route.refused - {*LIMIT_FIELDS, *TIER_FIELDS} - sent_as_headers
    kinds = {kind for tool in members(hints.get("tools")) for kind in members(get_type_hints(tool)["type"])}
    tools = {
        kind
        for kind in route.tools({"tools": [{"type": kind} for kind in kinds]})
        if kind and not (route.client_tools.fullmatch(kind) or route.hosted_tools.fullmatch(kind))
    }
    assert fields | tools == set(left_to_the_start.split())
    assert not route.fields & route.refused


@pytest.mark.heavy
def test_every_field_and_tool_of_google_genai_has_been_judged():
    """It is installed among the clients, which run only in a sandbox, so its types are read as text."""
    assert clients.shown()
    source = next(clients.HOME.glob("lib/python*/site-packages/google/genai/types.py")).read_text()
    declared = {
        node.name: {to_camel(each.target.id) for each in node.body if isinstance(each, ast.AnnAssign)}
        for node in ast.parse(source).body
        if isinstance(node, ast.ClassDef)
    }
    route = GENERATE
    judged = route.fields | route.refused | route.settings | route.refused_settings | set(TIER_FIELDS)
    never_sent = "httpOptions shouldReturnHttpResponse automaticFunctionCalling automaticContinuation"
    left_to_the_start = (
        "audioTimestamp audioTranscriptionConfig cacheControl generationOutputConfig modelArmorConfig"
    )
    assert declared["GenerateContentConfig"] - judged == {*never_sent.split(), *left_to_the_start.split()}
    kinds = set(route.tools({"tools": [{key: {} for key in declared["Tool"]}]})) - {None}
    assert {kind for kind in kinds if not route.hosted_tools.fullmatch(kind)} == {"computerUse"}
    assert not route.fields & route.refused and not route.settings & route.refused_settings
