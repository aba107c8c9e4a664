"""The relay's command line, with which a model or a person answers requests. It needs only Python.

The relay's folder holds all the state:

    queues/QUEUE/open                          locked for as long as the queue's run lasts
    queues/QUEUE/TIME-CONVERSATION.request     locked for as long as its caller waits
    queues/QUEUE/TIME-CONVERSATION.reply       the answerer's message
    queues/QUEUE/TIME-CONVERSATION.response    what the caller got, with the tokens billed
    answerers/NAME.json                        its queues, and the conversation that it holds
"""

import argparse
import fcntl
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PAGE_CHARS = 24_000
WAIT_S = 510.0
POLL_S = 0.5
VANISHED_S = 1200.0
"""An answerer that runs no command for this long loses its conversation."""
SILENT_S = 240.0
"""A caller can drop a conversation without a word. After this long its answerer may turn to another."""
DROPPED_S = 900.0
NAME = re.compile(r"\w[\w.-]*")
MARKER = re.compile(r"^@@@ (call|arg) (\S+)[ \t]*(?:\n|\Z)", re.M)
ESCAPED_MARKER = re.compile(r"^\\(\\*@@@ )", re.M)


class UsageError(Exception):
    """The command changed nothing."""


@dataclass
class Answerer:
    queues: list[str]
    most: int | None = None
    taken: int = 0
    conversation: str | None = None
    request: str | None = None
    """The latest that it was shown, from the relay's folder."""
    replied_at: float | None = None
    pages: list[str] = field(default_factory=list)
    """Those of the request that it has yet to see."""

    @property
    def has_had_enough(self) -> bool:
        return self.most is not None and self.taken >= self.most

    def leave(self) -> None:
        self.conversation, self.request, self.replied_at, self.pages = None, None, None, []


def save(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(value))
    partial.replace(path)


def load(path: Path) -> Any:
    return json.loads(path.read_text())


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A lock ends with its process, so a killed run or server leaves nobody waiting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def conversation_of(request: Path) -> str:
    return request.stem.partition("-")[2]


def is_waiting(request: Path) -> bool:
    return not request.with_suffix(".reply").exists() and is_locked(request)


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def parse_reply(text: str, tools: list[Json]) -> tuple[str, list[Json]]:
    """A reply's text and its calls. A value is all up to the next marker, less its last line break."""
    first, *rest = MARKER.split(text)
    schemas = {tool["function"]["name"]: tool["function"].get("parameters", {}) for tool in tools}
    calls: list[tuple[str, Json]] = []
    for kind, name, value in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if kind == "arg" and calls:
            tool, arguments = calls[-1]
            if name in arguments:
                raise UsageError(f"{tool} gets {name} twice. Start each call with `@@@ call {tool}`.")
            arguments[name] = _argument(tool, schemas[tool], name, _unescaped(value.removesuffix("\n")))
        elif kind == "arg" or value.strip():
            raise UsageError("Write `@@@ call TOOL`, then `@@@ arg NAME` above each value.")
        elif name not in schemas:
            raise UsageError(f"There is no tool {name}. On offer: {', '.join(schemas) or 'none'}.")
        else:
            calls.append((name, {}))
    for name, arguments in calls:
        if missing := [key for key in schemas[name].get("required", ()) if key not in arguments]:
            raise UsageError(f"{name} needs `@@@ arg {missing[0]}`.")
    if not calls and not first.strip():
        raise UsageError("The reply is empty. Give it on standard input.")
    if not calls and tools and re.search("^@@@", first, re.M):
        raise UsageError("A line starts with @@@ and is no marker. Write `@@@ call TOOL` on a line alone.")
    functions = [{"name": name, "arguments": json.dumps(each, ensure_ascii=False)} for name, each in calls]
    return _unescaped(first.strip()), functions


def _unescaped(text: str) -> str:
    return ESCAPED_MARKER.sub(r"\1", text)


def _argument(tool: str, schema: Json, name: str, value: str) -> Any:
    properties = schema.get("properties", {})
    if name not in properties:
        raise UsageError(f"{tool} has no argument {name}. It takes: {', '.join(properties) or 'none'}.")
    if properties[name].get("type", "string") == "string":
        return value
    try:
        return json.loads(value)
    except ValueError:
        raise UsageError(f"{tool}'s {name} is no string, so write it as JSON.") from None


def render(body: Json, earlier: Json | None) -> str:
    """What follows the reply to `earlier`, or the whole request if it does not simply continue that one."""
    messages, parts = body["messages"], []
    seen = len(earlier["messages"]) if earlier else 0
    if earlier and len(messages) > seen + 1 and body | {"messages": messages[:seen]} == earlier:
        parts.append("=== THE CONVERSATION GOES ON ===")
        messages = messages[seen + 1 :]
    else:
        parts.append("=== A CONVERSATION, FROM ITS START. Nothing that you saw before belongs to it. ===")
        tools = [json.dumps(tool["function"], ensure_ascii=False) for tool in body.get("tools", ())]
        parts.append("\n".join(["=== tools", *(tools or ["None. Reply with text."])]))
    for message in messages:
        parts.append(f"=== {message['role']}\n{text_of(message)}")
        for call in message.get("tool_calls", ()):
            parts.append(f"@@@ call {call['function']['name']}")
            for name, value in json.loads(call["function"]["arguments"]).items():
                parts.append(f"@@@ arg {name}\n{value if isinstance(value, str) else json.dumps(value)}")
    return "\n".join(parts)


def paged(text: str) -> list[str]:
    pages = []
    while len(text) > PAGE_CHARS:
        cut = text.rfind("\n", PAGE_CHARS // 2, PAGE_CHARS) + 1 or PAGE_CHARS
        pages.append(text[:cut])
        text = text[cut:]
    return [*pages, text]


class Desk:
    """The commands. Each gives the text to print."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def join(self, name: str, queues: list[str], most: int | None) -> str:
        with locked(self.folder / "lock"):
            save(self._file(name), asdict(Answerer(queues, most)))
        return f"{name} serves {', '.join(queues)}."

    def release(self, name: str) -> str:
        with self._answerer(name) as me:
            me.leave()
        return f"{name} holds no conversation."

    def next(self, name: str, wait_s: float) -> str:
        deadline = time.monotonic() + wait_s
        while True:
            with self._answerer(name) as me:
                if request := self._take(me):
                    earlier = load(self.folder / me.request) if me.request and me.replied_at else None
                    me.request, me.replied_at = str(request.relative_to(self.folder)), None
                    me.pages = paged(render(load(request), earlier))
                    return _turn_page(me)
                if not me.conversation and (me.has_had_enough or self._have_ended(me.queues)):
                    return "=== STOP: there is nothing more for you to answer. ==="
            if time.monotonic() >= deadline:
                return "=== NOTHING YET: run `next` again. ==="
            time.sleep(POLL_S)

    def more(self, name: str) -> str:
        with self._answerer(name) as me:
            if not me.pages:
                raise UsageError("There is no further page. Run `reply`, or `next` to see the request again.")
            return _turn_page(me)

    def reply(self, name: str, text: str, wait_s: float) -> str:
        with self._answerer(name) as me:
            if not me.request or not is_waiting(request := self.folder / me.request):
                raise UsageError("No request waits for your reply any more. Run `next`.")
            if me.pages:
                raise UsageError("You have not seen the whole request. Run `more`.")
            content, calls = parse_reply(text, load(request).get("tools", []))
            save(request.with_suffix(".reply"), {"answerer": name, "content": content, "calls": calls})
            me.replied_at = time.time()
            if not calls:
                me.leave()
        return self.next(name, wait_s)

    def status(self) -> str:
        holders = {each.conversation: name for name, each in self._answerers() if each.conversation}
        lines = []
        for queue in sorted(self.folder.glob("queues/*")):
            waiting = [
                f"{holders.get(conversation_of(each), 'nobody')} ({time.time() - each.stat().st_mtime:.0f} s)"
                for each in self._waiting([queue.name])
            ]
            state = "open" if is_locked(queue / "open") else "ended"
            replies = len(list(queue.glob("*.reply")))
            lines.append(
                f"{queue.name}: {state}, {replies} replies, waiting for: {', '.join(waiting) or '-'}"
            )
        return "\n".join(lines)

    def _take(self, me: Answerer) -> Path | None:
        waiting = self._waiting(me.queues)
        if own := next((each for each in waiting if conversation_of(each) == me.conversation), None):
            return own
        others = dict(self._answerers()) if waiting and not me.has_had_enough else None
        held = {each.conversation for name, each in (others or {}).items() if not self._has_vanished(name)}
        free = next((each for each in waiting if conversation_of(each) not in held), None) if others else None
        if me.request and me.replied_at:
            is_open = is_locked((self.folder / me.request).with_name("open"))
            if is_open and time.time() - me.replied_at < (SILENT_S if free else DROPPED_S):
                return None
        me.leave()
        if free:
            me.conversation, me.taken = conversation_of(free), me.taken + 1
            for name, other in (others or {}).items():
                if other.conversation == me.conversation:
                    other.leave()
                    save(self._file(name), asdict(other))
        return free

    def _waiting(self, patterns: list[str]) -> list[Path]:
        requests = {each for pattern in patterns for each in self.folder.glob(f"queues/{pattern}/*.request")}
        return sorted(filter(is_waiting, requests), key=lambda each: each.name)

    def _have_ended(self, patterns: list[str]) -> bool:
        """A pattern that matches no queue stands for a run that has yet to begin."""
        found = [list(self.folder.glob(f"queues/{pattern}/open")) for pattern in patterns]
        return all(each and not any(map(is_locked, each)) for each in found)

    def _has_vanished(self, name: str) -> bool:
        return time.time() - self._file(name).stat().st_mtime > VANISHED_S

    def _answerers(self) -> Iterator[tuple[str, Answerer]]:
        return ((path.stem, Answerer(**load(path))) for path in self.folder.glob("answerers/*.json"))

    def _file(self, name: str) -> Path:
        if not NAME.fullmatch(name):
            raise UsageError(f"{name!r} is no usable name. Use letters, digits, dots and dashes.")
        return self.folder / "answerers" / f"{name}.json"

    @contextmanager
    def _answerer(self, name: str) -> Iterator[Answerer]:
        with locked(self.folder / "lock"):
            if not self._file(name).exists():
                raise UsageError(f"{name} serves no queue. Check the name, or run `join` first.")
            me = Answerer(**load(self._file(name)))
            yield me
            save(self._file(name), asdict(me))


def _turn_page(me: Answerer) -> str:
    page = me.pages.pop(0)
    if me.pages:
        return f"{page}\n=== MORE: the request has {len(me.pages)} more page(s). Run `more`. ==="
    return f"{page}\n=== YOUR TURN: run `reply`, also to send a closing summary. ==="


def main() -> None:
    parser = argparse.ArgumentParser(prog="answer", description=__doc__.partition("\n")[0])
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent, help="the relay's folder")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("status", help="list the queues, and who is waited for")
    for command, purpose in (
        ("join", "say which queues an answerer serves"),
        ("next", "wait for a request and print it"),
        ("more", "print the request's next page"),
        ("reply", "reply with standard input, then do as `next`"),
        ("release", "let others take over this answerer's conversation"),
    ):
        commands.add_parser(command, help=purpose).add_argument("name", help="the answerer's")
    commands.choices["join"].add_argument("queues", nargs="+", help="names, or patterns with *")
    commands.choices["join"].add_argument("--most", type=int, metavar="N", help="stop after N conversations")
    for command in ("next", "reply"):
        commands.choices[command].add_argument("--wait", dest="wait_s", type=float, default=WAIT_S)
    options = vars(parser.parse_args())
    desk, command = Desk(options.pop("folder")), options.pop("command")
    if command == "reply":
        options["text"] = sys.stdin.buffer.read().decode(errors="replace")
    try:
        sys.stdout.buffer.write(f"{getattr(desk, command)(**options)}\n".encode(errors="replace"))
    except UsageError as error:
        sys.exit(f"=== REFUSED: {error} ===")


if __name__ == "__main__":
    main()
