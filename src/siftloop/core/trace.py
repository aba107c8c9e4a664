"""What one job did, in full. Stored by hash beside the journal, and part of its format."""

from typing import Any

from msgspec import Struct


class Usage(Struct, omit_defaults=True):
    """Token counts. `input` includes the cached kinds, and `output` includes `reasoning`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0


class Call(Struct, kw_only=True, omit_defaults=True):
    """One exchange with a model or a service."""

    path: str
    model: str = ""
    status: int
    request: Any = None
    """The body, without the leading messages that `continues` stands for."""
    continues: tuple[int, int] | None = None
    """An earlier call's index, and how many of its messages this one repeats."""
    unfamiliar: dict[str, Any] = {}
    """What the request held that the gateway has no rule for."""
    reply: Any = None
    """The body; a stream stands as the reply that it adds up to."""
    usage: Usage | None = None
    usd: float = 0.0
    seconds: float = 0.0
    note: str = ""
    replayed: bool = False
    """It was answered from the record, for free. `usd` and `seconds` are what it first took."""


class Trace(Struct, kw_only=True, omit_defaults=True):
    instruction: str = ""
    exit_code: int | None = None
    stdout: str = ""
    stderr: str = ""
    logs: dict[str, str] = {}
    """The text files left in `{out}`."""
    calls: list[Call] = []
    grader_calls: list[Call] = []
    """A model grader's exchanges, which the improver never sees."""
    expected: str | None = None
    feedback: str = ""
    work: dict[str, str] = {}
    private: dict[str, str] = {}
