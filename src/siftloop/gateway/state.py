"""What a session has seen: its calls, its waiting, its warnings, and the fault that ends it."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_hex
from typing import Any

import msgspec

from siftloop.core.endings import Ending, Fault
from siftloop.core.errors import SiftloopError
from siftloop.core.money import Account
from siftloop.core.trace import Call, Usage
from siftloop.gateway.counts import TokenCounts
from siftloop.gateway.payload import table
from siftloop.gateway.protocols import ROUTES
from siftloop.gateway.secrets import Secrets

MAX_RECORDED_BYTES = 16 << 20
MAX_RECORDED_CALLS = 10_000
MAX_WARNINGS = 20
FULLY_EXCUSED_FREE_CALLS = 100
LATER_EXCUSED_SHARE = 0.9
"""Money ends a loop of paid calls. This ends a loop of free ones, within ten times the time limit."""
LONGEST_RETRY_AFTER_S = 300
_OPEN_CONVERSATIONS = 8


class SessionEnded(SiftloopError):
    """The job must end now, for the reason in its session's `fault`."""


class SessionState:
    def __init__(self, account: Account, secrets: Secrets, backoff_s: float) -> None:
        self.token = f"sk-job-{token_hex(16)}"
        self.account = account
        self.secrets = secrets
        self.fault: asyncio.Future[Fault] = asyncio.get_running_loop().create_future()
        self.calls: list[Call] = []
        self.warnings: list[str] = []
        self.stored: dict[str, int] = {}
        """The tokens behind each id under which the provider keeps something for this job."""
        self.counts = TokenCounts()
        self.backoff_s = backoff_s
        self.was_cut_short = False
        """The job was ended from outside, so the calls that it left running are not its doing."""
        self._free_calls = 0
        self._has_progress = False
        self._waits = 0
        self._waiting_since = 0.0
        self._excused_s = 0.0
        self._recorded_bytes = 0
        self._conversations: list[tuple[int, list[Any]]] = []

    @property
    def excuses_all_waiting(self) -> bool:
        return self._free_calls < FULLY_EXCUSED_FREE_CALLS

    @property
    def excused_s(self) -> float:
        """Seconds so far during which at least one call was waiting on a provider, a queue or back-off."""
        share = 1.0 if self.excuses_all_waiting else LATER_EXCUSED_SHARE
        return self._excused_s + (share * (time.monotonic() - self._waiting_since) if self._waits else 0.0)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._count_waits(1)
        try:
            yield
        finally:
            self._count_waits(-1)

    def _count_waits(self, change: int) -> None:
        self._excused_s, self._waiting_since = self.excused_s, time.monotonic()
        self._waits += change

    def warn(self, text: str) -> None:
        text = self.for_users(text)
        if text not in self.warnings and len(self.warnings) < MAX_WARNINGS:
            self.warnings.append(text)

    def end(self, ending: Ending, detail: str) -> SessionEnded:
        """Set the fault, unless there is one, and give the error to raise."""
        detail = self.for_users(detail)
        if not self.fault.done():
            self.fault.set_result(Fault(ending, detail))
        return SessionEnded(detail)

    def check_live(self) -> None:
        if self.fault.done():
            raise SessionEnded("This job has ended.")

    def for_users(self, text: str) -> str:
        return printable(self.secrets.scrub_text(text))

    def retry_delay(self, failures: int, asked_s: float, trouble: str, *, has_worked: bool = False) -> float:
        """The wait before the next try, or else the job's end. Once calls have worked, it lasts 90 s."""
        if asked_s > LONGEST_RETRY_AFTER_S:
            raise self.end(Ending.PROVIDER_DOWN, f"{trouble} It asks for a wait of {asked_s:.0f} s.")
        if failures >= (10 if has_worked or self._has_progress else 7):
            raise self.end(Ending.PROVIDER_DOWN, f"{trouble} It was tried {failures} times.")
        planned_s = self.backoff_s * min(2 ** (failures - 1), 120)
        return max(asked_s, planned_s * random.uniform(0.75, 1.25))

    def record(self, call: Call, request_bytes: int = 0, reply_bytes: int = 0) -> None:
        self._count_waits(0)
        self._free_calls += not call.usd
        self._has_progress |= call.status == 200
        if len(self.calls) >= MAX_RECORDED_CALLS:
            self._add_to_last(call)
            return
        if self._recorded_bytes < MAX_RECORDED_BYTES:
            if self._shorten(call):
                request_bytes = len(msgspec.json.encode(call.request))
            self._recorded_bytes += request_bytes + reply_bytes
        if self._recorded_bytes >= MAX_RECORDED_BYTES:
            call.request = call.reply = call.continues = None
            call.note = f"{call.note} Its text is not kept: the job's record is full.".strip()
            self._conversations.clear()
        self.calls.append(call)

    def _shorten(self, call: Call) -> bool:
        """Leave out the leading messages that a recent call already holds."""
        route = ROUTES.get(call.path)
        if not (key := route and route.conversation_key(table(call.request))):
            return False
        messages = call.request[key]
        shared, index = max(((_shared(messages, old), i) for i, old in self._conversations), default=(0, 0))
        self._conversations = [*self._conversations[1 - _OPEN_CONVERSATIONS :], (len(self.calls), messages)]
        if shared:
            call.request, call.continues = {**call.request, key: messages[shared:]}, (index, shared)
        return bool(shared)

    def _add_to_last(self, call: Call) -> None:
        last = self.calls[-1]
        counts = (msgspec.structs.astuple(one.usage or Usage()) for one in (last, call))
        self.calls[-1] = Call(
            path="",
            status=call.status,
            usage=Usage(*map(sum, zip(*counts, strict=True))),
            usd=last.usd + call.usd,
            seconds=last.seconds + call.seconds,
            note="This stands for all further calls.",
        )


def printable(text: str) -> str:
    return "".join(sign if sign.isprintable() else " " for sign in text)


def _shared(new: list[Any], old: list[Any]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next((i for i, (a, b) in enumerate(zip(new, old, strict=False)) if a != b), len(new))
