"""Do promptfoo's suites score the same here as in promptfoo itself?

    python perf/promptfoo_scores.py PROMPTFOO CONFIG...

Both tools grade an agent that repeats the first prompt. promptfoo runs in a copy of each suite's folder,
under bubblewrap with no network. Suites that need a grading model are passed over.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import siftloop
from siftloop.core.errors import InputError
from siftloop.tasks.promptfoo.names import MODEL_GRADED
from siftloop.tasks.promptfoo.suite import Suite, kind_of, leaves, parse_yaml


def theirs(program, config):
    folder = str(config.parent)
    box = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-all"]
    box += [
        "--bind",
        folder,
        folder,
        "--chdir",
        folder,
        "--setenv",
        "HOME",
        folder,
        "--setenv",
        "TMPDIR",
        folder,
    ]
    for name in ("TELEMETRY", "UPDATE"):
        box += ["--setenv", f"PROMPTFOO_DISABLE_{name}", "1"]
    options = ["-c", config.name, "-o", "theirs.json", "--no-cache", "--no-write", "--no-table", "-j", "1"]
    done = subprocess.run([*box, program, "eval", *options], capture_output=True, text=True, timeout=300)
    if not (config.parent / "theirs.json").exists():
        raise InputError(f"promptfoo refuses it: {(done.stdout + done.stderr).strip()[-200:]}")
    results = json.loads((config.parent / "theirs.json").read_text())["results"]["results"]
    return [
        each["score"] for each in sorted(results, key=lambda each: each["testIdx"]) if not each["promptIdx"]
    ]


def compare(program, source):
    """How many tests have assertions, how many of those agree, and how many score above 0."""
    with tempfile.TemporaryDirectory() as scratch:
        ignored = shutil.ignore_patterns(".git", "node_modules")
        config = shutil.copytree(source.parent, Path(scratch, "suite"), ignore=ignored) / source.name
        tests = Suite(config).tests()
        if any(kind_of(check) in MODEL_GRADED for test in tests for check in leaves(test)):
            raise InputError("it needs a grading model")
        document = parse_yaml(config.read_text()) | {"providers": ["echo"]}
        config.write_text(yaml.safe_dump(document, sort_keys=False))
        (agent := Path(scratch, "agent")).mkdir()
        (agent / "main.sh").write_text("cat")
        settings = {"agent": {"path": str(agent), "command": ["cat"]}, "tasks": {"path": str(config)}}
        ours = [task.score for task in siftloop.evaluate(settings).tasks]
        if not any(score is not None for score in ours):
            raise InputError("it has no assertions")
        pairs = [pair for pair in zip(ours, theirs(program, config), strict=True) if pair[0] is not None]
        return len(pairs), sum(abs(a - b) < 1e-9 for a, b in pairs), sum(a > 0 for a, _ in pairs)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        try:
            print(
                "{}: {} tests, {} agree, {} above 0".format(name, *compare(sys.argv[1], Path(name))),
                flush=True,
            )
        except InputError as error:
            print(f"{name}: passed over. {str(error)[:200]}", flush=True)
