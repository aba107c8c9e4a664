"""What each of promptfoo's assertions means, and how a test's are added up."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeGuard

import yaml

from siftloop.core.extras import install_command
from siftloop.core.json_text import objects_in
from siftloop.core.tasks import Activity, Ask
from siftloop.tasks.promptfoo.names import CONTAINING, MODEL_GRADED, SCRIPTS, SUPPORTED
from siftloop.tasks.promptfoo.prompt_agent import as_shown
from siftloop.tasks.promptfoo.scripts import Seen
from siftloop.tasks.promptfoo.suite import FILE, Test, comma_list, kind_of, leaves, parse_yaml
from siftloop.tasks.table.matching import same_json, search
from siftloop.tasks.table.model_grader import grade_by_model

_RUBRICS = {
    "llm-rubric": "{}",
    "g-eval": "{}",
    "model-graded-closedqa": "1 if the answer meets this criterion, and otherwise 0: {}",
    "factuality": "1 unless the answer contradicts this statement in a matter of fact, and then 0. It "
    "may say more or less than the statement: {}",
}
_RUBRICS["model-graded-factuality"] = _RUBRICS["factuality"]
_UNSUPPORTED_KEYS = (
    *("transformVars", "postprocess", "contextTransform", "rubricPrompt", "normalizeUnicode"),
    *("providerOutput", "assertScoringFunction", "storeOutputAs", "factuality"),
)


class AssertionResult(NamedTuple):
    passed: bool
    score: float
    reason: str = ""
    metrics: Sequence[tuple[str, float, float]] = ()
    """Each with its value and its weight."""


def problems(test: Test) -> Iterator[str]:
    """What keeps the test from being graded as promptfoo would."""
    for table in (test, test["options"], *test["assert"], *leaves(test)):
        yield from (f"`{key}` is not supported" for key in _UNSUPPORTED_KEYS if table.get(key))
        if ".py" in str(table.get("transform")) and str(table["transform"]).startswith(FILE):
            yield "a `transform` in Python is not supported"
        if not all(isinstance(table.get(key, 0), int | float) for key in ("weight", "threshold")):
            yield "a `weight` or `threshold` is not a number"
    for check in leaves(test):
        if kind_of(check) not in SUPPORTED:
            yield f"the assertion `{check['type']}` is not supported"
        elif problem := _problem_with(kind_of(check), check.get("value"), check):
            yield f"the assertion `{check['type']}` {problem}"


def _problem_with(kind: str, value: Any, check: Test) -> str | None:
    if kind in ("cost", "latency"):
        return None if "threshold" in check else "has no threshold"
    if kind.endswith("-json"):
        return _problem_with_schema(value) if value else None
    if (
        value is None
        or (value in ("", []) and kind != "equals")
        or (kind in SCRIPTS and not isinstance(value, str))
    ):
        return "has no value"
    if kind not in SCRIPTS and str(value).startswith(FILE):
        return "takes its value from a script, which is not supported"
    if kind == "word-count":
        bounds = value.values() if isinstance(value, dict) else [value]
        return None if all(str(each).isdecimal() for each in bounds) else "needs a number, or min and max"
    return _problem_with_pattern(as_shown(value)) if kind == "regex" else None


def _problem_with_pattern(javascript: str) -> str | None:
    try:
        re.compile(_pattern(javascript))
    except (re.error, OverflowError, RecursionError) as error:
        return f"has a pattern that JavaScript and Python do not both read ({error})"
    return None


def _problem_with_schema(value: Any) -> str | None:
    if not find_spec("jsonschema"):
        return f"has a schema, which takes the `promptfoo` extra (run: {install_command('promptfoo')})"
    import jsonschema

    try:
        jsonschema.Draft7Validator.check_schema(schema := _schema(value))
    except (jsonschema.SchemaError, yaml.YAMLError):
        return "has a value that is no JSON schema"
    return "refers to a schema elsewhere" if re.search(r'"\$ref": "(?!#)', json.dumps(schema)) else None


@dataclass(frozen=True, slots=True)
class Checker:
    """For one answer."""

    prompt: str
    activity: Activity
    ask: Ask
    seen: Iterator[Seen]
    """In the order of `leaves`."""

    async def all_of(self, test: Test) -> AssertionResult:
        """The weighted mean. It passes if each assertion does, or else by its threshold if it has one."""
        total, weights, failures, metrics = 0.0, 0.0, list[str](), list[tuple[str, float, float]]()
        for check in test["assert"]:
            result = await (self.all_of(check) if check["type"] == "assert-set" else self._one(check))
            weight = check.get("weight", 1)
            total, weights = total + weight * result.score, weights + weight
            metrics += [(str(check["metric"]), result.score, weight or 1)] if check.get("metric") else []
            metrics += [(name, value, own * (weight or 1)) for name, value, own in result.metrics]
            if weight and not result.passed:
                failures.append(result.reason)
        score = total / weights if weights > 0 else 0.0
        passed = score >= test["threshold"] if "threshold" in test else not failures
        return AssertionResult(passed, score, "\n".join(failures), metrics)

    async def _one(self, check: Test) -> AssertionResult:
        kind, is_negated = kind_of(check), check["type"].startswith("not-")
        output = as_shown((seen := next(self.seen)).output)
        if kind in SCRIPTS or seen.result:
            result = _of_script(seen.result, check, is_negated)
        elif kind in MODEL_GRADED:
            rubric = _RUBRICS[kind].format(as_shown(check["value"]))
            material = {"task": self.prompt, "calls": self.activity.calls}
            score, reason, _ = await grade_by_model(rubric, material, output, self.ask)
            passed = score >= check.get("threshold", 0.7 if kind == "g-eval" else 0.5)
            result = AssertionResult(passed != is_negated, 1 - score if is_negated else score, reason)
        else:
            passed = await self._holds(kind, output, check.get("value"), check.get("threshold")) != is_negated
            result = AssertionResult(passed, float(passed))
        shown = "" if kind in SCRIPTS else as_shown(check.get("value", check.get("threshold")))
        return result._replace(
            reason=f"Failed {check['type']}: {shown[:500]} {result.reason[:500]}".strip(": ")
        )

    async def _holds(self, kind: str, output: str, value: Any, threshold: Any) -> bool:
        text = as_shown(value)
        if kind in CONTAINING:
            fold = str.lower if kind.startswith("i") else str
            wanted = [text] if "-" not in kind else value if isinstance(value, list) else comma_list(text)
            return (any if kind.endswith("any") else all)(
                fold(as_shown(each)) in fold(output) for each in wanted
            )
        match kind:
            case "equals":
                is_json = isinstance(value, dict | list)
                return (
                    any(same_json(each, value) for each in _whole_json(output)) if is_json else output == text
                )
            case "starts-with":
                return output.startswith(text)
            case "regex":
                return await search(_pattern(text), output)
            case "is-json":
                return any(_fits(found, value) for found in _whole_json(output))
            case "contains-json":
                return any(_fits(found, value) for found, _ in objects_in(output, strict=True))
            case "levenshtein":
                return _is_within(output, text, 5 if threshold is None else int(threshold))
            case "word-count":
                bounds = value if isinstance(value, dict) else {"min": value, "max": value}
                return (
                    float(bounds.get("min", 0)) <= len(output.split()) <= float(bounds.get("max", math.inf))
                )
            case _:
                return bool(
                    (self.activity.usd if kind == "cost" else 1000 * self.activity.seconds) <= threshold
                )


def _of_script(result: Mapping[str, Any], check: Test, is_negated: bool) -> AssertionResult:
    """A script that raises, as on an answer that is no JSON, has failed the answer."""
    value, threshold = result.get("value"), check.get("threshold")
    if isinstance(value, str) and kind_of(check) == "python":
        value = next(_whole_json(value.lower() if len(value) < 6 else value), None)
    if isinstance(value, bool):
        return AssertionResult(value != is_negated, float(value != is_negated))
    if _is_number(value):
        return AssertionResult((value > 0 if threshold is None else value >= threshold) != is_negated, value)
    if isinstance(value, dict) and isinstance(passed := value.get("pass", value.get("pass_")), bool):
        score = value["score"] if _is_number(value.get("score")) else float(passed)
        passed = passed and (threshold is None or kind_of(check) != "python" or score >= threshold)
        named = value.get("namedScores") or value.get("named_scores") or {}
        metrics = [(name, each, 1.0) for name, each in named.items() if _is_number(each)]
        return AssertionResult(passed != is_negated, score, as_shown(value.get("reason")), metrics)
    return AssertionResult(False, 0.0, result.get("raised") or "It returned no boolean, number or result.")


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float) and abs(value) < 1e300


def _pattern(javascript: str) -> str:
    if re.match(r"\(\?[a-z]+\)", javascript):
        raise re.error("JavaScript has no flags inside a pattern")
    python = re.sub(r"\(\?<(?=\w)", "(?P<", javascript).replace("[^]", r"[\s\S]")
    return "(?a)" + re.sub(r"\\k<(\w+)>", r"(?P=\1)", python)


def _whole_json(text: str) -> Iterator[Any]:
    with suppress(ValueError, RecursionError):
        yield json.loads(text, parse_constant=int)


def _schema(value: Any) -> Any:
    return parse_yaml(value) if isinstance(value, str) else value


def _fits(found: Any, schema: Any) -> bool:
    if not schema:
        return True
    from jsonschema import Draft7Validator

    return bool(
        Draft7Validator(_schema(schema), format_checker=Draft7Validator.FORMAT_CHECKER).is_valid(found)
    )


def _is_within(one: str, other: str, edits: int) -> bool:
    """Only the band around the diagonal can stay within so few edits."""
    if abs(len(one) - len(other)) > edits:
        return False
    row = {column: column for column in range(min(edits, len(other)) + 1)}
    for place, letter in enumerate(one, 1):
        above, row = row, {0: place}
        for column in range(max(1, place - edits), min(len(other), place + edits) + 1):
            swapped = above.get(column - 1, edits + 1) + (letter != other[column - 1])
            row[column] = min(swapped, above.get(column, edits) + 1, row.get(column - 1, edits) + 1)
    return row.get(len(other), edits + 1) <= edits
