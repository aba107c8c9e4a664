"""Small task folders in the Harbor format."""

from siftloop.api.evaluate import evaluate
from tests.support.project import write

TEST = """\
#!/bin/bash
if [ "$(cat /app/sum.txt)" = "$(cat /tests/expected.txt)" ]; then reward=1; else reward=0; fi
echo $reward > /logs/verifier/reward.txt
"""
SOLVE = "echo $(( $(cat /app/question.txt) )) > sum.txt\n"


def write_task(folder, manifest="", files=None):
    """A file given as None is left out."""
    task = {
        "task.toml": manifest,
        "instruction.md": "Write the sum in question.txt to sum.txt.\n",
        "environment/question.txt": "20 + 22\n",
        "tests/test.sh": TEST,
        "tests/expected.txt": "42\n",
        "solution/solve.sh": f"#!/bin/bash\n{SOLVE}",
    } | (files or {})
    write(folder, {name: text for name, text in task.items() if text is not None})


def run_eval(tasks, script=None, overrides=(), **options):
    """Evaluates a shell script as the agent, or else the reference solutions."""
    write(tasks.parent, {"agent/main.sh": script or ""})
    config = {
        "agent": {"path": str(tasks.parent / "agent"), "command": ["bash", "{agent}/main.sh"]},
        "tasks": {"path": str(tasks)},
    }
    return evaluate(config, reference=script is None, overrides=overrides, **options)


def scores(result):
    """Each task's score, or why it has none."""
    return {task.id: task.error or task.score for task in result.tasks}
