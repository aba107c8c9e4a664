"""What all runs share: llama.cpp for each local model, the memo in front of them, and the relay."""

import asyncio
import os
import signal
import socket
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from aiohttp import ClientError, ClientSession, ClientTimeout, TCPConnector, web

from perf.live.answer import save
from perf.live.home import Home
from perf.live.memo import Memo
from perf.live.relay import relay_app
from perf.live.workloads import WORKLOADS

SLOTS = 6
CONTEXT = 8192


async def serve(home: Home, program: Path, models: Path, relay: Path, threads: int) -> None:
    """Until SIGINT or SIGTERM."""
    stop, record = asyncio.Event(), home.path / "servers.json"
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    home.path.mkdir(parents=True, exist_ok=True)
    async with AsyncExitStack() as stack:
        # llama.cpp closes idle connections, and one that is reused just then would fail a call.
        client = ClientSession(connector=TCPConnector(force_close=True), timeout=ClientTimeout())
        await stack.enter_async_context(client)
        addresses, pids = {}, {"serve": os.getpid()}
        for model in sorted({each.model for each in WORKLOADS.values()}):
            port, log = _free_port(), home.path / f"{model}.log"
            with log.open("w") as output:
                process = await asyncio.create_subprocess_exec(
                    *(program, "--model", models / f"{model}.gguf", "--alias", model, "--host", "127.0.0.1"),
                    *f"--port {port} --threads {threads} --parallel {SLOTS}".split(),
                    *f"--ctx-size {SLOTS * CONTEXT} --cache-ram 1024 --flash-attn off".split(),
                    *("--slot-prompt-similarity", "0.3"),
                    stdout=output,
                    stderr=output,
                )
            stack.push_async_callback(_end, process)
            addresses[model], pids[model] = f"http://127.0.0.1:{port}", process.pid
            while not await _is_up(client, addresses[model]):
                if process.returncode is not None:
                    raise SystemExit(f"{program} could not serve {model}. See {log}.")
                await asyncio.sleep(0.2)
        urls = {
            "memo": await listen(stack, Memo(home.path / "memo.sqlite", client, addresses).app()),
            "relay": await listen(stack, relay_app(relay), handler_cancellation=True),
        }
        save(record, urls | {"relay_folder": str(relay), "pids": pids})
        stack.callback(record.unlink)
        print(f"Serving. Answer requests with {relay / 'answer'}.", flush=True)
        await stop.wait()


async def listen(stack: AsyncExitStack, app: web.Application, **options: bool) -> str:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, **options)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}/v1"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def _is_up(client: ClientSession, address: str) -> bool:
    with suppress(ClientError):
        async with client.get(f"{address}/health") as reply:
            return reply.ok
    return False


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
    await process.wait()
