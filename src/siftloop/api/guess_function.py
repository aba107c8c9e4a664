"""Which function of a Python project is its agent. The code is read, and never run."""

import ast
import re
import warnings
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from siftloop.core.sandbox import Files

LIBRARIES = re.compile(
    r"^\s*(?:from|import) (?:openai|anthropic|litellm|agents|pydantic_ai|lang(?:chain|graph)\w*|dspy"
    r"|llama_index|smolagents|crewai|autogen\w*|instructor|ollama|mistralai|groq|claude_agent_sdk"
    r"|google(?:\.genai|\.adk|\.generativeai| import genai))\b|/chat/completions|/v1/messages",
    re.MULTILINE,
)
_SKIPPED = re.compile(
    r"(^|/)(tests?|docs?|examples?|scripts|evals?|notebooks|migrations|\.[^/]*)/|(^|/)test_|_test\.py$"
    r"|(^|/)(setup|conftest|noxfile|grader?|evals?|evaluate|__main__)\.py$"
)
_NAME = re.compile(
    r"answer|agent|respond|reply|chat|handle|ask|solve|classify|route|predict|run|process|triage"
)
_INPUT = re.compile(
    r"message|question|input|query|prompt|text|task|ticket|conversation|history|request|instruction|row|item"
)
_MODEL_CALLS = {
    *("create", "parse", "stream", "completion", "acompletion", "generate_content", "chat", "kickoff"),
    *("run", "run_sync", "run_streamed", "invoke", "ainvoke", "query", "post", "urlopen"),
}
_HELPER = re.compile(
    r"tool|guardrail|fixture|command|validator|instructions|system_prompt|^(get|post|put|route|websocket)$"
)
"""Decorators. A web handler takes a request, and not the task's input."""
_CODE = (".py", ".pyi", ".toml", ".lock")

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


class FoundFunction(NamedTuple):
    file: PurePosixPath
    name: str
    others: list[str]
    """The next likeliest, by name."""


def find_function(files: Files) -> FoundFunction | None:
    """One that takes a single input, reaches a model, and is not merely a step of another such."""
    texts = {name: file.data.decode("utf-8-sig", "replace") for name, file in files.items() if _is_own(name)}
    if not any(map(LIBRARIES.search, texts.values())):
        return None
    trees = {name: tree for name, text in texts.items() if (tree := _parsed(text))}
    definitions = [n for tree in trees.values() for n in ast.walk(tree) if isinstance(n, _Definition)]
    calls = {
        node: {_last_name(n.func) for n in ast.walk(node) if isinstance(n, ast.Call)} for node in definitions
    }
    reaching = set(_MODEL_CALLS)
    while more := {node.name for node, called in calls.items() if called & reaching} - reaching:
        reaching |= more
    lists = (node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.List))
    tools = {each.id for node in lists for each in node.elts if isinstance(each, ast.Name)}
    fitting = {
        node: name
        for name, tree in trees.items()
        for node in tree.body
        if isinstance(node, _Definition)
        and calls[node] & reaching
        and node.name not in tools
        and _takes_a_task(node)
    }
    steps = {name for node in fitting for name in calls[node] - {node.name}}
    ranked = sorted(fitting, key=lambda node: (node.name in steps, -_likelihood(node, fitting[node])))
    found = [(fitting[node], node.name) for node in ranked] or list(_sdk_agents(trees))
    if not found:
        return None
    return FoundFunction(PurePosixPath(found[0][0]), found[0][1], [name for _, name in found[1:4]])


def opened_in_place(files: Files) -> list[str]:
    """Patterns for what the code opens by a relative path, and so expects in its working directory."""
    named = set()
    for tree in filter(None, (_parsed(file.data) for name, file in files.items() if _is_own(name))):
        inner = {
            part for node in ast.walk(tree) if isinstance(node, ast.BinOp) for part in ast.walk(node.right)
        }
        texts = (n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and n not in inner)
        named |= {text.removeprefix("./").rstrip("/") for text in texts if isinstance(text, str)}
        if any(isinstance(node, ast.Name) and node.id == "__file__" for node in ast.walk(tree)):
            return []
    data = [PurePosixPath(name) for name in files if not name.endswith(_CODE)]
    packages = {PurePosixPath(name).parent for name in files if name.endswith(".py")}
    paths = {path for file in data for path in (file, *file.parents[:-1]) if path not in packages}
    return sorted(f"/{path}" for path in paths if str(path) in named)


def _is_own(name: str) -> bool:
    return name.endswith(".py") and not _SKIPPED.search(name)


def _parsed(code: str | bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Call):
        return _last_name(node.func)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _needed(node: _Definition) -> list[str]:
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    by_name = [arg for arg, default in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not default]
    return [arg.arg for arg in (*positional[: len(positional) - len(given.defaults)], *by_name)]


def _takes_a_task(node: _Definition) -> bool:
    gives = any(isinstance(n, ast.Return | ast.Yield | ast.YieldFrom) and n.value for n in ast.walk(node))
    is_helper = node.name.startswith("_") or any(_HELPER.search(_last_name(d)) for d in node.decorator_list)
    needed = _needed(node)
    is_named = len(needed) == 1 and needed != ["argv"] and _INPUT.search(needed[0])
    return bool(gives and not is_helper and (is_named or (needed and _NAME.search(node.name))))


def _likelihood(node: _Definition, file: str) -> int:
    needed = _needed(node)
    signs = (_NAME.search(node.name), _INPUT.search(needed[0]), "agent" in PurePosixPath(file).stem)
    return sum(map(bool, signs)) - 2 * (len(needed) > 1)


def _sdk_agents(trees: dict[str, ast.Module]) -> Iterator[tuple[str, str]]:
    """Objects of OpenAI's Agents SDK that no other hands off to, the last defined first."""
    made = [
        (name, node.targets[0].id, node.value)
        for name, tree in trees.items()
        if any(isinstance(node, ast.ImportFrom) and node.module == "agents" for node in tree.body)
        for node in tree.body[::-1]
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if isinstance(node.value, ast.Call) and re.match(r"Agent\b", ast.unparse(node.value.func))
    ]
    used = {node.id for *_, call in made for node in ast.walk(call) if isinstance(node, ast.Name)}
    return ((file, name) for file, name, _ in made if name not in used)
