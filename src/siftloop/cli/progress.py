"""Live progress on standard error: a panel on a terminal, and plain lines anywhere else."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from siftloop.api.runtime import Watch
from siftloop.cli.output import note, plain, warn
from siftloop.engine.loop import Engine
from siftloop.report.progress import RunProgress, describe_progress

SETTING_UP = "Setting up: reading the tasks, and checking the sandbox and the agent"
DRAW_EVERY_S = 0.25
ECHO_COLUMNS = 6
"""Left free for the terminal's echo of ^C, which would otherwise wrap and leave a stale line behind."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 5.0, 60.0
"""Between plain lines. The pause grows, so that a night's log stays readable."""


@contextmanager
def progress() -> Iterator[Watch]:
    console = Console(file=cast(IO[str], _Forgiving(sys.stderr)))
    on_terminal = sys.stderr.isatty() and console.is_interactive
    display = _Panel(console) if on_terminal else _Lines()
    watcher = _Watcher(display)
    try:
        yield watcher.watch
    finally:
        display.close()
        watcher.tell_news()


class _Lines:
    def __init__(self) -> None:
        self._pause_s = FIRST_PAUSE_S
        self._latest = ""
        # Bad input is mostly refused within a moment, and its message should then stand alone.
        self._slow_start = threading.Timer(2, note, [f"{SETTING_UP}."])
        self._slow_start.start()

    def close(self) -> None:
        self._slow_start.cancel()

    def show(self, now: RunProgress) -> float:
        """Gives the seconds until it wants to be called again."""
        self._slow_start.cancel()
        facts = [now.money, now.time, now.tried, now.standing and f"leader {now.standing}"]
        facts.append(now.running and f"running {now.running}")
        note(f"{now.phase}: {'; '.join(filter(None, facts))}.")
        if now.latest and now.latest != self._latest:
            self._latest = now.latest
            note(f"  Latest: {now.latest}")
        self._pause_s = min(self._pause_s * 1.1, LONGEST_PAUSE_S)
        return self._pause_s


class _Panel:
    """Drawn by rich's own thread, so that a slow or stopped terminal does not hold up the run."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._now: RunProgress | None = None
        self._spinner = Spinner("dots" if console.encoding.startswith("utf") else "line", style="blue")
        self._live = Live(
            console=console,
            get_renderable=self._draw,
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
        )
        self._live.start(refresh=True)

    def close(self) -> None:
        self._live.stop()

    def show(self, now: RunProgress) -> float:
        self._now = now
        return DRAW_EVERY_S

    def _draw(self) -> RenderableType:
        if not (now := self._now):
            self._spinner.update(text=SETTING_UP)
            return self._spinner
        self._spinner.update(text=Text.assemble((now.phase, "bold"), f"  {now.time}"))
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(1, now.done, width=28, complete_style="blue"), f"{now.done:.0%}")
        table = Table.grid(padding=(0, 2), expand=True)
        table.width = max(self._console.width - ECHO_COLUMNS, 20)
        table.add_column(style="dim", no_wrap=True)
        table.add_column(ratio=1)
        table.add_row("  Done", bar)
        rows = {"Spent": now.money, "Leader": now.standing, "Tried": now.tried}
        for label, text in (rows | {"Running": now.running or "nothing", "Latest": now.latest}).items():
            if text:
                table.add_row(f"  {label}", Text(plain(text), no_wrap=True, overflow="ellipsis"))
        return Group(self._spinner, table)


class _Watcher:
    def __init__(self, display: _Lines | _Panel) -> None:
        self._display = display
        self._engine: Engine | None = None
        self._due = 0.0
        self._warnings_told = 0
        self._phase: object = None

    def watch(self, engine: Engine) -> None:
        self._engine = engine
        if len(engine.state.warnings) > self._warnings_told:
            self.tell_news()
        if not engine.state.searching and engine.state.looks and not engine.state.looks[-1].tasks:
            return
        phase = (engine.state.searching, engine.halt)
        if phase != self._phase:
            self._phase, self._due = phase, 0.0
            self._tell_halt(engine)
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._display.show(describe_progress(engine))

    def tell_news(self) -> None:
        warnings = self._engine.state.warnings if self._engine else []
        for warning in warnings[self._warnings_told :]:
            warn(warning)
        self._warnings_told = len(warnings)

    def _tell_halt(self, engine: Engine) -> None:
        if engine.halt and engine.running:
            how, why = engine.halt
            if how == "interrupted":
                note("Interrupted: the running jobs are finishing. Press Ctrl-C again to stop them now.")
            else:
                note(f"Pausing once the running jobs have finished. {why}")


class _Forgiving:
    """A stream whose failures are ignored: a closed terminal must not end a paid run."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)
            self._stream.flush()

    def flush(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
