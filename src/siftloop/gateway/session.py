"""One job's use of the gateway: its token, its variables and its calls."""

import asyncio
from collections.abc import Coroutine, Mapping
from secrets import token_hex
from typing import Any, Self, TypeVar

import aiohttp

from siftloop.core.config import Role
from siftloop.core.endings import Ending
from siftloop.core.errors import Refusal
from siftloop.core.money import Account
from siftloop.core.trace import Call
from siftloop.gateway.bounds import order_for
from siftloop.gateway.models import Model
from siftloop.gateway.relay import Relay
from siftloop.gateway.secrets import Secrets
from siftloop.gateway.tab import SessionEnded, Tab
from siftloop.gateway.wire import CHAT, MESSAGES, Json, answer_of, error_message, table

__all__ = ["Session", "SessionEnded"]

ANTHROPIC_VERSION = "2023-06-01"
T = TypeVar("T")


class Session(Tab):
    """Leaving it kills the token, ends the calls in flight and settles their money."""

    def __init__(
        self,
        role: Role,
        models: Mapping[str, Model],
        account: Account,
        *,
        dry: bool,
        client: aiohttp.ClientSession,
        live: dict[str, "Session"],
        secrets: Secrets,
        backoff_s: float,
    ) -> None:
        super().__init__(account, secrets, backoff_s)
        self.role, self.models, self.dry, self.client = role, models, dry, client
        self.token = f"sk-job-{token_hex(16)}"
        self.model = next(iter(models), "")
        self.env = _model_variables(models, self.token)
        """For the sandbox. In the values, `{gateway}` stands for the gateway's host and port."""
        self.bytes_in_flight = 0
        self._live = live
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        self._live[self.token] = self
        return self

    async def __aexit__(self, *_: object) -> None:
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

    def relay(self, route: str, asked: Json, headers: Mapping[str, str]) -> Relay:
        """The call that a request stands for. Raises `Refusal` or `SessionEnded` if it cannot be made."""
        self.check_live()
        name = str(asked.get("model"))[:100]
        try:
            model = self._listed(name, route)
            order = order_for(route, asked, model, self.stored)
        except Refusal as refusal:
            self.refuse(f"/v1/{route}", refusal, name)
            raise
        if self.dry:
            raise self.end(Ending.OK, "reached its model")
        if model.api == "anthropic":
            headers = {"anthropic-version": ANTHROPIC_VERSION, **headers}
        return Relay(self, self.client, model, order, headers)

    def refuse(self, path: str, refusal: Refusal, model: str = "") -> None:
        self.warn(str(refusal))
        self.record(Call(path=path[:200], model=model, status=refusal.status, note=f"Refused: {refusal}"))

    def _listed(self, name: str, route: str) -> Model:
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
        if (model.api == "anthropic") != route.startswith(MESSAGES):
            raise Refusal(
                f"A call to '{name}' used /v1/{route}, but the model's api is {model.api}. "
                f"Set {model.setting}.api to the one that the agent speaks.",
                404,
            )
        return model

    async def ask(self, system: str, user: str) -> str:
        """The reply of the role's model, without its thinking. Where it is "", the call's note says why."""
        system, user = (self.secrets.scrub_text(text) for text in (system, user))
        messages = [{"role": "user", "content": user}]
        asked: Json = {"model": self.model, "messages": messages}
        route = MESSAGES if self.models and self.models[self.model].api == "anthropic" else CHAT
        if system and route == MESSAGES:
            asked["system"] = system
        elif system:
            messages.insert(0, {"role": "system", "content": system})
        try:
            relay = self.relay(route, asked, {})
        except Refusal as refusal:
            raise self.end(Ending.PROVIDER_REFUSED, str(refusal)) from refusal
        try:
            with self.waiting():
                answer = await self.spawn(relay.run())
        except Refusal:
            return ""
        if answer.status == 200:
            text, cause = answer_of(table(answer.reply))
        else:
            text, cause = "", f"The provider rejected the request: {error_message(answer.reply)}"
        if cause and relay.call:
            relay.call.note = f"{cause} {relay.call.note}".strip()
        return text


def _model_variables(models: Mapping[str, Model], token: str) -> dict[str, str]:
    """Only the listed providers' variables, since some agents choose a provider by the keys that are set."""
    root, main = "http://{gateway}", next(iter(models.values()), None)
    apis = {model.api: model for model in reversed(list(models.values()))}
    env = {
        "SIFTLOOP_MODEL": main.name if main else "",
        "SIFTLOOP_API": "anthropic" if main and main.api == "anthropic" else "openai",
    }
    if "anthropic" in apis:
        env |= {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_BASE": root, "ANTHROPIC_API_KEY": token}
    if set(apis) != {"anthropic"}:
        env |= {"OPENAI_BASE_URL": f"{root}/v1", "OPENAI_API_BASE": f"{root}/v1", "OPENAI_API_KEY": token}
    if azure := apis.get("azure"):
        env |= dict.fromkeys(("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"), root)
        env |= dict.fromkeys(("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"), token)
        env |= dict.fromkeys(("OPENAI_API_VERSION", "AZURE_API_VERSION"), azure.api_version)
    return env
