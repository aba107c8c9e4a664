"""`search.executor = "ray"`: joins a running cluster for the length of a run. It never starts one."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.util import find_spec
from typing import Any

from siftloop.cluster.dispatch import Dispatcher
from siftloop.cluster.fleet import Fleet
from siftloop.cluster.node import code_digest
from siftloop.cluster.process import LinkedProcess
from siftloop.core.errors import InputError, SiftloopError
from siftloop.core.extras import install_command
from siftloop.jobs.worker import Worker, WorkerConfig
from siftloop.transport.http import is_loopback
from siftloop.transport.rpc import Link, pump

_PASSED_ON = ("RAY_", "PYTHON", "PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "LANG", "LC_")
_GRACE_S = 10


@asynccontextmanager
async def ray_worker(given: WorkerConfig) -> AsyncIterator[Worker]:
    if not find_spec("ray"):
        command = install_command("ray")
        raise InputError(f'search.executor = "ray" needs the ray extra. Run: {command}')
    wait_s = _wait_s()
    code_digest()  # Of the code that was loaded, whatever is installed later.
    async with AsyncExitStack() as stack:
        child = await LinkedProcess("driver", _environment(given.gateway.scrub), given.scratch).connect()
        stack.push_async_callback(child.end, _GRACE_S)
        driver = Link(child.writer.write)
        _run_beside(stack, pump(child.reader, driver, "Ray ended the connection"))
        await _connect(driver, given.config.search.address or "auto", wait_s, child)
        await require_token(driver, given.warn)
        yield await stack.enter_async_context(cluster_worker(driver, given, wait_s))


@asynccontextmanager
async def cluster_worker(driver: Link, given: WorkerConfig, wait_s: float) -> AsyncIterator[Worker]:
    """Works on the machines that `driver` lists."""
    async with AsyncExitStack() as stack:
        _run_beside(stack, (fleet := Fleet(driver, given)).watch())
        await fleet.require_a_node(wait_s)
        yield Dispatcher(fleet, given.warn, wait_s)


async def _connect(driver: Link, address: str, wait_s: float, child: LinkedProcess) -> None:
    if address == "local":
        raise InputError("search.address is 'local', but siftloop starts no cluster. Run `ray start` first.")
    alarm = asyncio.get_running_loop().call_later(wait_s, driver.close, f"no answer in {wait_s:g} s")
    try:
        await driver.call("connect", address)
    except SiftloopError as error:
        said = f"; Ray said: {child.last_log_line()}" if driver.lost else ""
        raise InputError(
            f"Cannot join the Ray cluster at '{address}' ({error}{said}). Run siftloop on one of its nodes, "
            "with its token, and set search.address to the head's host:port."
        ) from None
    finally:
        alarm.cancel()


async def require_token(driver: Link, warn: Callable[[str], None]) -> None:
    if (mode := os.environ.get("RAY_AUTH_MODE", "").lower()) == "token":
        return
    risk = "RAY_AUTH_MODE is not token, so whoever reaches Ray's ports can run code here and read your keys."
    if mode != "disabled" and not all(
        is_loopback(address) for _, address, *_ in await driver.call("machines")
    ):
        raise InputError(
            f"{risk} Set it and RAY_AUTH_TOKEN for every node, and here. If the cluster is shut off "
            "in another way, set RAY_AUTH_MODE=disabled."
        )
    warn(f"{risk} Set it for every node, and here.")


def _environment(scrub: Callable[[bytes], bytes]) -> dict[str, str]:
    """Only what Ray needs. A submitted job's runtime environment would be handed to every node."""
    wanted = {name: os.fsencode(value) for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    clean = {name: os.fsdecode(value) for name, value in wanted.items() if scrub(value) == value}
    clean.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)
    return clean | {"RAY_USAGE_STATS_ENABLED": "0"}


def _run_beside(stack: AsyncExitStack, work: Coroutine[Any, Any, None]) -> None:
    async def stop() -> None:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    task = asyncio.create_task(work)
    stack.push_async_callback(stop)


def _wait_s() -> float:
    text = os.environ.get("SIFTLOOP_CLUSTER_WAIT_S") or "120"
    if not text.isdecimal() or not int(text):
        raise InputError(f"SIFTLOOP_CLUSTER_WAIT_S is '{text}'. Set it to whole seconds, such as 120.")
    return int(text)
