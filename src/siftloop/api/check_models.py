"""For `check`: the kind of call that the improver and each judge will make, on a small scale."""

import asyncio
from collections.abc import Awaitable
from typing import NamedTuple

from siftloop.api.runtime import Runtime
from siftloop.api.search import read_goal
from siftloop.core.config import Role
from siftloop.core.endings import Ending
from siftloop.core.jobs import Compare, Voted
from siftloop.core.money import Account
from siftloop.core.sandbox import File
from siftloop.gateway.transcript import tool_calls, why_no_answer
from siftloop.jobs.improver import choose_improver
from siftloop.jobs.judge import compare
from siftloop.jobs.propose import EditOrder
from siftloop.jobs.sessions import JobSessions, open_sessions
from siftloop.jobs.worker import Report

PATIENCE_S = 90
_BRIEF = "This only tests the connection. Run `echo OK` with your shell tool, then reply with the word OK."
_PAIR = [{"main.py": File(f"print({answer})\n".encode())} for answer in ("'unknown'", "int(input()) * 2")]


class ModelFindings(NamedTuple):
    problems: list[str]
    warnings: list[str]


async def try_role(runtime: Runtime, role: Role, commit: str, account: Account) -> ModelFindings:
    config = runtime.config
    edits = role == "improver" and not config.improver.is_custom
    async with open_sessions(runtime.gateway, role, account) as sessions:
        if edits:
            improver = choose_improver(config, runtime.hidden)
            order = EditOrder(
                commit=commit, brief=_BRIEF, evidence={}, command=improver.command, tools=improver.tools
            )
            report = await _patiently(sessions.send(order, runtime.worker))
        else:
            report = await _patiently(
                sessions.watch(_greet(sessions) if role == "improver" else _vote(runtime, sessions))
            )
    name, calls, warnings = sessions.main.model, sessions.main.calls, list(sessions.warnings)
    was_answered = any(call.status == 200 and call.usage for call in calls)
    if report.ending in (Ending.OUT_OF_MONEY, Ending.OVER_JOB_CAP, Ending.TIMED_OUT) and was_answered:
        return ModelFindings([], warnings)
    if report.ending in (Ending.OUT_OF_MONEY, Ending.OVER_JOB_CAP):
        return ModelFindings([], [*warnings, f"{name} was not tried. {report.detail} Raise --spend."])
    if report.ending != Ending.OK or (calls and calls[-1].status != 200):
        cause = runtime.gateway.scrub_text(report.detail or why_no_answer(calls))
        return ModelFindings([f"The model {name} does not answer as the {role}. {cause}"], warnings)
    if edits and not tool_calls(calls):
        warnings.append(
            f"{name} called no tool when it was asked to, and an improver edits only through tools. "
            "Start its server with tool calling on, or set another [models.improver]."
        )
    elif isinstance(report.result, Voted) and not report.result.winner:
        warnings.append(
            f"{name} gave no vote that could be read. {why_no_answer(calls)} Set another [models.{role}]."
        )
    return ModelFindings([], warnings)


async def _patiently(work: Awaitable[Report]) -> Report:
    try:
        return await asyncio.wait_for(work, PATIENCE_S)
    except TimeoutError:
        return Report(Ending.TIMED_OUT, f"No reply came in {PATIENCE_S} s.")


async def _greet(sessions: JobSessions) -> Report:
    await sessions.main.ask("", "Reply with the word OK.")
    return Report()


async def _vote(runtime: Runtime, sessions: JobSessions) -> Report:
    first, second = _PAIR
    return Report(
        result=await compare(Compare("a", "b"), first, second, read_goal(runtime.config), sessions.main.ask)
    )
