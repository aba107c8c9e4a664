"""The agent contract: how an agent or an improver is started in a box."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from siftloop.core.endings import Ending
from siftloop.core.errors import TooLargeError
from siftloop.core.excerpt import shorten
from siftloop.core.sandbox import AGENT, EVIDENCE, OUT, Box, Exit, File, Network
from siftloop.core.trace import Trace
from siftloop.jobs.program import Program
from siftloop.jobs.worker import Order, Report, SessionClient

IMPROVER = "/improver"
MOST_LOG_FILES = 50
MOST_LOG_CHARS = 200_000

_INSTRUCTION_FOLDER, _INSTRUCTION_FILE = "/tmp", "instruction.txt"
_UNRESOLVED = re.compile(
    r"(?:getaddrinfo (?:ENOTFOUND|EAI_AGAIN) |Could not resolve host(?:name|:) |Failed to resolve '"
    r"|dial tcp: lookup |UnknownHostException: |Cannot connect to host (?=\S+ \S+ \[Temporary failure))"
    r"([A-Za-z0-9][A-Za-z0-9.-]{0,99})"
)
"""How Node, curl, ssh, urllib3, Go, Java and aiohttp say that they found no name server."""
_PLACEHOLDER = re.compile(r"\{(agent|workspace|instruction|instruction_file|out|model|evidence|improver)\}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Launch:
    program: Program
    instruction: str
    input_is_json: bool = False
    timeout_s: float
    env: Mapping[str, str] = field(default_factory=dict)
    network: Network = "gateway"
    user: str | None = None


async def run_agent(box: Box, launch: Launch, order: Order, client: SessionClient) -> tuple[Exit, Report]:
    words = {
        "agent": box.path(AGENT),
        "workspace": box.path(box.workdir),
        "instruction": launch.instruction.replace("\0", ""),
        "instruction_file": box.path(f"{_INSTRUCTION_FOLDER}/{_INSTRUCTION_FILE}"),
        "out": box.path(OUT),
        "model": order.model,
        "evidence": box.path(EVIDENCE),
        "improver": box.path(IMPROVER),
    }
    used: set[str] = set()

    def fill(text: str) -> str:
        used.update(_PLACEHOLDER.findall(text))
        return _PLACEHOLDER.sub(lambda found: words[found[1]], text)

    program = launch.program
    program.require_model(order.env)
    argv = [fill(word) for word in program.command] or program.argv(box, launch.input_is_json)
    env = {name: fill(value) for name, value in {**program.env, **launch.env}.items()}
    env |= {name: value.replace("{gateway}", box.gateway) for name, value in order.env.items()}
    instruction = launch.instruction.encode(errors="replace")
    if "instruction_file" in used:
        await box.put(_INSTRUCTION_FOLDER, {_INSTRUCTION_FILE: File(instruction)})
    exit = await box.exec(
        argv,
        stdin=instruction,
        env=env,
        timeout_s=launch.timeout_s,
        network=launch.network,
        user=launch.user,
        excused_s=client.excused_s,
    )
    report = report_exit(exit, launch.instruction, launch.timeout_s)
    if launch.network == "gateway":
        report.warnings = [
            f"A connection to {host} was blocked, and its client ignores HTTPS_PROXY. Give the address as "
            f'[services.NAME], or have the client use that proxy and add "{host}" to sandbox.allow_hosts.'
            for host in list(dict.fromkeys(_UNRESOLVED.findall(report.trace.stderr)))[:3]
        ]
    if "out" in used:
        report.trace.logs = await _read_logs(box)
    return exit, report


def report_exit(exit: Exit, instruction: str, timeout_s: float) -> Report:
    stdout, stderr = exit.stdout.decode(errors="replace"), exit.stderr.decode(errors="replace")
    trace = Trace(instruction=instruction, exit_code=exit.code, stdout=stdout, stderr=stderr)
    if exit.timed_out:
        return Report(Ending.TIMED_OUT, f"It ran past its limit of {timeout_s:g} s.", trace)
    if exit.code:
        last_line = (stderr.strip() or stdout.strip() or "no output").splitlines()[-1][-300:]
        return Report(Ending.CRASHED, f"It exited with status {exit.code}: {last_line}", trace)
    return Report(trace=trace)


async def _read_logs(box: Box) -> dict[str, str]:
    with suppress(TooLargeError):
        texts = sorted(
            (name, file.data) for name, file in (await box.get(OUT)).items() if b"\0" not in file.data
        )
        return {
            name.encode(errors="replace").decode(): shorten(data.decode(errors="replace"), MOST_LOG_CHARS)
            for name, data in texts[:MOST_LOG_FILES]
        }
    return {"note.txt": "The logs were too large to keep."}
