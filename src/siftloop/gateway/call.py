"""One model call from start to end: reserve, wait for a turn, send, settle and record, and try again."""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import aiohttp

from siftloop.core.endings import Ending
from siftloop.core.errors import JobCapError, OutOfMoneyError, Refusal, StorageError, UnconfirmedError
from siftloop.core.money import Wait
from siftloop.core.trace import Call, Usage
from siftloop.gateway import failures
from siftloop.gateway.billing import Charge, Reservation, charge_for, reservation_for
from siftloop.gateway.counts import Prompt, was_shortened
from siftloop.gateway.endpoint import MAX_OUTPUT_TOKENS, Endpoint
from siftloop.gateway.exchange import NEVER_SENT, Emit, Exchange, ProviderReply
from siftloop.gateway.payload import Json, error_message, table
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import ModelRequest
from siftloop.gateway.state import SessionEnded, SessionState

_PATIENT_QUEUE_S = 1.0
_PATIENT_SILENCE_S = 300.0
_LEAST_LIMIT = 1024
_ABSURD_INPUT = 1_000_000
_OLLAMA_PORT = ":11434"


class ModelCall:
    def __init__(
        self,
        session: SessionState,
        client: aiohttp.ClientSession,
        model: Endpoint,
        request: ModelRequest,
        headers: Mapping[str, str],
    ) -> None:
        self.session, self.client, self.model, self.request = session, client, model, request
        self.headers = {**APIS[model.api].headers(headers, request), **model.headers}
        self.record: Call | None = None
        """The record of the latest try."""
        self.usd = self.seconds = 0.0
        """Of the tries that the model answered."""
        self.caller_left = False
        self._failures = 0
        self._was_cut = False
        self._rounds = model.pacer.rounds
        self._passed = model.pacer.passed
        self._queued_since: float | None = None
        self._queued_s = 0.0
        self._wait: Wait | None = None

    @property
    def held_up(self) -> bool:
        """Whether the caller has waited on more than the model's own work."""
        now = time.monotonic()
        queued_s = self._queued_s + (now - self._queued_since if self._queued_since else 0)
        is_silent = self._wait is not None and now - self._wait.since > _PATIENT_SILENCE_S
        return self._failures > 0 or queued_s > _PATIENT_QUEUE_S or is_silent

    async def run(self, emit: Emit | None = None) -> ProviderReply:
        """The reply, or an error that is the caller's own doing. Else raises `SessionEnded` or `Refusal`."""
        model, session = self.model, self.session
        while True:
            limit_field = self.request.route.limit_field(model)
            answer = await self._try(None if model.breaks_streams else emit)
            if answer.is_good and self._raised_limit(answer):
                continue
            if answer.is_good:
                return answer
            problem = answer.trouble or f"status {answer.status}, {error_message(answer.reply)}"
            trouble = f"{model.name} at {model.base_url} failed: {problem.rstrip('.')}."
            blame = (
                "outage"
                if answer.trouble
                else failures.blame(answer.status, answer.reply, self.request, model)
            )
            if blame == "request" and not answer.emitted and self._adapted(answer, limit_field, trouble):
                continue
            if blame != "outage":
                await self._end_unless_own_fault(answer, blame, trouble)
                return answer
            if answer.emitted:
                # What was read cannot be taken back, so later streams are passed on only when whole.
                model.breaks_streams = True
                raise session.end(Ending.PROVIDER_DOWN, trouble)
            if self.caller_left:
                return answer
            await self._back_off(answer, trouble)

    def _raised_limit(self, answer: ProviderReply) -> bool:
        """A limit that nobody asked for must not fail an agent, so a reply that it cut is asked for again."""
        model, request = self.model, self.request
        if not (request.limit_is_ours and request.route.was_cut(answer.reply)):
            if self._was_cut:
                model.default_limit = max(model.default_limit, request.limit)
            return False
        if self._was_cut or self.caller_left or model.limit_may_shrink or request.limit >= request.ceiling:
            self.session.warn(
                f"A reply of {model.name} was cut short at {request.limit} tokens. "
                f"Raise {model.setting}.max_output_tokens to allow longer ones."
            )
            return False
        self._was_cut, request.limit = True, min(4 * request.limit, request.ceiling)
        if answer.emitted:
            model.default_limit = max(model.default_limit, request.limit)
            raise self.session.end(
                Ending.PROVIDER_DOWN, f"A reply of {model.name} needed a higher output limit."
            )
        return True

    async def _back_off(self, answer: ProviderReply, trouble: str) -> None:
        model, asked_s = self.model, failures.stated_wait(answer.headers, answer.reply)
        if answer.status != 429:
            self._failures += 1
            await asyncio.sleep(self.session.retry_delay(self._failures, asked_s, trouble))
            return
        # A rate limit is one outage for all calls, and it is none while some of them pass.
        pacer = model.pacer
        if pacer.passed > self._passed:
            self._passed, self._rounds, self._failures = pacer.passed, pacer.rounds - 1, 0
        self._failures = max(self._failures + (not pacer.at_once), pacer.rounds - self._rounds, 1)
        delay_s = self.session.retry_delay(self._failures, asked_s, trouble, has_worked=model.answers > 0)
        model.pacer.pause(delay_s, self.session.backoff_s)

    def _adapted(self, answer: ProviderReply, limit_field: str, trouble: str) -> bool:
        model = self.model
        if (notice := failures.adapt(self.request, answer.reply, model, limit_field)) is not None:
            if notice:
                self.session.warn(notice)
            return True
        if model.answers:
            return False
        if key := failures.rejected_pin(answer.reply, model):
            detail = f"{trouble} Change or remove {model.setting}.params.{key}."
            raise self.session.end(Ending.PROVIDER_REFUSED, detail)
        if failures.rejects_limit_field(answer.reply, limit_field):
            detail = f"{trouble} Without an output limit the cost has no bound, so choose another model."
            raise self.session.end(Ending.PROVIDER_REFUSED, detail)
        return False

    async def _end_unless_own_fault(self, answer: ProviderReply, blame: failures.Blame, trouble: str) -> None:
        """Words can mislead. Where they may, the plainest request shows whether any can pass."""
        model = self.model
        if blame == "setup":
            is_setup = not (
                model.answers and answer.status in (400, 403, 404) and (await self._plainest()).is_good
            )
        elif model.answers or answer.emitted or failures.names_its_cause(answer.reply):
            is_setup = False
        else:
            control = await self._plainest()
            is_setup = error_message(control.reply) == error_message(answer.reply)
        if is_setup:
            raise self.session.end(
                Ending.PROVIDER_REFUSED, f"{trouble} {failures.advice(answer.status, answer.reply, model)}"
            )
        if key := failures.rejected_pin(answer.reply, model):
            self.session.warn(f"{trouble} Change or remove {model.setting}.params.{key}.")
        elif not (model.answers or failures.wants_other_route(answer.reply)):
            # Until one call has passed, a rejection may well be the server's set-up, such as a lack of tools.
            self.session.warn(trouble)

    async def _plainest(self) -> ProviderReply:
        route, asked = APIS[self.model.api].question(self.model, "", "Reply with the word OK.", None)
        request = route.prepare(asked, self.model, {})
        request.limit, request.limit_is_ours = min(request.limit, 1024), False
        return await ModelCall(self.session, self.client, self.model, request, {})._try(None)

    async def _try(self, emit: Emit | None) -> ProviderReply:
        model, request, route = self.model, self.request, self.request.route
        prompt = self.session.counts.prompt(request)
        while True:
            data = route.encode(request, model)
            most = prompt.most_usage(len(data))
            reserved = reservation_for(model, most, data) if route.is_billed else Reservation(0.0, most)
            try:
                turn = await self._reserve_and_wait(reserved)
                break
            except OutOfMoneyError:
                request.limit = max(request.limit * 2 // 3, _LEAST_LIMIT)
        exchange = Exchange(model, request, self.session.secrets.scrub_keys, self._heard)
        answer, was_abandoned = exchange.answer, False
        try:
            if self.caller_left or self.session.fault.done():
                answer.may_be_billed, answer.trouble = False, "nobody was waiting for it any more"
            else:
                with self._waiting(f"a reply from {model.name}", is_silence=True):
                    await exchange.run(self.client, data, self.headers, emit)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            answer.may_be_billed &= not isinstance(error, NEVER_SENT)
            answer.trouble = failures.describe(error)
            self._end_if_hopeless(error)
        except Refusal as refusal:
            answer.trouble, was_abandoned = "it was too large", True
            self.session.warn(str(refusal))
            raise
        except BaseException:
            answer.trouble, was_abandoned = "the job ended first", not self.session.was_cut_short
            raise
        finally:
            model.pacer.leave(turn, failures.rate_limit(answer.status, answer.headers, answer.reply))
            self._settle(exchange, reserved, len(data), was_abandoned)
        if answer.is_good and self.record:
            self._remember(self.record, prompt, table(answer.reply), most)
            self._learn(self.record, prompt, table(answer.reply))
        return answer

    def _end_if_hopeless(self, error: Exception) -> None:
        model = self.model
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            detail = f"{model.base_url} has a certificate that is not trusted. Set {model.setting}.ca_file."
            raise self.session.end(Ending.PROVIDER_REFUSED, detail) from error
        if isinstance(error, TimeoutError) and not isinstance(error, NEVER_SENT):
            detail = f"{model.name} at {model.base_url} took a call and never answered it."
            raise self.session.end(Ending.PROVIDER_DOWN, detail) from error

    async def _reserve_and_wait(self, reserved: Reservation) -> float:
        """Gives the time of the turn, which must be left and settled."""
        self.session.check_live()
        self._queued_since = time.monotonic()
        try:
            await self._reserve(*reserved)
            try:
                with self._waiting(f"the rate limit of {self.model.name}", is_silence=False):
                    return await self.model.pacer.enter()
            except BaseException:
                if reserved.usd:
                    self.session.account.settle(reserved.usd, 0.0)
                raise
        finally:
            self._queued_s += time.monotonic() - self._queued_since
            self._queued_since = None

    async def _reserve(self, usd: float, most: Usage) -> None:
        try:
            if usd:
                await self.session.account.reserve(usd)
        except OutOfMoneyError as error:
            if (
                self.model.limit_may_shrink
                and self.request.limit_is_ours
                and self.request.limit > _LEAST_LIMIT
            ):
                raise
            # One absurd request must not end the search for everyone, with most of the money unspent.
            if usd > self.model.call_usd and (most.input > _ABSURD_INPUT or most.output > MAX_OUTPUT_TOKENS):
                detail = f"One call could cost ${usd:.4g}, more than a job may spend (search.max_job_usd)."
                raise self.session.end(Ending.OVER_JOB_CAP, detail) from error
            raise self.session.end(Ending.OUT_OF_MONEY, str(error)) from error
        except JobCapError as error:
            raise self.session.end(Ending.OVER_JOB_CAP, str(error)) from error
        except UnconfirmedError as error:
            raise self.session.end(Ending.PROVIDER_REFUSED, str(error)) from error
        except StorageError as error:
            if not self.session.fault.done():
                self.session.fault.set_exception(error)
            raise SessionEnded(str(error)) from error

    @contextmanager
    def _waiting(self, what: str, *, is_silence: bool) -> Iterator[None]:
        self._wait = wait = Wait(what, time.monotonic(), is_silence, self.model.longest_call_s)
        self.session.account.waits.add(wait)
        try:
            yield
        finally:
            self.session.account.waits.remove(wait)
            self._wait = None

    def _heard(self) -> None:
        if self._wait:
            self._wait.since = time.monotonic()

    def _settle(
        self, exchange: Exchange, reserved: Reservation, sent_bytes: int, was_abandoned: bool
    ) -> None:
        request, answer, session = self.request, exchange.answer, self.session
        charge = charge_for(self.model, request.route, answer, reserved, session.warn)
        if was_abandoned and charge.unconfirmed_usd:
            # Otherwise an agent would seem cheaper for leaving a stream just before its end.
            charge = Charge(charge.unconfirmed_usd, note="It was charged its worst case.")
        if reserved.usd:
            session.account.settle(reserved.usd, charge.usd, charge.unconfirmed_usd)
        paid = charge if reserved.usd else charge._replace(usd=0.0)
        call = self._record(answer, paid, time.monotonic() - exchange.began, sent_bytes)
        if answer.is_good:
            self.usd, self.seconds = self.usd + call.usd, self.seconds + call.seconds
        if charge.usd and self.model.tariff.free:
            detail = f"{self.model.name} states a cost, so {self.model.setting}.price cannot be 0."
            session.end(Ending.PROVIDER_REFUSED, detail)

    def _record(self, answer: ProviderReply, charge: Charge, seconds: float, sent_bytes: int) -> Call:
        request = self.request
        self.record = Call(
            path=request.route.label,
            model=self.model.name,
            status=answer.status,
            request=dict(request.body),
            unfamiliar=request.unfamiliar,
            reply=answer.reply,
            usage=charge.usage,
            usd=charge.usd,
            seconds=seconds,
            note=f"No whole reply came: {answer.trouble}. {charge.note}".strip()
            if answer.trouble
            else charge.note,
        )
        reply_bytes = answer.reply_bytes or len(answer.data)
        if answer.is_good and (kept := request.route.recorded(answer.reply)) is not answer.reply:
            self.record.reply, reply_bytes = kept, 0
        self.session.record(self.record, sent_bytes, reply_bytes)
        return self.record

    def _remember(self, call: Call, prompt: Prompt, reply: Json, most: Usage) -> None:
        """Take note of what a good reply says about the conversation."""
        self.session.stored |= self.request.route.stored(reply, call.usage or most)
        if call.usage:
            self.session.counts.add(prompt, call.usage.input)

    def _learn(self, call: Call, prompt: Prompt, reply: Json) -> None:
        """Take note of what a good reply says about the endpoint."""
        model, session, request = self.model, self.session, self.request
        model.answers += 1
        model.longest_call_s = max(model.longest_call_s or 0.0, call.seconds)
        if call.usage:
            tokens = call.usage.input
            is_local = model.tariff.free or _OLLAMA_PORT in model.base_url
            if is_local and was_shortened(prompt, tokens, model.full_windows, model.context_window):
                raise session.end(Ending.PROVIDER_REFUSED, failures.shortened(model, tokens))
        if request.route.was_cut(reply):
            call.note = f"{call.note} The reply was cut short at the output limit.".strip()
