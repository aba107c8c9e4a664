"""One job's use of the gateway: its token, its variables and its calls."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Self, TypeVar

import aiohttp

from siftloop.core.config import Role
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError, Refusal
from siftloop.core.money import Account
from siftloop.core.sandbox import Downloads
from siftloop.core.trace import Call
from siftloop.gateway import failures
from siftloop.gateway.call import ModelCall
from siftloop.gateway.draw import Draw
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.exchange import ProviderReply
from siftloop.gateway.payload import Json, error_message
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import Route
from siftloop.gateway.reuse import ReusedCall
from siftloop.gateway.secrets import Secrets
from siftloop.gateway.state import SessionEnded, SessionState
from siftloop.gateway.unfamiliar import StartFields

T = TypeVar("T")


class Session(SessionState):
    """Leaving it kills the token, ends the calls in flight and settles their money."""

    def __init__(
        self,
        role: Role,
        models: Mapping[str, Endpoint],
        account: Account,
        *,
        dry: bool,
        is_own: bool,
        start_fields: StartFields,
        client: aiohttp.ClientSession,
        live: dict[str, "Session"],
        secrets: Secrets,
        backoff_s: float,
    ) -> None:
        super().__init__(account, secrets, backoff_s)
        self.role, self.models, self.dry, self.client = role, models, dry, client
        self.model = next(iter(models), "")
        self.env = _model_variables(models, self.token)
        """For the sandbox. In the values, `{gateway}` stands for the gateway's host and port."""
        self.commands: dict[str, Callable[[bytes], Coroutine[Any, Any, Json]]] = {}
        """What the job's program may ask of the run itself, by path."""
        self.downloads: Downloads | None = None
        self.draw: Draw | None = None
        """Set for a trial whose calls may be answered from the record."""
        self.bytes_in_flight = 0
        self._is_own, self._start_fields = is_own, start_fields
        self._live = live
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        self._live[self.token] = self
        return self

    async def __aexit__(self, error: object = None, *_: object) -> None:
        self.was_cut_short = error is not None or self.fault.done()
        self._live.pop(self.token, None)
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def check_live(self) -> None:
        if self.token not in self._live:
            raise SessionEnded("This job has ended.")
        super().check_live()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run `work` until it is done or the session ends."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def prepare(self, route: Route, asked: Json, headers: Mapping[str, str]) -> ModelCall:
        """The call that a request stands for. Raises `Refusal` or `SessionEnded` if it cannot be made."""
        self.check_live()
        name = str(asked.get("model"))[:100]
        try:
            model = self._listed(name, route)
            request = route.prepare(asked, model, self.stored)
            if self._is_own:
                self._start_fields.add(model.name, request.unfamiliar)
            elif not model.tariff.free:
                self._start_fields.check(model.name, request.unfamiliar)
        except Refusal as refusal:
            self.refuse(route.label, refusal, name)
            raise
        except InputError as error:  # No fault of the agent's.
            raise self.end(Ending.PROVIDER_REFUSED, str(error)) from error
        if self.dry:
            raise self.end(Ending.OK, "reached its model")
        if self.draw and route.is_billed:
            call: ModelCall = ReusedCall(self, self.client, model, request, headers, self.draw)
        else:
            call = ModelCall(self, self.client, model, request, headers)
        for notice in request.notices:
            self.warn(notice)
        return call

    def refuse(self, path: str, refusal: Refusal, model: str = "") -> None:
        self.warn(str(refusal))
        self.record(Call(path=path[:200], model=model, status=refusal.status, note=f"Refused: {refusal}"))

    def _listed(self, name: str, route: Route) -> Endpoint:
        if not self.models:
            raise Refusal(
                f"A call to '{name}' was refused: there is no model. Add [models.{self.role}].", 404
            )
        if not (model := self.models.get(name)):
            raise Refusal(
                f"A call to '{name}' was refused, since that model is not listed. "
                f'To allow it, add [{self.models[self.model].setting}.also."{name}"].',
                404,
            )
        if route not in APIS[model.api].routes:
            raise Refusal(
                f"A call to '{name}' used {route.label}, but the model's api is {model.api}. "
                f"Set {model.setting}.api to the one that the agent speaks.",
                404,
            )
        return model

    async def ask(self, system: str, user: str, schema: Json | None = None) -> str:
        """The reply of the role's model, without its thinking. Where it is "", the call's note says why.

        A server that can is told to follow the JSON `schema`, which must be fit for OpenAI's strict mode.
        """
        system, user = (self.secrets.scrub_text(text) for text in (system, user))
        if not (model := self.models.get(self.model)):
            raise self.end(Ending.PROVIDER_REFUSED, f"There is no model. Add [models.{self.role}].")
        schema, was_rejected = None if model.rejects_schemas else schema, False
        while True:
            was_switched = model.wants_other_route
            route, asked = APIS[model.api].question(model, system, user, schema)
            try:
                call = self.prepare(route, asked | {"model": model.name}, {})
            except Refusal as refusal:
                raise self.end(Ending.PROVIDER_REFUSED, str(refusal)) from refusal
            try:
                with self.waiting():
                    answer = await self.spawn(call.run())
            except Refusal:
                return ""
            if not answer.is_good and failures.wants_other_route(answer.reply) and not was_switched:
                model.wants_other_route = True
            elif not answer.is_good and schema:
                schema, was_rejected = None, True
            else:
                break
        model.rejects_schemas |= was_rejected and answer.is_good
        text, cause = _text_of(route, answer)
        if cause and call.record:
            call.record.note = f"{cause} {call.record.note}".strip()
        return text


def _model_variables(models: Mapping[str, Endpoint], token: str) -> dict[str, str]:
    """Only the listed providers' variables, since some agents choose a provider by the keys that are set."""
    root, main = "http://{gateway}", next(iter(models.values()), None)
    env = {
        "SIFTLOOP_MODEL": main.name if main else "",
        "SIFTLOOP_API": APIS[main.api].spoken if main else "openai",
    }
    if main:
        env["SIFTLOOP_MAX_OUTPUT_TOKENS"] = str(main.default_limit)
    for model in reversed(list(models.values())):
        env |= APIS[model.api].variables(root, token, model)
    return env if models else env | APIS["openai"].variables(root, token, None)


def _text_of(route: Route, answer: ProviderReply) -> tuple[str, str]:
    """A reply's text without its thinking, or else why there is none."""
    if not answer.is_good:
        return "", f"The provider rejected the request: {error_message(answer.reply)}"
    if declined := route.declined(answer.reply):
        return "", f"The model or its content filter declined to answer: {declined[:300]}"
    # A chat template may have opened the tag, so a closing one alone also ends the thinking.
    text = re.split(r"</think(?:ing)?>", route.text(answer.reply))[-1].strip()
    if re.search(r"<think(?:ing)?>", text):
        return "", "The reply stopped inside an unclosed think tag."
    return text, "" if text else "The reply had no content."
