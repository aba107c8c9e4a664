"""CPU time to load, split and hash a table of tickets, beside Python's own parser on the same file."""

import csv
import json
import random
import tempfile
import time
from pathlib import Path

from siftloop.core.config import Columns, TasksConfig
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.split import split_tasks, tasks_digest

WORDS = ["invoice", "login", "slow,", "refund", '"error"', "café", "please", "again\n"]


def write(path, count):
    draw = random.Random(0)
    rows = [
        {"subject": f"Ticket {n}", "body": " ".join(draw.choices(WORDS, k=70)), "queue": f"queue {n % 9}"}
        for n in range(count)
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)


def measure(path):
    config = TasksConfig(path=path, columns=Columns(input=["subject", "body"], expected="queue"))
    start = time.process_time()
    with path.open(encoding="utf-8", newline="") as file:
        count = len(list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file)))
    parsed = time.process_time()
    tasks = load_tasks(config, path.parent).tasks
    loaded = time.process_time()
    split_tasks(tasks, None, config)
    tasks_digest(tasks)
    print(
        f"{path.name:13} {count:7,} rows, {path.stat().st_size / 1e6:4.1f} MB: load {loaded - parsed:.2f} s "
        f"(parser alone {parsed - start:.2f} s), split and hash {time.process_time() - loaded:.2f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("tickets.csv", "tickets.jsonl"):
            for count in (10_000, 100_000):
                write(Path(folder, name), count)
                measure(Path(folder, name))
