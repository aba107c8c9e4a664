"""Running asynchronous work from ordinary code, with Ctrl-C passed on to it."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


class Interrupts:
    """Ctrl-C cancels the work, unless the work has named a handler for it."""

    def __init__(self) -> None:
        self._handler: Callable[[], object] | None = None

    @contextmanager
    def handled_by(self, handler: Callable[[], object]) -> Iterator[None]:
        outer, self._handler = self._handler, handler
        try:
            yield
        finally:
            self._handler = outer

    def deliver(self) -> None:
        if self._handler:
            self._handler()


def run_blocking(work: Callable[[Interrupts], Awaitable[T]]) -> T:
    """Also where an event loop is already running, as in a notebook: the work then gets a thread."""
    interrupts, loop = Interrupts(), asyncio.new_event_loop()

    async def cancellable() -> T:
        task = asyncio.current_task()
        assert task
        with interrupts.handled_by(task.cancel):
            return await work(interrupts)

    def run() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            try:
                return runner.run(cancellable())
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None

    def on_signal(number: int, _: object) -> None:
        # SIGTERM and a closed terminal give no time for running jobs to finish.
        with suppress(RuntimeError):
            for _ in range(1 if number == signal.SIGINT else 2):
                loop.call_soon_threadsafe(interrupts.deliver)

    with _signals(on_signal):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(run).result()
        return run()


@contextmanager
def _signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    wanted = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP] if in_main_thread else []
    # An ignored signal stays ignored, as under nohup.
    before = {n: signal.signal(n, handler) for n in wanted if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
