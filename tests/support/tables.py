"""Evaluating a shell script on a few rows."""

import json

from siftloop.api.evaluate import evaluate
from siftloop.core.config_file import parse_config
from tests.support.project import write


def table_config(folder, rows, script="cat", files=None, models=None, **tasks):
    lines = "".join(json.dumps({"id": f"t{n}", **row}) + "\n" for n, row in enumerate(rows))
    write(folder, {"agent/main.sh": script, "tasks.jsonl": lines, **(files or {})})
    config = {
        "search": {"budget_usd": 5, "workers": 2},
        "agent": {"path": "agent", "command": ["sh", "{agent}/main.sh"]},
        "tasks": {"path": "tasks.jsonl", **tasks},
        "models": models or {},
    }
    return parse_config(config, folder)


def evaluate_table(*args, **keys):
    return evaluate(table_config(*args, **keys))


def scores(evaluation):
    return [task.score for task in evaluation.tasks]
