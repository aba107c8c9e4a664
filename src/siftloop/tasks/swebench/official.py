"""The official package's script and verdict for a record.

It runs in a process of its own: importing it takes seconds and loads `.env` files into the environment,
and its parsers read text that the agent's code printed.
"""

import json
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from siftloop.core.errors import GradingError, InputError, SandboxError
from siftloop.core.extras import install_command
from siftloop.sandbox import process

_TIMEOUT_S = 600


def require_extra() -> None:
    if (
        find_spec("swebench")
        and find_spec("pyarrow")
        and int(metadata.version("swebench").split(".")[0]) >= 5
    ):
        return
    command = install_command("swebench")
    raise InputError(f"SWE-bench records need siftloop's swebench extra. Install it: {command}")


async def scripts(records: list[dict[str, Any]]) -> list[str | None]:
    """None for a record whose `log_parser` or `eval_type` the package does not know."""
    return list(await _ask({"records": records}))


async def report(record: dict[str, Any], log: str) -> dict[str, Any]:
    return dict(await _ask({"record": record, "log": log}))


async def _ask(question: dict[str, Any]) -> Any:
    done = await process.run(
        [sys.executable, "-P", "-m", __name__],
        stdin=json.dumps(question).encode(),
        timeout_s=_TIMEOUT_S,
        output_limit=1 << 32,
    )
    if not done.ok and not done.timed_out:
        raise SandboxError(f"The swebench package failed: {process.complaint(done)}")
    if done.timed_out or (answer := json.loads(done.stdout)) is None:
        raise GradingError("The official parser cannot read what the tests printed.")
    return answer


def _answer(question: dict[str, Any]) -> Any:
    from swebench.harness.constants import EvalType
    from swebench.harness.grading import get_eval_report
    from swebench.harness.log_parsers import PARSER_REGISTRY
    from swebench.harness.utils import make_test_spec

    if "records" in question:
        kinds = {kind.value for kind in EvalType}
        return [
            spec.eval_script if spec.log_parser in PARSER_REGISTRY and spec.eval_type in kinds else None
            for spec in map(make_test_spec, question["records"])
        ]
    spec = make_test_spec(question["record"])
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log")).write_text(question["log"], errors="replace")
        with suppress(Exception):  # Its parsers raise whatever a strange line leads them to.
            prediction = {"instance_id": spec.instance_id, "model_patch": ""}
            return get_eval_report(spec, prediction, str(log), True)[spec.instance_id]
    return None


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        reply = _answer(json.load(sys.stdin))
    json.dump(reply, sys.stdout)
