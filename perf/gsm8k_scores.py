"""Does the number grader agree with GSM8K's own marks, in each format that pandas saves the table in?

    python perf/gsm8k_scores.py GRADE_SCHOOL_MATH

The argument is a clone of openai/grade-school-math. It needs pandas, and the `parquet` and `excel` extras.
"""

import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path

import pandas

from siftloop.core.config import Columns, TasksConfig
from siftloop.core.sandbox import Exit
from siftloop.core.tasks import Attempt
from siftloop.tasks.catalog import load_tasks

SAVERS = {
    "t.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "t.json": pandas.DataFrame.to_json,
    "t.csv": pandas.DataFrame.to_csv,
    "t.parquet": pandas.DataFrame.to_parquet,
    "t.xlsx": lambda table, path: table.to_excel(path),
}


async def disagreements(loaded, marked):
    for task, row in zip(loaded.tasks, marked, strict=True):
        for each in (value for value in row.values() if isinstance(value, dict)):
            attempt = Attempt(None, Exit(0, each["solution"].encode()), None, None)
            if (await loaded.benchmark.grade(task, attempt)).items[task.id] != each["is_correct"]:
                yield each["solution"][-60:], task.expected.rpartition("#")[2], each["is_correct"]


async def main(data):
    table = pandas.read_json(data / "test.jsonl", lines=True)
    marked = [json.loads(line) for line in (data / "example_model_solutions.jsonl").read_text().splitlines()]
    answers = sum(isinstance(value, dict) for row in marked for value in row.values())
    with tempfile.TemporaryDirectory() as folder:
        for name, save in SAVERS.items():
            save(table, path := Path(folder, name))
            start = time.process_time()
            config = TasksConfig(
                path=path, grader="number", columns=Columns(input="question", expected="answer")
            )
            others = [each async for each in disagreements(load_tasks(config, path.parent), marked)]
            print(
                f"{name}: {answers - len(others)} of {answers} agree, in {time.process_time() - start:.1f} s"
            )
    print(*others, sep="\n")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1], "grade_school_math/data")))
