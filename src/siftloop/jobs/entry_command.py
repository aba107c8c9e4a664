"""Calls `agent.entry` with the task on standard input, and prints what it returns.

usage: python3 -c THIS AGENT_FOLDER MODULE:NAME text|json
"""

# This runs inside a trial's sandbox, on any Python from 3.8.
from __future__ import annotations

import importlib
import inspect
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

RESULTS = {"agents": "final_output", "pydantic_ai": "output", "langchain_core": "content"}
"""Where the result objects of agent frameworks keep the answer, by package."""


def load(folder: str, entry: str) -> Any:
    # In place of the workspace, whose files must not stand in for the agent's modules.
    sys.path[:] = [folder, os.path.join(folder, "src"), *filter(None, sys.path)]
    module, _, names = entry.partition(":")
    # A loose module in a folder may import its neighbours by their bare names, as a script does.
    sys.path.append(os.path.join(folder, *module.split(".")[:-1]))
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            sys.exit(f"agent.entry: there is no module {module} in the agent's folder or in its src/.")
        raise
    for name in names.split("."):
        if not hasattr(found, name):
            sys.exit(f"agent.entry: {module} ({getattr(found, '__file__', '')}) has no {names}.")
        found = getattr(found, name)
    return found


def call(target: Any, given: Any) -> Any:
    sdk = sys.modules.get("agents")
    if sdk and hasattr(sdk, "Runner") and isinstance(target, sdk.Agent):
        return sdk.Runner.run(target, json.dumps(given) if isinstance(given, dict) else given)
    if not callable(target):
        sys.exit(f"agent.entry is a {type(target).__name__}. Name a function that takes the task's input.")
    parameters = inspect.signature(target).parameters
    needed = [
        name for name, each in parameters.items() if each.default is each.empty and "*" not in str(each)
    ]
    if isinstance(given, dict) and len(needed) > 1:
        if not set(needed) <= set(given):
            sys.exit(f"agent.entry needs {', '.join(needed)}, but the task's input has {', '.join(given)}.")
        return target(**{name: value for name, value in given.items() if name in parameters})
    if len(needed) == 1 and parameters[needed[0]].kind == inspect.Parameter.KEYWORD_ONLY:
        return target(**{needed[0]: given})
    return target(given)


async def awaited(result: Any) -> Any:
    if inspect.isawaitable(result):
        result = await result
    return "".join([text_of(part) async for part in result]) if inspect.isasyncgen(result) else result


def text_of(answer: Any) -> str:
    if inspect.isgenerator(answer):
        return "".join(map(text_of, answer))
    field = RESULTS.get(type(answer).__module__.partition(".")[0], "")
    answer = getattr(answer, field, answer)
    if answer is None:
        return ""
    answer = json.loads(json.dumps(answer, default=plain))
    last = answer[-1] if isinstance(answer, list) and answer else answer
    if isinstance(last, dict) and last.get("role") == "assistant" and isinstance(last.get("content"), str):
        answer = last["content"]
    return answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)


def plain(value: Any) -> Any:
    import dataclasses
    import enum

    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__module__ in ("datetime", "decimal", "fractions", "pathlib", "uuid"):
        return str(value)
    sys.exit(f"agent.entry returned a {type(value).__name__}. Return text, or something that JSON can hold.")


def main(folder: str, entry: str, kind: str) -> None:
    text = sys.stdin.buffer.read().decode()
    # What the function prints is its log, and no part of the answer.
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.argv[:] = [entry]
    result = call(load(folder, entry), json.loads(text) if kind == "json" else text)
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio

        result = asyncio.run(awaited(result))
    with output:
        output.write(text_of(result).encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
