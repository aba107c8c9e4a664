"""Does what promptfoo does with a prompt: fills in a test's variables, and hands it to the provider.

    python3 prompt_agent.py PROMPT_FILE [PROVIDER.py[:FUNCTION] | exec:COMMAND] < variables.json

With no provider it asks the model that SIFTLOOP_MODEL names.
"""

import asyncio
import inspect
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

PLAIN_VARIABLE = re.compile(r"\{\{\s*(?!true\b|false\b)([^\W\d]\w*)\s*\}\}")
ANTHROPIC_MAX_TOKENS = 4096


def as_shown(value: Any) -> str:
    """As JavaScript writes it."""
    if value is None or isinstance(value, str):
        return value or ""
    return dumped(int(value) if isinstance(value, float) and value.is_integer() else value)


def dumped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def fill(template: Any, variables: dict[str, Any]) -> Any:
    if isinstance(template, list):
        return [fill(each, variables) for each in template]
    if isinstance(template, dict):
        return {key: fill(each, variables) for key, each in template.items()}
    if not isinstance(template, str):
        return template
    if not needs_jinja(template):
        return PLAIN_VARIABLE.sub(lambda found: as_shown(variables.get(found[1], "")), template)
    return compiled(template).render(variables)


def needs_jinja(template: str) -> bool:
    """Whether any of its tags does more than name a variable."""
    return bool(re.search(r"\{[{%]", PLAIN_VARIABLE.sub("", template)))


@cache
def compiled(template: str) -> Any:
    import jinja2.sandbox

    environment = jinja2.sandbox.SandboxedEnvironment(
        undefined=jinja2.ChainableUndefined,
        finalize=lambda value: "" if isinstance(value, jinja2.Undefined) else as_shown(value),
        keep_trailing_newline=True,
    )
    environment.filters |= {"dump": dumped, "load": json.loads}
    return environment.from_string(template)


def read_prompt(path: Path, variables: dict[str, Any]) -> Any:
    """Text, or a list of messages."""
    text = path.read_text(encoding="utf-8-sig").strip()
    if path.suffix == ".json":
        return fill(json.loads(text), variables)
    return f"{variables.get('__prefix', '')}{fill(text, variables)}{variables.get('__suffix', '')}"


def ask(prompt: Any) -> str:
    messages = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    body = {"model": os.environ["SIFTLOOP_MODEL"], "messages": messages}
    if os.environ.get("SIFTLOOP_API") != "anthropic":
        headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
        reply = post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body, headers)
        return str(reply["choices"][0]["message"].get("content") or "")
    body["messages"] = [each for each in messages if each["role"] != "system"]
    if system := "\n\n".join(each["content"] for each in messages if each["role"] == "system"):
        body["system"] = system
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    reply = post(
        f"{os.environ['ANTHROPIC_BASE_URL']}/v1/messages",
        body | {"max_tokens": ANTHROPIC_MAX_TOKENS},
        headers,
    )
    return "".join(part.get("text", "") for part in reply["content"])


def post(url: str, body: dict[str, Any], headers: dict[str, str]) -> Any:
    request = Request(url, json.dumps(body).encode(), headers | {"Content-Type": "application/json"})
    with urlopen(request) as reply:
        return json.load(reply)


def call(provider: str, prompt: str, context: dict[str, Any]) -> str:
    if provider.startswith("exec:"):
        return subprocess.check_output(
            [*shlex.split(provider[5:]), prompt, "{}", json.dumps(context)], text=True
        )
    path, _, name = provider.partition(":")
    sys.path.insert(0, str(Path(path).resolve().parent))
    result = runpy.run_path(path)[name or "call_api"](prompt, {"config": {}}, context)
    result = asyncio.run(result) if inspect.iscoroutine(result) else result
    if result.get("error"):
        sys.exit(str(result["error"]))
    return as_shown(result["output"])


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    given = json.load(sys.stdin)
    filled = read_prompt(Path(sys.argv[1]), given)
    print(call(sys.argv[2], as_shown(filled), {"vars": given}) if sys.argv[2:] else ask(filled))
