"""Running a test's scripts and transforms, in a box that the agent never entered."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Box, Sandbox
from siftloop.core.tasks import Task
from siftloop.sandbox.process import complaint
from siftloop.tasks.promptfoo.names import SCRIPTS
from siftloop.tasks.promptfoo.suite import Test, kind_of, leaves
from siftloop.tasks.table.answers import final_object
from siftloop.tasks.table.command_grader import TIMEOUT_S, grader_box

# Each gives {"value": ...}, {"raised": ...} if it raised, or {"broken": ...} if it cannot be loaded.
_PYTHON = """\
import json, math, os, runpy, sys, textwrap, types
given = json.load(sys.stdin)
def load(code):
    if code.startswith("file://"):
        path, _, name = code[7:].partition(":")
        sys.path[:0] = [os.path.dirname(os.path.abspath(path)), os.getcwd(), os.path.abspath("src")]
        return runpy.run_path(path)[name or "get_assert"]
    body = code if "\\n" in code.strip() or code.startswith("return ") else "return " + code.strip()
    names = {"json": json, "math": math}
    exec("def check(output, context):\\n" + textwrap.indent(body, "    "), names)
    return names["check"]
def attempt(code, output, context):
    try:
        check = load(code)
    except Exception as error:
        return {"broken": repr(error)}
    try:
        value = check(output, context)
        if isinstance(value, types.CoroutineType):
            import asyncio
            value = asyncio.run(value)
        return {"value": value}
    except Exception as error:
        return {"broken" if isinstance(error, ImportError) else "raised": repr(error)}
plain = lambda value: value.item() if hasattr(value, "item") else getattr(value, "__dict__", None)
print("\\n" + json.dumps({"results": [attempt(*each) for each in given]}, default=plain))
"""
_JAVASCRIPT = """\
const given = JSON.parse(require("fs").readFileSync(0, "utf8"));
async function load(code) {
  if (code.startsWith("file://")) {
    const [path, name] = code.slice(7).split(":");
    const loaded = await import(require("url").pathToFileURL(path));
    const check = name ? loaded[name] ?? loaded.default?.[name] : loaded.default;
    if (typeof check !== "function") throw new Error(`${code} exports no such function`);
    return check;
  }
  const make = (body) => new Function("output", "context", "process", body);
  if (code.trim().includes("\\n")) return make(code);
  // One line gives the value of its last statement.
  try { return make(`return ${code}`); } catch { make(code); }
  return make(/\\breturn\\b[^{}]*$/.test(code) ? code : `return eval(${JSON.stringify(code)})`);
}
(async () => {
  const results = [];
  for (const [code, output, context] of given) {
    let check;
    try {
      check = await load(code);
      results.push({ value: await check(output, context, process) });
    } catch (error) {
      results.push({ [check ? "raised" : "broken"]: String(error) });
    }
  }
  console.log("\\n" + JSON.stringify({ results }));
})();
"""


class Snippet(NamedTuple):
    language: str
    code: str
    output: Any
    config: Any = None


class Seen(NamedTuple):
    """What one assertion has to go by."""

    output: Any
    """The answer, as the test's and the assertion's transforms left it."""
    result: Mapping[str, Any] = {}
    """Its script's `value`, or what that or a transform `raised`."""


def code_in(test: Test) -> list[str]:
    scripts = [check.get("value") for check in leaves(test) if kind_of(check) in SCRIPTS]
    transforms = [table.get("transform") for table in (test["options"], *leaves(test))]
    return [str(code) for code in scripts + transforms if code]


async def run_scripts(task: Task, answer: str, sandbox: Sandbox) -> list[Seen]:
    """For each of the test's assertions, in the order of `leaves`."""
    checks = list(leaves(task.data))
    if not code_in(task.data):
        return [Seen(answer)] * len(checks)
    async with grader_box(task, sandbox) as (box, python):

        async def transformed(seen: Seen, table: Test) -> Seen:
            if seen.result or not table.get("transform"):
                return seen
            [result] = await _run(box, python, task, [Snippet("javascript", table["transform"], seen.output)])
            if result.get("value") is None:
                return Seen("", {"raised": result.get("raised", "It gave nothing.")})
            return Seen(result["value"])

        whole = await transformed(Seen(answer), task.data["options"])
        seen = [await transformed(whole, check) for check in checks]
        for language in sorted(SCRIPTS):
            own = [n for n, check in enumerate(checks) if kind_of(check) == language and not seen[n].result]
            snippets = [
                Snippet(language, checks[n]["value"], seen[n].output, checks[n].get("config")) for n in own
            ]
            results = await _run(box, python, task, snippets) if snippets else []
            for place, result in zip(own, results, strict=True):
                seen[place] = seen[place]._replace(result=result)
    return seen


async def _run(box: Box, python: str, task: Task, snippets: Sequence[Snippet]) -> list[dict[str, Any]]:
    language = snippets[0].language
    argv = [python, "-c", _PYTHON] if language == "python" else ["node", "-e", _JAVASCRIPT]
    context = {"prompt": task.instruction, "vars": task.data["vars"], "test": task.data}
    given = [[each.code, each.output, context | {"config": each.config or {}}] for each in snippets]
    done = await box.exec(argv, stdin=json.dumps(given).encode(), timeout_s=TIMEOUT_S)
    if done.code == 127:
        raise GradingError(f"Its {language} needs `{argv[0]}` in the sandbox. Install it.")
    results: list[dict[str, Any]] = final_object(done.stdout.decode(errors="replace")).get("results", [])
    if len(results) != len(snippets):
        raise GradingError(f"Its {language} gave no result: {complaint(done)}.")
    if broken := next((each["broken"] for each in results if "broken" in each), None):
        raise GradingError(
            f"Its {language} cannot be loaded: {broken[:300]}. Correct it, or list the file that it needs in "
            "tasks.files."
        )
    return results
